"""What saves memory or time changes no number: activation checkpointing, buckets, and the optimizer's shares."""

import collections
import dataclasses
from unittest import mock

import pytest
import torch

from raynmt.engine import buckets
from raynmt.engine.layout import Layout
from raynmt.engine.optimizers import OptimizerSettings
from raynmt.engine.step import Engine, EngineSettings
from raynmt.models.lora_spec import LoraSpec
from tests.engine.test_equality import FROZEN, LSTM, make_batches
from tests.engine.test_step import ALONE
from tests.support.model_shapes import LLAMA, TRANSFORMER
from tests.support.ranks import on_ranks
from tests.support.tensor_memory import saved_for_backward

LORA = dataclasses.replace(LLAMA, lora=LoraSpec(2, 4.0, dropout=0.3))


@pytest.mark.parametrize(
    ("spec", "precision"),
    [(TRANSFORMER, "float32"), (TRANSFORMER, "bfloat16"), (FROZEN, "float64"), (LSTM, "float32"), (LORA, "float32")],
    ids=["float32", "bfloat16", "frozen t5", "lstm", "lora"],
)
def test_activation_checkpointing_keeps_less_and_gives_the_same_gradients_under_dropout(spec, precision):
    def step(activation_checkpointing):
        settings = EngineSettings(OptimizerSettings("sgd"), precision=precision, micro_batch_tokens=40)
        settings = dataclasses.replace(settings, activation_checkpointing=activation_checkpointing)
        engine = Engine(dataclasses.replace(spec, dropout=0.3), settings, ALONE)
        with saved_for_backward(engine.model) as sizes:
            result = engine.step(make_batches(spec)[-1], 0, 0.1)
        return result, engine.gradients.flat, sum(sizes)

    (result, gradient, kept), (same_result, same_gradient, kept_less) = step(False), step(True)
    assert same_result == result
    assert torch.equal(same_gradient, gradient)
    assert kept_less < kept / 2


@mock.patch.object(buckets, "BUCKET_ELEMENTS", 250)
def watch_replicas(mesh):
    """Returns the events of each step, the numbers in each slot of the optimizer, and the weights after the steps."""
    settings = EngineSettings(OptimizerSettings("muon", average_decay=0.9), precision="float64", micro_batch_tokens=16)
    steps, results = [], []
    start_sum = mesh.start_all_reduce_replicas
    mesh.start_all_reduce_replicas = lambda bucket, dtype: steps[-1][-1].append(len(bucket)) or start_sum(bucket, dtype)
    for shard_optimizer in (True, False):
        steps.append([])
        engine = Engine(TRANSFORMER, dataclasses.replace(settings, shard_optimizer=shard_optimizer), mesh)
        engine.parameters["encoder.0.up.weight"].register_hook(lambda _: steps[-1][-1].append("first layer"))
        for step, batch in enumerate(make_batches(TRANSFORMER)):
            steps[-1].append([])
            engine.step(batch, step, 0.02)
        slots = {slot: sum(x.numel() for x in tensors.values()) for slot, tensors in engine.optimizer.slots.items()}
        with engine.averaged_weights():
            average = torch.cat([x.detach().flatten() for x in engine.parameters.values()])
        weights = torch.cat([x.detach().flatten() for x in engine.parameters.values()])
        results.append((collections.Counter(slots), torch.stack([weights, average]).numpy()))
    return steps, *results


@pytest.fixture(scope="module")
def replicas():
    return on_ranks(Layout(replicas=3), watch_replicas)


@pytest.mark.parametrize("engine", [0, 1], ids=["sharded", "whole"])
def test_buckets_start_in_one_order_and_during_the_last_backward_pass(replicas, engine):
    all_steps = [events for steps, _, _ in replicas for events in steps[engine]]
    assert {events.count("first layer") for events in all_steps} >= {0, 1, 2}  # The numbers of micro-batches.
    (order,) = {tuple(event for event in events if event != "first layer") for events in all_steps}
    for events in all_steps:
        if passes := events.count("first layer"):
            assert events[: passes - 1] == ["first layer"] * (passes - 1)
            assert events[passes - 1 :].index("first layer") > len(order) / 2


def test_replicas_share_out_the_optimizers_state_and_get_the_same_weights(replicas):
    _, _, (whole, weights) = replicas[0]
    shares = [slots for _, (slots, _), _ in replicas]
    assert sum(shares, collections.Counter()) == whole
    assert max(share.total() for share in shares) < 0.36 * whole.total()
    assert abs(weights[0] - weights[1]).max() > 1e-3
    for _, (_, sharded_weights), _ in replicas:
        assert sharded_weights == pytest.approx(weights, abs=1e-12)
