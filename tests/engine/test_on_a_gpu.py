"""The compiled step on a real GPU: Inductor's kernels, raynmt's own, and CUDA graphs.

The cases of several ranks, and those of `VARIANTS`, have yet to run on a GPU.
"""

import dataclasses
import logging
from unittest import mock

import numpy as np
import pytest
import torch

from benchmarks.engine.workloads import make_batches
from raynmt.engine import buckets
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.engine.optimizers import OptimizerSettings
from raynmt.engine.step import Engine, EngineSettings
from raynmt.models.lora_spec import LoraSpec
from raynmt.models.spec import ModelSpec
from tests.support.gpu import needs_gpu
from tests.support.model_shapes import GEMMA, LLAMA, MARIAN, NLLB, T5GEMMA
from tests.support.ranks import on_ranks

pytestmark = needs_gpu

SPEC = ModelSpec("transformer", 1001, 1001, 2, 2, 128, 256, 4, "all")
SIZES = {name: getattr(SPEC, name) for name in ("source_vocab", "target_vocab", "width", "inner", "heads")}
PLAIN = EngineSettings(OptimizerSettings("muon", weight_decay=0.1), precision="float32", micro_batch_tokens=600)
COMPILED = dataclasses.replace(PLAIN, compile=True)
BATCHES = make_batches(SPEC, 1000, [20] * 6 + [300] * 3 + [20] * 3)


def train(mesh, spec, settings, replays=True):
    """Each step's loss and gradient norm, and how many CUDA graphs were recorded."""
    engine, results = Engine(spec, settings, mesh), []
    for step, batch in enumerate(BATCHES):
        results.append(dataclasses.astuple(engine.step(batch, step, 0.002)))
        if not replays:
            engine.pipeline.cuda_graphs = None
    assert engine.model.is_compiled == settings.compile
    graphs = engine.pipeline.cuda_graphs
    return np.array(results), [len(each.graphs) for each in graphs.recordings.values()] if graphs else []


def alone():
    return Mesh(Layout(), 0, torch.device("cuda:0"))


@mock.patch.object(buckets, "BUCKET_ELEMENTS", 2**16)
def train_in_small_buckets(mesh):
    return train(mesh, SPEC, COMPILED)


@pytest.mark.parametrize("layout", [Layout(), Layout(2, 1, 0), Layout(1, 2, 2)], ids=str)
def test_the_compiled_step_on_cuda_follows_the_plain_one_on_a_cpu(layout):
    expected, _ = train(Mesh(Layout(), 0, torch.device("cpu")), SPEC, PLAIN)
    for results, recordings in on_ranks(layout, train_in_small_buckets, device="cuda:0"):
        np.testing.assert_allclose(results, expected, rtol=2e-3)
        assert bool(recordings) == (layout.depth == 1)
        assert all((graphs > 1) == (layout.replicas > 1) for graphs in recordings)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_cuda_graphs_change_no_bit_of_a_run_with_dropout(precision, caplog):
    spec, settings = dataclasses.replace(SPEC, dropout=0.2), dataclasses.replace(COMPILED, precision=precision)
    (replayed, recordings), (called, _) = (train(alone(), spec, settings, replays) for replays in (True, False))
    assert len(recordings) > 1
    assert (replayed == called).all()
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    np.testing.assert_allclose(
        replayed, train(alone(), spec, dataclasses.replace(settings, compile=False))[0], rtol=0.1
    )


def test_a_run_on_cuda_goes_on_if_a_graph_cannot_be_recorded(monkeypatch, caplog):
    expected, _ = train(alone(), SPEC, COMPILED)
    engine = Engine(SPEC, COMPILED, alone())
    results = [engine.step(BATCHES[0], 0, 0.002)]
    compute = engine.pipeline.loss.compute

    def compute_and_wait(hidden, targets):
        hidden.sum().item()
        return compute(hidden, targets)

    monkeypatch.setattr(engine.pipeline.loss, "compute", compute_and_wait)
    results += [engine.step(batch, step, 0.002) for step, batch in enumerate(BATCHES) if step]
    assert "A CUDA graph could not be recorded" in caplog.text
    assert (np.array(list(map(dataclasses.astuple, results))) == expected).all()


LANGUAGE_MODEL_SIZES = SIZES | {"head_width": 128}
VARIANTS = {
    "t5gemma": dataclasses.replace(T5GEMMA, **SIZES),
    "marian": dataclasses.replace(MARIAN, **SIZES),
    "nllb": dataclasses.replace(NLLB, **SIZES, frozen=("source_embedding", "encoder.0.*")),
    "llama with lora": dataclasses.replace(LLAMA, **LANGUAGE_MODEL_SIZES, lora=LoraSpec(8, 16.0)),
    "gemma": dataclasses.replace(GEMMA, **LANGUAGE_MODEL_SIZES),
    "recomputed": dataclasses.replace(SPEC, inner=200, dropout=0.1),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_each_kind_of_layer_compiles_on_cuda(name, caplog):
    plain = dataclasses.replace(PLAIN, precision="bfloat16", activation_checkpointing=name == "recomputed")
    results, _ = train(alone(), VARIANTS[name], dataclasses.replace(plain, compile=True))
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    expected, _ = train(alone(), VARIANTS[name], plain)
    np.testing.assert_allclose(results[:, 0], expected[:, 0], rtol=0.02)
    np.testing.assert_allclose(results[:, 1], expected[:, 1], rtol=0.15)
