import dataclasses
import json
import shutil

import pytest
import safetensors.torch
import torch

import raynmt
from raynmt.model_io.model_folder import DecodingDefaults, ModelFolder
from raynmt.models.ragged import Ragged
from raynmt.storage import records
from raynmt.storage.location import Location
from raynmt.vocab import vocabulary
from raynmt.vocab.tokenizer import SpecialIds, Vocabulary
from tests.support import reference_model
from tests.support.model_shapes import PUBLISHED, TRANSFORMER, random_model

WORDS = [*vocabulary.SPECIAL_PIECES, *(f" w{n}" for n in range(33))]


def write(path, spec, tokenizer):
    vocabularies = vocabulary.Vocabularies(tokenizer, tokenizer)
    ModelFolder(Location.of(path), spec, vocabularies, DecodingDefaults(beam=2), {"step": 3}).write(random_model(spec))
    return path


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "model", TRANSFORMER, vocabulary.WordVocabulary(json.dumps(WORDS).encode()))


def test_a_model_is_written_with_its_whole_spec_and_version_1_still_opens(folder):
    sizes = {"source_vocab": 37, "target_vocab": 37, "encoder_layers": 2, "decoder_layers": 2, "width": 8, "inner": 12}
    choices = {"arch": "transformer", "heads": 2, "tie": "all", "norm": "pre", "activation": "relu", "dropout": 0.0}
    usage = {"source_lang": None, "target_lang": None, "tag": None, "max_length": 200, "beam": 2, "length_penalty": 1.0}
    written, opened = json.loads((folder / "model.json").read_text()), ModelFolder.open(folder)
    assert (written["format_version"], written["spec"]) == (3, records.to_json(TRANSFORMER))
    version_1 = {
        "format_version": 1,
        "spec": sizes | choices | {"reverse_source": False, "init_range": None},
        "vocabularies": ["vocabulary.json", "vocabulary.json"],
        "usage": usage,
        "trained": {"step": 3},
    }
    (folder / "model.json").write_text(json.dumps(version_1))
    reopened = ModelFolder.open(folder)
    assert (reopened.spec, reopened.defaults, reopened.trained) == (TRANSFORMER, opened.defaults, {"step": 3})
    reopened.verify()


class Numbers(Vocabulary):
    """Another kind of tokenizer, with special ids of its own. A word is its id."""

    suffix = ".numbers"

    def __init__(self, stored):
        pad, eos = json.loads(stored)
        super().__init__(stored, [str(n) for n in range(37)], SpecialIds(pad=pad, eos=eos, unk=3), tags={})

    def _encode(self, sentences):
        return Ragged.of([[int(word) for word in sentence.split()] for sentence in sentences])

    def decode(self, ids):
        return " ".join(map(str, ids))


@pytest.mark.parametrize("family", PUBLISHED)
def test_another_family_with_its_own_tokenizer_is_stored_translates_and_scores(family, tmp_path, monkeypatch):
    monkeypatch.setitem(vocabulary.KINDS, Numbers.suffix, Numbers)
    spec = PUBLISHED[family]
    write(tmp_path, spec, Numbers(json.dumps([spec.tokens.pad, spec.tokens.eos]).encode()))
    assert json.loads((tmp_path / "model.json").read_text())["format_version"] == 3
    assert ModelFolder.open(tmp_path).spec == spec

    translator = raynmt.load(tmp_path, precision="float64")
    ((best,),) = translator.search(["11 12"], raw=True)
    ids = [int(word) for word in best.text.split()]
    weights = dict(random_model(spec).named_parameters())
    log_probabilities = reference_model.logits(spec, weights, [11, 12], ids).log_softmax(1)
    expected = log_probabilities[range(len(ids) + 1), [*ids, spec.tokens.eos]].sum().item()
    assert [best.log_probability, *translator.score(["11 12"], [best.text])] == pytest.approx([expected] * 2)


