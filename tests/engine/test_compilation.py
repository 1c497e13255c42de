"""The compiled step. Inductor takes most of a minute, so one test uses it, and the others run its code uncompiled."""

import dataclasses
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raynmt.engine import compilation
from raynmt.engine.batching import Batch, even_micro_batches
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.engine.optimizers import OptimizerSettings
from raynmt.engine.step import Engine, EngineSettings
from raynmt.models.kernels import varlen_attention
from raynmt.models.layers import Dropout
from raynmt.training.settings import should_compile
from tests.engine.test_batching import lengths, make_pairs
from tests.engine.test_equality import GUIDED, PAPER, UNTIED, make_batches
from tests.support import runs
from tests.support.fake_cuda import GPU
from tests.support.model_shapes import GEMMA, LLAMA, MARIAN, NLLB, T5, TRANSFORMER
from tests.support.ranks import on_ranks

CPU = torch.device("cpu")
ALONE = Mesh(Layout(), 0, CPU)
PLAIN = EngineSettings(OptimizerSettings("muon"), precision="float64", micro_batch_tokens=24)
COMPILED = dataclasses.replace(PLAIN, compile=True)


def unchanged(function):
    return function


def train(mesh, spec, settings, compiler=unchanged):
    """Whether the step was compiled, and each step's loss and gradient norm."""
    with mock.patch.object(compilation, "inductor", compiler):
        engine = Engine(spec, settings, mesh)
        results = [dataclasses.astuple(engine.step(x, step, 0.02)) for step, x in enumerate(make_batches(spec))]
    return engine.model.is_compiled, np.array(results)


def assert_as_plain(results, spec):
    np.testing.assert_allclose(results, train(ALONE, spec, PLAIN)[1], rtol=1e-8)


@pytest.mark.parametrize(
    ("layout", "spec"),
    [
        (Layout(), NLLB),
        (Layout(), dataclasses.replace(PAPER, frozen=("source_embedding", "encoder.0.*"))),
        (Layout(3, 1, 0), UNTIED),
        (Layout(1, 2, 2), MARIAN),
        (Layout(), GUIDED),
        (Layout(), LLAMA),
        (Layout(1, 2, 2), GEMMA),
    ],
    ids=["forced prefix", "frozen", "replicas", "stages and shards", "rotary and guided", "prompts", "soft caps"],
)
def test_packing_without_padding_gives_the_plain_steps_on_every_layout(layout, spec):
    for is_compiled, results in on_ranks(layout, train, spec, COMPILED):
        assert is_compiled
        assert_as_plain(results, spec)


@pytest.mark.cluster  # For its time.
def test_inductor_compiles_five_graphs_for_all_shapes_and_its_dropout_works():
    from torch._dynamo.utils import counters

    spec, graphs = dataclasses.replace(TRANSFORMER, dropout=0.25), counters["stats"]["unique_graphs"]
    engine, plain = Engine(spec, COMPILED, ALONE), Engine(TRANSFORMER, PLAIN, ALONE)
    batches = make_batches(spec)
    with_dropout = [engine.step(batches[0], step, 0.0).loss for step in (0, 0, 1)]
    assert engine.model.is_compiled

    engine.model.dropout.suspend(True)  # That of the embeddings.
    in_layers = [engine.compute_gradients(batches[0], step).loss for step in (0, 0, 1)]
    for losses in (with_dropout, in_layers):
        assert losses[0] == losses[1] != losses[2]
    with engine.model.without_dropout():
        for batch in batches:
            assert engine.compute_gradients(batch, 0).loss == pytest.approx(plain.compute_gradients(batch, 0).loss)
            torch.testing.assert_close(engine.gradients.flat, plain.gradients.flat)
    assert counters["stats"]["unique_graphs"] - graphs == 5


def test_compiled_dropout_drops_its_fraction_and_keeps_the_mean():
    dropout = Dropout(0.3)
    dropout.rate_tensor = torch.tensor(0.3)
    torch.manual_seed(0)
    with mock.patch.object(torch.compiler, "is_compiling", return_value=True):
        dropped = dropout(torch.ones(999, 333))
    assert (dropped == 0).double().mean() == pytest.approx(0.3, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.01)


