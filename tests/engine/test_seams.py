"""The engine trains an architecture without an encoder, takes another loss, and keeps each dtype apart."""

import dataclasses
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn

from raynmt.config.loading import load_config
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.engine.optimizers import OptimizerSettings
from raynmt.engine.step import Engine, EngineSettings
from raynmt.models.attention import SelfAttention
from raynmt.models.base import Model
from raynmt.models.initialization import ARCHITECTURES, build, initialize
from raynmt.models.packing import Packed, decoder_labels, packed_size, pad_tail
from raynmt.models.precision import Precision
from raynmt.models.ragged import BOS, PAD, Ragged
from raynmt.models.transformer_layers import Layer
from raynmt.training.settings import engine_settings
from tests.engine.test_equality import make_batches
from tests.support.model_shapes import TRANSFORMER
from tests.support.ranks import on_ranks

CPU = torch.device("cpu")
EXACT = EngineSettings(OptimizerSettings("adam"), precision="float64", micro_batch_tokens=24, label_smoothing=0)
PROMPTED = dataclasses.replace(TRANSFORMER, arch="prompted", encoder_layers=0, decoder_layers=3)


class Prompted(Model):
    """A decoder that reads the source as its prompt. Its state between stages is transposed, as the engine's is not."""

    backward_order = ("blocks",)
    encode_part = decode = decode_step = None

    def __init__(self, spec, layers, output_rows):
        super().__init__(spec, layers, output_rows)
        self.blocks = nn.ModuleDict({str(index): Layer(spec, SelfAttention(spec, causal=True)) for index in layers})

    @staticmethod
    def join(source, target):
        return Ragged.of([[*prompt, BOS, *rest] for prompt, rest in zip(source.tolist(), target.tolist(), strict=True)])

    def pack(self, source, target, device, decoder_prefixes=None):
        ids = self.join(source, target)
        rows = np.flatnonzero(ids.positions() >= np.repeat(source.lengths, ids.lengths))
        return Packed.of(ids, PAD, device), pad_tail(rows, packed_size(decoder_labels(target, self.spec)[0]))

    def state_shape(self, source, target):
        return self.spec.width, packed_size(self.join(source, target))

    def forward(self, inputs, received):
        packed, predicting_rows = inputs
        x = self.look_up_source(packed.tokens) if received is None else received.T
        for block in self.blocks.values():
            x = block.around_feed_forward(block.around_attention(x, block.attention, packed, None), block.feed_forward)
        return x[predicting_rows] if self.is_last_stage else x.T


def train(mesh, spec, settings, make_loss=None):
    with mock.patch.dict(ARCHITECTURES, prompted=Prompted):
        engine = Engine(spec, settings, mesh, make_loss)
    results = [engine.step(batch, step, 0.01) for step, batch in enumerate(make_batches(spec))]
    return np.array([(result.loss, result.gradient_norm) for result in results])


def test_a_model_without_an_encoder_trains_alike_on_every_layout():
    with mock.patch.dict(ARCHITECTURES, prompted=Prompted):
        initialize(model := build(PROMPTED), EXACT.seed)
    batch = make_batches(PROMPTED)[0]
    labels, _ = decoder_labels(batch.target, PROMPTED)
    logits = model.double().logits(model(model.pack(batch.source, batch.target, CPU), None))[: len(labels.values)]
    losses = nn.functional.cross_entropy(logits, torch.from_numpy(labels.values).long(), reduction="none")

    (alone,) = on_ranks(Layout(), train, PROMPTED, EXACT)
    assert alone[0, 0] == pytest.approx(labels.sums(losses.detach().numpy()) @ batch.weights / batch.tokens, rel=1e-9)
    np.testing.assert_allclose(on_ranks(Layout(2, 2, 1), train, PROMPTED, EXACT)[0], alone, rtol=1e-8)


class SquaredLogits:
    """The sum of the squares of all logits, which each softmax shard can compute alone."""

    def __init__(self, model, mesh, precision):
        self.model = model

    def prepare(self, batch):
        return torch.from_numpy(np.repeat(batch.weights, batch.target.lengths + 1))

    def compute(self, hidden, targets):
        hidden.requires_grad_()
        loss = self.model.logits(hidden[: len(targets)]).square().sum(1) @ targets
        loss.backward()
        return loss.detach(), hidden.grad


def test_another_loss_takes_the_place_of_cross_entropy():
    initialize(model := build(TRANSFORMER), EXACT.seed)
    batch = make_batches(TRANSFORMER)[0]
    logits = model.double().logits(model(model.pack(batch.source, batch.target, CPU), None))[: batch.tokens]
    loss = logits.square().sum(1) @ torch.from_numpy(np.repeat(batch.weights, batch.target.lengths + 1)) / batch.tokens
    loss.backward()
    norm = torch.cat([parameter.grad.to_dense().flatten() for parameter in model.parameters()]).norm()

    (alone,) = on_ranks(Layout(), train, TRANSFORMER, EXACT, SquaredLogits)
    assert alone[0] == pytest.approx([loss.item(), norm.item()], rel=1e-9)
    np.testing.assert_allclose(on_ranks(Layout(1, 2, 2), train, TRANSFORMER, EXACT, SquaredLogits)[0], alone, rtol=1e-8)


def train_with_one_narrow_dtype(mesh):
    """For each choice: the results, and the dtypes of the weights, of the gradients and of what was all-reduced."""
    found = {}
    for narrow in ((), ("gradients",), ("traffic",), ("weights", "compute")):
        precision = dataclasses.replace(Precision.named("float32", CPU), **dict.fromkeys(narrow, torch.bfloat16))
        engine = Engine(TRANSFORMER, dataclasses.replace(EXACT, precision=precision), mesh)
        with (
            mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as all_reduce,
            mock.patch.object(mesh, "exchange", wraps=mesh.exchange) as exchange,
        ):
            engine.compute_gradients(make_batches(TRANSFORMER)[0], 0)
        sent = [call.args[0] for call in all_reduce.call_args_list if len(call.args[0]) > 2]  # Not the loss and norm.
        sent += [tensor for call in exchange.call_args_list for tensor, _ in call.args[0]]
        dtypes = engine.model.dtype, engine.gradients.flat.dtype, {tensor.dtype for tensor in sent}
        found[narrow] = train(mesh, TRANSFORMER, engine.settings), dtypes
    return found


def test_the_key_for_bfloat16_traffic_narrows_nothing_else():
    settings = engine_settings(load_config("tiny", {"parallel.bfloat16_traffic": True, "train.precision": "float32"}))
    precision = Engine(TRANSFORMER, settings, Mesh(Layout(), 0, CPU)).precision
    assert precision == dataclasses.replace(Precision.named("float32", CPU), traffic=torch.bfloat16)


def test_the_dtypes_of_weights_gradients_and_traffic_are_chosen_apart():
    wide, narrow = torch.float32, torch.bfloat16
    for found in on_ranks(Layout(2, 2, 0), train_with_one_narrow_dtype):
        exact, dtypes = found.pop(())
        assert dtypes == (wide, wide, {wide})
        assert {choice: dtypes for choice, (_, dtypes) in found.items()} == {
            ("gradients",): (wide, narrow, {wide}),
            ("traffic",): (wide, wide, {narrow}),
            ("weights", "compute"): (narrow, wide, {wide}),
        }
        for results, _ in found.values():
            assert 0 < abs(results / exact - 1).max() < 0.05
