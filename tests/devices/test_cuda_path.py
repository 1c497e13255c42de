"""raynmt's CUDA branches on the stand-in of `tests/support/fake_cuda.py`, and faults that it must catch."""

import dataclasses
import functools
import math
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend

import raynmt
from raynmt.checking import rank
from raynmt.engine import loss
from raynmt.engine.batching import Batch
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.engine.optimizers import OptimizerSettings
from raynmt.engine.step import Engine, EngineSettings
from raynmt.models import attention, base, lstm, packing, transformer
from raynmt.models.ragged import Ragged
from raynmt.models.spec import ModelSpec
from raynmt.translation import translator
from raynmt.translation.search.beam import beam_search
from raynmt.translation.search.ensemble import Ensemble
from raynmt.translation.search.generator import Generator
from raynmt.translation.search.sampling import Sampler
from tests.support import runs
from tests.support.commands import assert_equal_runs
from tests.support.fake_cuda import CPU, GPU, fake_gpu
from tests.support.model_shapes import MARIAN, T5, TRANSFORMER, random_model
from tests.support.ranks import on_ranks

LSTM = ModelSpec("lstm", 37, 37, 1, 1, 6, 0, 0, "all", init_range=0.5)
SHALLOW = dataclasses.replace(TRANSFORMER, encoder_layers=1, decoder_layers=1)
BATCH = Batch(Ragged.of([[4, 5, 6], [7], [8, 4]]), Ragged.of([[10], [11, 10, 13], [14, 15]]), np.ones(3))
WITH_CUDNN = [SDPBackend.CUDNN_ATTENTION, *attention._CUDA_BACKENDS]


def make_engine(spec, mesh=None, precision="float64", **settings):
    settings = EngineSettings(OptimizerSettings("muon", average_decay=0.9), precision=precision, **settings)
    return Engine(spec, settings, mesh or Mesh(Layout(), 0, GPU))


def take_step(spec, precision="float64", **settings):
    """The stand-in's notes on one step."""
    with fake_gpu() as gpu:
        engine = make_engine(spec, precision=precision, **settings)
        gpu.waits.clear()
        wait = engine.start_step(BATCH, 0, 0.01)
        gpu.waits.append("queued")
        assert wait().applied
    return gpu


@pytest.mark.parametrize("spec", [MARIAN, T5, LSTM], ids=["marian", "t5", "lstm"])
def test_steps_on_a_gpu_equal_those_on_a_cpu(spec):
    def train(device):
        engine = make_engine(spec, Mesh(Layout(), 0, device))
        assert all(parameter.device == device for parameter in engine.parameters.values())
        results = [dataclasses.astuple(engine.step(BATCH, step, 0.01)) for step in range(2)]
        return results, {name: x.detach().cpu() for name, x in engine.parameters.items()}

    with fake_gpu():
        on_gpu = train(GPU)
    torch.testing.assert_close(on_gpu, train(CPU), rtol=0, atol=1e-7)


@pytest.mark.parametrize("spec", [MARIAN, T5, LSTM], ids=["marian", "t5", "lstm"])
def test_a_step_in_bfloat16_is_queued_without_a_wait_and_sums_in_order(spec):
    gpu = take_step(dataclasses.replace(spec, dropout=0.1), "bfloat16")
    assert gpu.waits == ["queued", "event"]
    assert not gpu.unordered_sums


@pytest.mark.parametrize("optimizer", ["muon", "adam", "sgd"])
def test_a_gpu_clips_and_skips_steps_by_itself_as_the_host_does(optimizer):
    def train(device):
        settings = EngineSettings(OptimizerSettings(optimizer, weight_decay=0.1), precision="float64", clip_norm=0.1)
        engine = Engine(SHALLOW, settings, Mesh(Layout(), 0, device))
        batches = [BATCH, dataclasses.replace(BATCH, weights=np.array([1, math.nan, 1])), BATCH]
        results = [engine.step(batch, step, 0.01) for step, batch in enumerate(batches)]
        assert [result.applied for result in results] == [True, False, True]
        assert results[0].gradient_norm > settings.clip_norm
        return {slot: {name: x.cpu() for name, x in tensors.items()} for slot, tensors in engine.state().items()}

    with fake_gpu():
        on_gpu = train(GPU)
    torch.testing.assert_close(on_gpu, train(CPU), rtol=0, atol=1e-9)


def test_a_gpu_pads_an_odd_vocabulary_in_its_products_and_gets_the_same_gradients():
    def gradients(device):
        engine = make_engine(MARIAN, Mesh(Layout(), 0, device), "bfloat16")
        return engine.compute_gradients(BATCH, 0).loss, engine.model.output_bias.grad.cpu(), engine.gradients.flat.cpu()

    with fake_gpu() as gpu:
        on_gpu = gradients(GPU)
    sizes = {size for _, *shapes in gpu.planned_shapes for shape in shapes for size in shape}
    assert 64 in sizes and MARIAN.target_vocab not in sizes
    torch.testing.assert_close(on_gpu, gradients(CPU), rtol=0.01, atol=0.005)