def failing(function):
    return mock.Mock(side_effect=RuntimeError("No working C++ compiler found.\nMore lines."))


def train_where_one_rank_cannot_compile(mesh):
    return train(mesh, TRANSFORMER, COMPILED, failing if mesh.rank == 2 else unchanged)


def test_if_one_rank_cannot_compile_all_go_on_with_the_plain_step():
    for is_compiled, results in on_ranks(Layout(1, 1, 2), train_where_one_rank_cannot_compile):
        assert not is_compiled
        assert_as_plain(results, TRANSFORMER)


@pytest.mark.parametrize("precision", ["float64", "bfloat16"])
def test_a_wrong_kernel_is_caught_and_a_right_one_passes(precision, monkeypatch, caplog):
    settings = dataclasses.replace(COMPILED, precision=precision)
    assert train(ALONE, TRANSFORMER, settings)[0]

    backward = varlen_attention._backward
    monkeypatch.setattr(varlen_attention, "_backward", lambda *given: backward(*given[:-3], False, *given[-2:]))
    is_compiled, results = train(ALONE, TRANSFORMER, settings)
    assert not is_compiled
    assert "could not be compiled on stage 0 (the gradient of " in caplog.text
    assert (results == train(ALONE, TRANSFORMER, dataclasses.replace(settings, compile=False))[1]).all()


def test_a_model_without_a_compiled_form_says_so(caplog):
    assert not train(ALONE, T5, COMPILED)[0]
    assert "have no compiled form" in caplog.text


def test_a_region_that_fails_to_compile_for_a_later_batch_goes_on_uncompiled(caplog):
    from torch._dynamo.exc import TorchRuntimeError

    def compiler(function):
        def call(*arguments):
            if results:
                raise TorchRuntimeError("The disk is full")
            return function(*arguments)

        return call

    engine, results = Engine(TRANSFORMER, COMPILED, ALONE), []
    with mock.patch.object(compilation, "inductor", compiler):
        for step, batch in enumerate(make_batches(TRANSFORMER)):
            results.append(dataclasses.astuple(engine.step(batch, step, 0.02)))
    assert "failed to compile (The disk is full), and goes on uncompiled" in caplog.text
    assert_as_plain(results, TRANSFORMER)


@given(lengths, st.integers(1, 5), st.integers(1, 200), st.integers(1, 6))
def test_even_micro_batches_divide_the_batch_within_the_limit(sizes, replicas, limit, fewest):
    pairs = make_pairs(sizes)
    batch = Batch(pairs.source, pairs.target, np.arange(len(sizes)))
    parts = [
        part for replica in range(replicas) for part in even_micro_batches(batch, replica, replicas, limit, fewest)
    ]
    assert sorted(np.concatenate([part.weights for part in parts])) == list(range(len(sizes)))
    assert all(len(part) == 1 or max(part.tokens, len(part.source.values) + len(part)) <= limit for part in parts)


@pytest.mark.parametrize(
    ("keys", "device", "spec", "expected"),
    [
        ({"train.max_steps": 50_000}, GPU, TRANSFORMER, True),
        ({"train.max_steps": 50_000}, CPU, TRANSFORMER, False),
        ({"train.max_steps": 50_000}, GPU, T5, False),
        ({"train.max_steps": 100}, GPU, TRANSFORMER, False),
        ({"train.max_steps": 50_000, "train.max_minutes": 1}, GPU, TRANSFORMER, False),
        ({"train.max_steps": None, "train.max_epochs": 1}, GPU, TRANSFORMER, False),
        ({"train.max_steps": 100, "train.compile": True}, CPU, TRANSFORMER, True),
    ],
)
def test_only_a_long_run_on_a_gpu_compiles_unasked(keys, device, spec, expected, corpus):
    assert should_compile(runs.configure(keys).train, corpus, spec, device) is expected
