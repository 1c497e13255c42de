"""Searching on a GPU: on the stand-in of `tests/support/fake_cuda.py`, and on a real one where there is one."""

import contextlib
import dataclasses

import pytest
import torch

import raynmt
from raynmt.engine.decoding import whole_model
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.model_io.model_folder import ModelFolder
from raynmt.models.precision import Precision
from raynmt.models.ragged import Ragged
from raynmt.translation import translator
from raynmt.translation.search.beam import beam_search
from raynmt.translation.search.ensemble import Ensemble
from tests.support.fake_cuda import CPU, GPU, fake_gpu
from tests.support.gpu import needs_gpu
from tests.support.model_shapes import MARIAN, TRANSFORMER, random_model

gpus = pytest.mark.parametrize(
    "gpu", [pytest.param(fake_gpu, id="fake"), pytest.param(contextlib.nullcontext, id="real", marks=needs_gpu)]
)
SOURCES = Ragged.of([[4, 5, 6], [7]])


@gpus
def test_a_loaded_model_holds_its_output_layer_once_and_padded(gpu, transformer, corpus, monkeypatch):
    lines, rows = corpus.text("valid")[0][:3], ModelFolder.open(transformer).spec.target_vocab
    assert rows % 64
    monkeypatch.setattr(translator, "choose_device", torch.device)
    with gpu():
        loaded = raynmt.load(transformer, device="cuda:0", precision="bfloat16")
        translations = loaded.translate(lines, raw=True)
    (model,) = loaded._generator.ensemble.models
    assert len(model.decoding_output.weight) == rows + -rows % 64
    assert model.decoding_output.weight.data_ptr() == model.output_weight.data_ptr()
    assert len(model.output_weight) == rows
    assert translations == raynmt.load(transformer, device="cpu").translate(lines, raw=True)


@gpus
def test_a_validation_pads_the_output_layer_and_no_search_sees_the_padding(gpu):
    model = random_model(dataclasses.replace(MARIAN, encoder_layers=1, decoder_layers=1)).float().eval()
    model.output_bias.data -= 4  # So that a row of zeros would be the likeliest token.
    expected = Ensemble([model]).decode_prefix(Ensemble([model]).encode([SOURCES]))
    with gpu():
        precision = Precision.named("bfloat16", GPU)
        with whole_model(model.to(GPU), Mesh(Layout(), 0, GPU), precision), precision.autocast(GPU):
            ensemble = Ensemble([model])
            with torch.profiler.profile(record_shapes=True) as profiler:
                first = ensemble.decode_prefix(ensemble.encode([SOURCES])).to(CPU)
            found = beam_search(ensemble, [SOURCES], 2, 1.0, [], limits=[3, 3])
    columns = {event.input_shapes[2][1] for event in profiler.events() if event.name == "aten::addmm"}
    assert 64 in columns and MARIAN.target_vocab not in columns
    torch.testing.assert_close(first, expected, rtol=0, atol=0.1)
    assert max(token for listed in found for each in listed for token in each.tokens) < MARIAN.target_vocab
    assert model.decoding_output is None


def test_a_step_of_a_search_waits_for_the_gpu_once():
    model = random_model(TRANSFORMER).eval()
    expected = beam_search(Ensemble([model]), [SOURCES], 2, 1.0, [], limits=[2, 5])
    with fake_gpu() as gpu:
        ensemble = Ensemble([model.to(GPU)])
        gpu.waits.clear()
        found = beam_search(ensemble, [SOURCES], 2, 1.0, [], limits=[2, 5])
    assert [max(len(each.tokens) for each in listed) for listed in found] == [2, 5]
    assert gpu.waits == ["to"] * 6
    assert found == expected