MISSING = object()


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("spec", MISSING, "missing required field `spec`"),
        ("spec.width", MISSING, "missing required field `width`"),
        ("spec.activation", MISSING, "lacks spec.activation"),
        ("usage.tag", MISSING, "lacks usage.tag"),
        ("spec.nrom", "post", "no key spec.nrom"),
        ("spec.width", "8", "spec.width"),
        ("spec.arch", "gru", "spec.arch"),
        ("spec.heads", 0, "heads"),
        ("spec.tokens", {"pad": 1, "eos": 99, "decoder_start": 0, "source_suffix": [2]}, "outside the vocabulary"),
        ("spec.tokens", {"pad": 1, "eos": 5, "decoder_start": 0, "source_suffix": [2]}, "a sentence ends with 2"),
        ("usage.beam", 0, "beam must be at least 1"),
        ("trained", [], "trained"),
        ("format_version", 4, "Upgrade raynmt"),
        ("vocabularies", ["vocabulary.json"], "length 2"),
        ("vocabularies", ["../outside.json"] * 2, "not a vocabulary file inside it"),
        ("vocabularies", ["{outside}"] * 2, "not a vocabulary file inside it"),
        ("vocabularies", ["model.safetensors"] * 2, "not a vocabulary file inside it"),
        ("vocabularies", ["model.json"] * 2, "missing or damaged"),
        ("spec.inner", 10, r"decoder.0.down.weight has the shape \[8, 12\], not \[8, 10\]"),
        ("spec.norm", "post", "has no decoder_norm.bias"),
        ("spec.encoder_layers", 3, "lacks encoder.2"),
        ("spec.encoder_layers", 10**9, "smaller model"),
        ("spec.width", 10**18, "smaller model"),
    ],
)
def test_a_damaged_description_is_refused(folder, key, value, message):
    outside = shutil.copy(folder / "vocabulary.json", folder.parent / "outside.json")
    description = json.loads((folder / "model.json").read_text())
    section, _, name = key.rpartition(".")
    record = description[section] if section else description
    if value is MISSING:
        del record[name]
    else:
        record[name] = value
    (folder / "model.json").write_text(json.dumps(description).replace("{outside}", str(outside)))
    with pytest.raises(raynmt.InputError, match=message):
        raynmt.load(folder)


def with_integers(stored):
    return safetensors.torch.save({name: x.to(torch.int8) for name, x in safetensors.torch.load(stored).items()})


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("model.safetensors", None, "missing or damaged"),
        ("model.safetensors", lambda stored: b"", "missing or damaged"),
        ("model.safetensors", lambda stored: stored[:-1], "missing or damaged"),
        ("model.safetensors", with_integers, "floating-point"),
        ("model.json", lambda stored: stored[:40], "damaged"),
        ("vocabulary.json", None, "missing or damaged"),
        ("vocabulary.json", lambda stored: b"[1, 2]", "missing or damaged"),
        ("vocabulary.json", lambda stored: json.dumps(WORDS[:-1]).encode(), "has 36 entries, and the model 37"),
    ],
)
def test_a_damaged_file_is_found_without_loading_the_model(folder, file, damage, message):
    if damage:
        (folder / file).write_bytes(damage((folder / file).read_bytes()))
    else:
        (folder / file).unlink()
    with pytest.raises(raynmt.InputError, match=message):
        ModelFolder.open(folder).verify()


@pytest.mark.parametrize("kept", [0, 0.5, 0.999])
def test_a_truncated_sentencepiece_model_is_refused(corpus, tmp_path, kept):
    subwords = corpus.vocabularies.source
    write(tmp_path, dataclasses.replace(TRANSFORMER, source_vocab=len(subwords), target_vocab=len(subwords)), subwords)
    (tmp_path / "vocabulary.model").write_bytes(subwords.stored[: int(kept * len(subwords.stored))])
    with pytest.raises(raynmt.InputError, match=r"vocabulary\.model"):
        ModelFolder.open(tmp_path)