def test_a_gpu_translates_with_two_bytes_for_each_parameter(transformer, monkeypatch):
    lines = ["The cat sees a dog.", "My tired horse follows this fox."]
    monkeypatch.setattr(translator, "choose_device", torch.device)
    with fake_gpu():
        loaded = raynmt.load(transformer, device="cuda:0")
        translations, vectors = loaded.translate(lines), loaded.embed(lines)
    parameters = list(loaded._generator.ensemble.models[0].parameters())
    assert sum(x.nbytes for x in parameters) < 2.05 * sum(x.numel() for x in parameters)
    on_cpu = raynmt.load(transformer, device="cpu")
    assert translations == on_cpu.translate(lines)
    np.testing.assert_allclose(vectors, on_cpu.embed(lines), atol=0.05)


def test_a_run_on_a_gpu_queues_each_step_before_it_waits_for_the_last(tmp_path, monkeypatch):
    events, start_step = [], Engine.start_step

    def recorded(engine, batch, step, learning_rate):
        events.append(f"start {step + 1}")
        wait = start_step(engine, batch, step, learning_rate)
        return lambda: events.append(f"wait {step + 1}") or wait()

    monkeypatch.setattr(Engine, "start_step", recorded)
    keys = {"train.max_steps": 4, "train.log_every": 3, "data.test": None}
    expected, _ = runs.train(tmp_path / "cpu", keys)
    assert events == [f"{event} {step}" for step in range(1, 5) for event in ("start", "wait")]

    events.clear()
    monkeypatch.setattr(Engine, "runs_ahead", True)
    monkeypatch.setattr(torch.cuda, "Event", mock.Mock())
    runs.train(tmp_path / "ahead", keys)
    assert events == ["start 1", "start 2", "wait 1", "start 3", "wait 2", "wait 3", "start 4", "wait 4"]
    assert_equal_runs(tmp_path / "ahead", expected)


def test_a_tensor_on_the_wrong_device_is_caught(monkeypatch):
    table = transformer.sinusoid_table
    monkeypatch.setattr(transformer, "sinusoid_table", lambda *arguments: table(*arguments[:-1], CPU))
    with pytest.raises(RuntimeError, match="same device"):
        take_step(SHALLOW)


def test_waits_are_caught(monkeypatch):
    def pad(packed, x):
        return packed.padding.apply(x).view(packed.sentences, int(packed.spans[:, 1].max()), -1)

    monkeypatch.setattr(loss, "to_device", lambda array, device: torch.from_numpy(array).to(device))
    monkeypatch.setattr(packing.Packed, "pad", pad)
    assert set(take_step(SHALLOW).waits) == {"to", "_local_scalar_dense", "queued", "event"}


def test_sums_in_no_fixed_order_are_caught(monkeypatch):
    monkeypatch.setattr(loss, "add_to_rows", lambda total, rows, terms: total.index_add_(0, rows, terms))
    monkeypatch.setattr(base, "look_up", functools.partial(F.embedding, sparse=True))
    assert take_step(SHALLOW).unordered_sums >= {"index_add_", "add_"}


def test_an_lstm_in_float16_is_caught(monkeypatch):
    monkeypatch.setattr(lstm, "_in_weights_precision", torch.enable_grad)
    with pytest.raises(RuntimeError, match="LSTM in float16"):
        take_step(LSTM, "bfloat16")


def new_shapes_in_training():
    """How many shapes a second batch adds that has other lengths than the first, and nearly as many tokens."""
    with fake_gpu() as gpu:
        engine, counts = make_engine(SHALLOW, precision="bfloat16"), []
        for lengths in ([60, 68, 5], [30, 31, 32, 33]):
            ids = Ragged.of([[5] * length for length in lengths])
            engine.step(Batch(ids, ids, np.ones(len(ids))), 0, 0.01)
            counts.append(len(gpu.planned_shapes))
    return counts[1] - counts[0]


def new_shapes_in_a_search():
    """How many shapes a longer search adds. It has the same tokens with tail padding, and ends only at its limit."""
    model = random_model(SHALLOW).eval()
    with fake_gpu() as gpu:
        ensemble, counts = Ensemble([model.to(GPU)]), []
        for source in ([5], [5, 6, 7]):
            beam_search(ensemble, [Ragged.of([source])], 2, 1.0, banned=[model.spec.tokens.eos])
            counts.append(len(gpu.planned_shapes))
    return counts[1] - counts[0]


