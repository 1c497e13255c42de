import dataclasses

import pytest
import torch
import transformers

import raynmt
from raynmt.model_io.export import own_to_transformers
from raynmt.model_io.model_folder import ModelFolder
from raynmt.models.tensor_files import open_tensors, write_tensors
from raynmt.storage.location import Location
from tests.support import reference_model
from tests.support.exports import with_ctranslate2, with_transformers
from tests.support.model_shapes import NLLB, random_model
from tests.support.runs import train

ODD = ["Un café  à 5 €, s'il vous plaît !", "猫 sees\ta dog\u00a0."]


@pytest.fixture(scope="module")
def sentences(corpus):
    return corpus.text("valid")[0]


@pytest.mark.parametrize(("quantization", "least"), [("float32", 100), ("int8", 90)])
def test_ctranslate2_translates_as_we_do(command, transformer, sentences, tmp_path, quantization, least):
    options = ["--format", "ctranslate2", "--quantization", quantization, "--out", tmp_path]
    assert command("export", transformer, *options)[0] == 0
    pairs = zip(with_ctranslate2(tmp_path, sentences), raynmt.translate(transformer, sentences, beam=1), strict=True)
    assert sum(theirs == ours for theirs, ours in pairs) >= least


def test_only_ctranslate2_holds_the_papers_variant(tmp_path, sentences):
    keys = {"model.norm": "post", "model.activation": "swish", "model.tie": "target", "vocab.target_size": 450}
    train(run := tmp_path / "run", keys | {"train.max_steps": 60, "train.learning_rate": 0.02})
    raynmt.export(run, format="ctranslate2", out=tmp_path / "out")
    expected = raynmt.translate(run, sentences[:20], beam=1)
    assert with_ctranslate2(tmp_path / "out", sentences[:20], ("source", "target")) == expected
    with pytest.raises(raynmt.InputError, match=r"M2M100 needs model\.norm=pre"):
        raynmt.export(run, format="transformers", out=tmp_path / "other")


def test_both_hold_the_layers_of_t5gemma(tmp_path, sentences):
    keys = {"model.norm": "sandwich", "model.norm_kind": "rms", "model.positions": "rotary", "model.rotary_base": 100}
    keys |= {"model.gated_feed_forward": True, "model.activation": "swish", "train.guided_alignment": 1}
    train(run := tmp_path / "run", keys | {"train.max_steps": 60, "train.learning_rate": 0.02})
    expected = raynmt.translate(run, sentences[:20], beam=1)
    assert len(set(expected)) > 10
    for library, translate in {"ctranslate2": with_ctranslate2, "transformers": with_transformers}.items():
        raynmt.export(run, format=library, out=tmp_path / library)
        assert translate(tmp_path / library, sentences[:20]) == expected


def test_transformers_translates_as_we_do(transformer, corpus, sentences, tmp_path):
    raynmt.export(transformer, format="transformers", out=tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert tokenizer(ODD).input_ids == corpus.vocabularies.source.encode(ODD).append(2).tolist()
    assert with_transformers(tmp_path, sentences) == raynmt.translate(transformer, sentences, beam=1)
    assert transformers.GenerationConfig.from_pretrained(tmp_path).num_beams == 3


def test_a_unigram_vocabulary_and_its_tags_reach_transformers(tmp_path, sentences):
    run, _ = train(tmp_path / "run", {"vocab.type": "unigram", "data.tag": "fr", "train.max_steps": 1})
    raynmt.export(tmp_path / "run", format="transformers", out=tmp_path / "out")
    ids = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")(
        [f"<tag:fr>{s}" for s in sentences + ODD]
    ).input_ids
    assert ids == run.open_corpus().vocabularies.source.encode(sentences + ODD, "fr").append(2).tolist()


def test_an_lstm_and_a_full_folder_are_refused(command, lstm, transformer, tmp_path):
    code, _, errors = command("export", lstm, "--format", "ctranslate2", "--out", tmp_path / "out")
    assert (code, list(tmp_path.iterdir())) == (2, [])
    assert "it is an LSTM" in errors
    assert "is not empty" in command("export", transformer, "--format", "transformers", "--out", transformer)[2]


@torch.no_grad()
def test_the_m2m100_adapter_carries_every_weight_and_bias(tmp_path):
    weights, tokens = dict(random_model(NLLB).named_parameters()), NLLB.tokens
    source, target = [4, 5, 6], [7, 8]
    write_tensors(tmp_path / "ours", weights, torch.float64)
    with open_tensors(tmp_path / "ours") as stored:
        write_tensors(tmp_path / "model.safetensors", own_to_transformers.weights_to_hf(NLLB, stored), torch.float32)
    own_to_transformers.config_to_hf(NLLB).save_pretrained(tmp_path)
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path)(
        input_ids=torch.tensor([[*tokens.source_prefix, *source, *tokens.source_suffix]]),
        decoder_input_ids=torch.tensor([[*tokens.decoder_prefix, *target]]),
    )
    ours = reference_model.logits(NLLB, weights, source, target)
    torch.testing.assert_close(theirs.logits[0, len(tokens.forced_prefix) :], ours.float())


@pytest.mark.parametrize("library", ["transformers", "ctranslate2"])
def test_a_shape_that_an_export_cannot_write_is_refused(transformer, tmp_path, library):
    folder = ModelFolder.open(transformer)
    spec = dataclasses.replace(folder.spec, scale_output=True)
    dataclasses.replace(folder, folder=Location.of(tmp_path / "model"), spec=spec).write(random_model(spec))
    with pytest.raises(raynmt.InputError, match="scale_output"):
        raynmt.export(tmp_path / "model", format=library, out=tmp_path / "out")
    assert not list(tmp_path.glob("out/*"))
