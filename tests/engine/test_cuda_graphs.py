"""Recording and replaying micro-batches, on the fake GPU. `test_on_a_gpu` does the same on a real one."""

import dataclasses
from unittest import mock

import numpy as np
import pytest
import torch

from raynmt.engine import buckets, compilation, compiled_loss, cuda_graphs
from raynmt.engine.batching import Batch
from raynmt.engine.layout import Layout
from raynmt.engine.loss import CrossEntropy
from raynmt.engine.mesh import Mesh
from raynmt.engine.optimizers import OptimizerSettings
from raynmt.engine.step import Engine, EngineSettings
from raynmt.models.kernels import add_norm, varlen_attention
from raynmt.models.lora_spec import LoraSpec
from raynmt.models.ragged import Ragged
from tests.support.fake_cuda import GPU, fake_gpu
from tests.support.model_shapes import GEMMA, LLAMA, TRANSFORMER
from tests.support.ranks import on_ranks

SPEC = dataclasses.replace(TRANSFORMER, encoder_layers=1, decoder_layers=1, dropout=0.2)
SETTINGS = EngineSettings(OptimizerSettings("adam"), precision="float64", micro_batch_tokens=12, compile=True)


def batch_of(lengths, seed):
    rng = np.random.default_rng(seed)
    source, target = (Ragged(rng.integers(4, 37, sum(lengths)), rng.permutation(lengths)) for _ in range(2))
    return Batch(source, target, rng.random(len(lengths)))


BATCHES = [batch_of(lengths, seed) for seed, lengths in enumerate([[4, 5] * 4, [1, 1], [5, 4] * 4, [1, 1], [1, 1]])]


@mock.patch.object(compilation, "inductor", lambda function: function)
@mock.patch.object(varlen_attention, "_uses_triton", lambda query: False)
@mock.patch.object(compiled_loss, "_uses_triton", lambda logits: False)
@mock.patch.object(add_norm, "supports", lambda x: False)
@mock.patch.object(buckets, "BUCKET_ELEMENTS", 250)
def train(mesh, replays=True, spec=SPEC, settings=SETTINGS):
    """Each step's loss and gradient norm, and how many graphs each recording has."""
    with mock.patch.object(compilation, "_can_replay", return_value=replays):
        engine = Engine(spec, settings, mesh)
        results = [dataclasses.astuple(engine.step(batch, step, 0.02)) for step, batch in enumerate(BATCHES)]
    assert engine.model.is_compiled
    graphs = engine.pipeline.cuda_graphs
    return results, [len(each.graphs) for each in graphs.recordings.values()] if graphs else []


def alone(replays=True):
    with fake_gpu():
        return train(Mesh(Layout(), 0, GPU), replays)


@pytest.fixture(scope="module")
def without_graphs():
    return alone(replays=False)[0]


def test_replays_give_the_numbers_of_calls(without_graphs):
    assert alone() == (without_graphs, [1, 1])


@pytest.mark.parametrize("spec", [dataclasses.replace(LLAMA, lora=LoraSpec(2, 4.0)), GEMMA], ids=["lora", "gemma"])
def test_a_language_model_is_replayed_too(spec):
    settings = dataclasses.replace(SETTINGS, precision="bfloat16")
    with fake_gpu():
        replayed, called = (train(Mesh(Layout(), 0, GPU), replays, spec, settings) for replays in (True, False))
    assert replayed[0] == called[0] and len(replayed[1]) >= 2


def with_and_without_graphs(mesh):
    return train(mesh), train(mesh, replays=False)[0]


def test_a_graph_is_cut_where_a_bucket_of_gradients_is_complete():
    for (results, recordings), expected in on_ranks(Layout(2, 1, 0), with_and_without_graphs, device="fake"):
        assert results == expected
        assert len(recordings) == 2 and min(recordings) > 2


def test_a_replay_of_stale_inputs_is_caught(without_graphs, monkeypatch, caplog):
    replay = cuda_graphs._Recording.replay
    monkeypatch.setattr(cuda_graphs._Recording, "replay", lambda self, _, pause: replay(self, self.inputs, pause))
    assert alone() == (without_graphs, [])
    assert "runs without CUDA graphs, since with them the loss is off by" in caplog.text


def test_a_run_goes_on_if_a_graph_cannot_be_recorded(without_graphs, monkeypatch, caplog):
    compute = CrossEntropy.compute
    monkeypatch.setattr(CrossEntropy, "compute", lambda self, x, labels: x.norm().item() and compute(self, x, labels))
    assert alone() == (without_graphs, [])
    assert caplog.text.count("A CUDA graph could not be recorded") == 1


def test_nothing_is_recorded_while_memory_is_short(without_graphs):
    with fake_gpu(), mock.patch.object(torch.cuda, "max_memory_allocated", return_value=2**29):
        assert train(Mesh(Layout(), 0, GPU)) == (without_graphs, [])
