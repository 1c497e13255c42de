"""Every layout must give the loss, gradients and weights of the plain reference, in float64."""

import dataclasses

import numpy as np
import pytest
import torch

from raynmt.curriculum.batching import Batch
from raynmt.models.initialization import build, initialize
from raynmt.models.spec import ModelSpec
from raynmt.parallel import sharing
from raynmt.parallel.layout import Layout
from raynmt.ragged import Ragged
from raynmt.training.engine import Engine, EngineSettings
from raynmt.training.optimizers import OptimizerSettings
from tests.support import reference
from tests.support.ranks import on_ranks

TRANSFORMER = ModelSpec("transformer", 37, 37, 2, 2, 8, 12, 2, "all")
PAPER = dataclasses.replace(TRANSFORMER, source_vocab=29, tie="target", norm="post", activation="swish")
# More rows than one block of the initialisation, cut inside the blocks.
UNTIED = dataclasses.replace(TRANSFORMER, target_vocab=1031, tie="none")
LSTM = ModelSpec("lstm", 41, 37, 4, 4, 6, 0, 0, "none", reverse_source=True, init_range=0.5)
RATE = 0.02

CASES = {
    "one actor": (Layout(), TRANSFORMER, "muon"),
    "tied across stages": (Layout(1, 2, 0), TRANSFORMER, "adam"),
    "tied across stages and uneven shards": (Layout(1, 2, 2), TRANSFORMER, "muon"),
    "more replicas than sentences": (Layout(3, 1, 0), TRANSFORMER, "muon"),
    "replicas of pipelines": (Layout(2, 2, 1), PAPER, "adam"),
    "stages that cut encoder and decoder": (Layout(1, 3, 3, (1, 2, 1)), UNTIED, "muon"),
    "lstm on one actor": (Layout(), dataclasses.replace(LSTM, source_vocab=37, tie="all"), "muon"),
    "lstm as in the paper": (Layout(1, 4, 4), LSTM, "sgd"),
}


def make_batches(spec):
    rng = np.random.default_rng(0)

    def side(count, vocabulary):
        return Ragged.of([rng.integers(4, vocabulary, rng.integers(1, 8)).tolist() for _ in range(count)])

    return [
        Batch(side(n, spec.source_vocab), side(n, spec.target_vocab), rng.uniform(0.2, 1, n)) for n in (9, 1, 2, 13)
    ]


def take_steps(mesh, spec, settings):
    engine, steps = Engine(spec, settings, mesh), []
    engine.pipeline.softmax = dataclasses.replace(engine.pipeline.softmax, chunk_tokens=5)

    def whole(named):
        model = sharing.gather_full_model(spec, named, mesh)
        return model and {name: x.detach().cpu().numpy() for name, x in model.named_parameters()}

    for step, batch in enumerate(make_batches(spec)):
        result = engine.step(batch, step, RATE)
        gradients = whole({name: parameter.grad for name, parameter in engine.parameters.items()})
        steps.append((result.loss, result.gradient_norm, gradients, whole(engine.parameters)))
    return steps


needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=needs_gpu)])
@pytest.mark.parametrize("case", CASES)
def test_a_layout_equals_the_plain_reference(case, device):
    layout, spec, kind = CASES[case]
    settings = EngineSettings(
        OptimizerSettings(kind, weight_decay=0.1),
        precision="float64",
        micro_batch_tokens=24,
        clip_norm=0.08 if spec.arch == "lstm" else 0.5,
        normalize_by="sentences" if kind == "sgd" else "tokens",
    )
    initialize(model := build(spec), settings.seed)
    expected = list(reference.train(spec, settings, dict(model.double().named_parameters()), make_batches(spec), RATE))
    assert max(norm for _, norm, _, _ in expected) > settings.clip_norm

    results = on_ranks(layout, take_steps, spec, settings, device=device)
    for first_stage in results[:: layout.ranks_per_replica]:
        for ours, (loss, norm, gradients, weights) in zip(first_stage, expected, strict=True):
            assert ours[:2] == pytest.approx((loss, norm), rel=1e-8)
            for actual, wanted in ((ours[2], gradients), (ours[3], weights)):
                assert actual.keys() == wanted.keys()
                for name in wanted:
                    np.testing.assert_allclose(actual[name], wanted[name], rtol=0, atol=1e-7, err_msg=name)


def test_bfloat16_stays_close_to_float32():
    def losses(precision):
        settings = EngineSettings(OptimizerSettings("muon"), precision=precision)
        return [step[0] for step in on_ranks(Layout(), take_steps, TRANSFORMER, settings)[0]]

    assert losses("bfloat16") != losses("float32")
    assert losses("bfloat16") == pytest.approx(losses("float32"), rel=0.02)
