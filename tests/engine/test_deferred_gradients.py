"""The equality tests cover the results. These show that the work is in fact deferred, and where."""

from unittest import mock

import pytest
import torch

from raynmt.engine.layout import Layout
from raynmt.engine.optimizers import OptimizerSettings
from raynmt.engine.step import Engine, EngineSettings
from raynmt.models.deferred_gradients import DeferredGradients
from raynmt.models.layers import Linear
from tests.engine.test_equality import make_batches
from tests.support.model_shapes import TRANSFORMER
from tests.support.ranks import on_ranks


@pytest.mark.parametrize("is_mixed", [False, True])
def test_only_the_matrix_waits_for_its_gradient(is_mixed):
    torch.manual_seed(0)
    layer, x, found = Linear(6, 5, bias=True), torch.randn(7, 6, requires_grad=True), []
    for parameter in layer.parameters():
        parameter.data.normal_()
    for deferred in (None, DeferredGradients()):
        layer.deferred_gradients, layer.weight.grad, layer.bias.grad, x.grad = deferred, torch.ones(5, 6), None, None
        with torch.autocast("cpu", torch.bfloat16, enabled=is_mixed):
            layer(x).float().sin().sum().backward()
        found.append([x.grad, layer.bias.grad, layer.weight.grad])
    assert layer.weight.grad.eq(1).all()
    deferred.accumulate()
    torch.testing.assert_close(*found)


def deferred_products(mesh):
    counts, accumulate = [], DeferredGradients.accumulate
    with mock.patch.object(
        DeferredGradients, "accumulate", lambda deferred: counts.append(len(deferred.pending)) or accumulate(deferred)
    ):
        for saving in ({}, {"micro_batch_tokens": 8}, {"activation_checkpointing": True}):
            engine = Engine(TRANSFORMER, EngineSettings(OptimizerSettings("adam"), precision="float64", **saving), mesh)
            engine.step(make_batches(TRANSFORMER)[3], 0, 0.01)
    return counts


def test_a_second_stage_defers_two_micro_batches_unless_memory_is_short():
    matrices = 7  # Of a decoder layer.
    assert on_ranks(Layout(1, 2, 0, (3, 1)), deferred_products) == [[0, 0, 0], [2 * matrices, 0, 0]]