@pytest.mark.parametrize("count_new_shapes", [new_shapes_in_training, new_shapes_in_a_search])
def test_new_lengths_bring_no_new_kernels_unless_cudnn_attends(count_new_shapes, monkeypatch):
    assert count_new_shapes() == 0
    monkeypatch.setattr(attention, "_CUDA_BACKENDS", WITH_CUDNN)
    assert count_new_shapes() > 0


def test_the_sizes_of_matrix_products_grow_with_the_logarithm_of_the_tokens(monkeypatch):
    most = 2**14
    sizes = {packing.packed_size(Ragged(np.empty(tokens), np.array([tokens]))) for tokens in range(1, most)}
    assert len(sizes) < 16 * math.log2(most)
    monkeypatch.setattr(packing, "_SIZES_PER_DOUBLING", most)
    assert new_shapes_in_training() > 0


@pytest.mark.parametrize("model", ["transformer", "lstm"])
def test_a_gpu_translates_samples_scores_and_embeds_as_a_cpu_does(model, request, monkeypatch):
    folder, lines = request.getfixturevalue(model), ["The cat sees a dog.", "My tired horse follows this fox."]

    def use(device):
        loaded = raynmt.load(folder, device=device, precision="float64")
        assert loaded._generator.ensemble.device == torch.device(device)
        translations = loaded.translate(lines) + loaded.translate(lines, glossary={"dog": "loup"})
        translations += Sampler.load(folder, device, "float64").translate(lines)
        return translations, np.append(loaded.score(lines, translations[:2]), loaded.embed(lines))

    monkeypatch.setattr(translator, "choose_device", torch.device)
    with fake_gpu():
        translations, numbers = use("cuda:0")
    expected_translations, expected_numbers = use("cpu")
    assert translations == expected_translations
    np.testing.assert_allclose(numbers, expected_numbers, atol=1e-6)


def test_a_gpus_batch_of_short_sentences_leaves_room_for_the_logits(corpus):
    with fake_gpu():
        model = random_model(SHALLOW).to(GPU)
        model.spec = dataclasses.replace(model.spec, target_vocab=256_000)  # NLLB's.
        groups = Generator([model], [corpus.vocabularies], None).groups(np.ones(20_000, int), beam=4)
    assert max(map(len, groups)) * 4 * model.spec.target_vocab * torch.float32.itemsize <= 2**30


def test_the_checks_of_a_gpu_hold():
    with fake_gpu():
        findings = [check.finding() for check in rank.kernel_checks(GPU)]
    assert [finding for finding in findings if not finding.ok] == []
    assert all("in bfloat16" in finding.detail for finding in findings)


def test_a_run_over_nccl_saves_resumes_and_validates_as_one_on_a_cpu(tmp_path, monkeypatch):
    pairs = [(f"a {'b ' * n}c", f"d {'e ' * n}f") for n in range(6)]
    keys = {"data.train": runs.write_pairs(tmp_path, pairs), "data.test": None, "quality.scorer": "none"}
    keys |= {"data.valid": runs.write_pairs(tmp_path, [("a", "d"), ("c", "f")], "valid"), "train.max_steps": 2}
    keys |= {"model.encoder_layers": 1, "model.decoder_layers": 1, "model.dropout": 0, "curriculum.competence": "none"}
    expected, _ = runs.train(tmp_path / "cpu", keys)

    monkeypatch.setattr(runs, "on_ranks", lambda *arguments, device: on_ranks(*arguments, device="fake"))
    runs.train(tmp_path / "gpu", keys | {"parallel.softmax_shards": 2}, pause_at=1)
    _, summary = runs.train(tmp_path / "gpu", keys | {"parallel.replicas": 2, "parallel.stages": 2})
    assert summary["resumed_from"] == [1]
    assert_equal_runs(tmp_path / "gpu", expected)


def use_each_backend(mesh):
    """Two ranks on one GPU must stage their tensors on the host for gloo, and NCCL must get none from there."""
    over_gloo = make_engine(SHALLOW, Mesh(mesh.layout, mesh.rank, GPU, "gloo")).step(BATCH, 0, 0.01)
    over_nccl = make_engine(SHALLOW, mesh).step(BATCH, 0, 0.01)
    mesh._communication_device = CPU
    with pytest.raises(RuntimeError, match="CPU tensor over NCCL"):
        mesh.all_reduce_world(torch.ones(1, device=GPU))
    return over_gloo == over_nccl


def test_each_backend_gets_tensors_where_it_needs_them_and_a_cpu_tensor_in_nccl_is_caught():
    assert on_ranks(Layout(1, 2, 0), use_each_backend, device="fake") == [True, True]
