"""Training in float16, for real, under a CPU's autocast."""

import dataclasses
import math

import pytest
import torch

from raynmt.engine.layout import Layout
from raynmt.engine.loss_scale import LossScale
from raynmt.engine.optimizers import OptimizerSettings
from raynmt.engine.step import Engine, EngineSettings
from tests.engine.test_equality import LSTM, make_batches
from tests.engine.test_step import ALONE, BATCH
from tests.support.model_shapes import T5, TRANSFORMER
from tests.support.ranks import on_ranks


def make_engine(spec, precision, mesh=ALONE, optimizer="muon"):
    return Engine(spec, EngineSettings(OptimizerSettings(optimizer), precision=precision), mesh)


@pytest.mark.parametrize("spec", [TRANSFORMER, T5, LSTM], ids=["transformer", "t5", "lstm"])
def test_small_gradients_survive_only_with_the_loss_scale(spec):
    # Each token counts as little as in a batch of a million.
    batch = dataclasses.replace(BATCH, weights=BATCH.weights * BATCH.tokens / 1e6)
    exact, scaled, unscaled = (make_engine(spec, name) for name in ("float32", "float16", "float16"))
    unscaled.loss_scale = LossScale(1)
    expected, result, _ = (engine.step(batch, 0, 0.01) for engine in (exact, scaled, unscaled))
    assert (result.loss, result.gradient_norm) == pytest.approx((expected.loss, expected.gradient_norm), rel=2e-3)

    def worst_error(engine):
        pairs = zip(engine.parameters.values(), exact.parameters.values(), strict=True)
        return max((ours.grad - theirs.grad).norm() / theirs.grad.norm() for ours, theirs in pairs)

    assert 0 < worst_error(scaled) < 0.01
    assert worst_error(unscaled) > 0.1


def train_from_a_scale_that_overflows(mesh, precision):
    engine = make_engine(TRANSFORMER, precision, mesh)
    engine.loss_scale = engine.loss_scale and LossScale(2.0**24)
    # The second batch has one sentence, so only the first replica can overflow on it.
    losses = [engine.step(batch, step, 0.02).loss for step, batch in enumerate(make_batches(TRANSFORMER))]
    return losses, engine.loss_scale


def test_an_overflow_lowers_the_scale_on_every_rank_and_loses_no_batch():
    first, *others = on_ranks(Layout(2, 1, 1), train_from_a_scale_that_overflows, "float16")
    assert others == [first] * 3
    assert 1 < first[1].factor < 2**20
    assert first[0] == pytest.approx(train_from_a_scale_that_overflows(ALONE, "float32")[0], rel=1e-3)


@pytest.mark.parametrize("fault", ["forward", "backward"])
def test_a_step_that_no_scale_can_mend_changes_nothing(fault):
    engine = make_engine(TRANSFORMER, "float16")
    weight = engine.parameters["decoder.0.up.weight"]
    if fault == "forward":
        weight.data *= 1e6
    else:
        weight.register_hook(lambda gradient: gradient * math.inf)
    before = weight.detach().clone()
    assert not engine.step(BATCH, 0, 0.02).applied
    assert engine.loss_scale == LossScale()
    assert torch.equal(weight, before)
