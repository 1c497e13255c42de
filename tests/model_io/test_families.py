"""Each family against transformers: as it is imported, and after it has been changed and exported."""

import json
import pickle
import random
import shutil

import pytest
import safetensors.torch
import torch

import raynmt
from raynmt.model_io.families.registry import family_of
from raynmt.model_io.model_folder import ModelFolder
from raynmt.storage.text import normalize
from raynmt.vocab.language_codes import LanguagePair
from tests.model_io import agreement
from tests.model_io.families import VARIANTS
from tests.model_io.peers import CTranslate2, Transformers, load_tokenizer

EN_FR = {"source_lang": "en", "target_lang": "fr"}


def original(name, folder):
    return Transformers(folder, VARIANTS[name].prompt, VARIANTS[name].codes)


@pytest.mark.parametrize("name", VARIANTS)
def test_an_import_has_transformers_ids_scores_and_translations(name, saved, imported):
    peer = original(name, saved(name))
    # transformers 5 takes 2 for every T5's unknown id, which in MADLAD ends the sentence.
    known = {"sources": agreement.SOURCES[:7], "targets": agreement.TARGETS[:7]} if name == "madlad" else {}
    agreement.assert_same_ids(imported(name), peer, **known)
    agreement.assert_same_scores(imported(name), peer, **known)
    agreement.assert_same_translations(imported(name), peer)


@pytest.mark.parametrize("name", ["marian", "m2m100", "nllb", "t5"])
def test_random_untidy_text_has_transformers_ids(name, saved, imported):
    rng, parts = random.Random(0), [*"at.è猫ﬁ…´", *"\u200b\u200d\u0301\u00a0\u3000\u0600\u2581\x01", "cat", *" " * 8]
    lines = [normalize("".join(rng.choices(parts, k=rng.randint(0, 8)))) for _ in range(400)]
    agreement.assert_same_ids(imported(name), original(name, saved(name)), lines, lines)


def test_madlad_reads_a_missing_character_as_unknown(imported):
    vocabulary = ModelFolder.open(imported("madlad")).vocabularies.source
    assert vocabulary.pieces[vocabulary.encode(["猫"]).values[-1]] == "<unk>"


@torch.no_grad()
def trained_copy(model, out):
    """Every weight moves, as in fine-tuning."""
    shutil.copytree(model, out)
    folder = ModelFolder.open(out)
    changed, generator = folder.load(torch.device("cpu"), torch.float32), torch.Generator().manual_seed(2)
    for parameter in changed.parameters():
        parameter += 0.1 * torch.randn(parameter.shape, generator=generator)
    for matrix, row in changed.zero_rows():
        matrix[row] = 0
    folder.write(changed)
    return out


@pytest.mark.parametrize("name", VARIANTS)
def test_an_export_is_its_own_family_again(name, saved, imported, tmp_path):
    model = trained_copy(imported(name), tmp_path / "model")
    raynmt.export(model, format="transformers", out=tmp_path / "hf")
    peer, before = Transformers(tmp_path / "hf", VARIANTS[name].prompt), original(name, saved(name))
    assert (type(peer.model), type(peer.tokenizer)) == (type(before.model), type(before.tokenizer))
    assert not any(peer.report.values())
    assert peer.source_ids(agreement.SOURCES) == before.source_ids(agreement.SOURCES)
    assert peer.target_ids(agreement.TARGETS) == before.target_ids(agreement.TARGETS)
    agreement.assert_same_scores(model, peer, agreement.SOURCES[:2], agreement.TARGETS[:2])
    prefix = list(ModelFolder.open(model).spec.tokens.decoder_prefix)
    assert peer.greedy(["The cat."], max_new_tokens=3)[0][: len(prefix)] == prefix

    raynmt.export(model, format="ctranslate2", out=tmp_path / "ct2")
    agreement.assert_same_in_ctranslate2(model, CTranslate2(tmp_path / "ct2", VARIANTS[name].prompt))

    again = raynmt.import_model(tmp_path / "hf", out=tmp_path / "again", **EN_FR)
    assert again["license"] == "cc-by-4.0"
    assert ModelFolder.open(tmp_path / "again").spec == ModelFolder.open(model).spec


def test_marians_padding_is_cut_off_for_ctranslate2_unless_it_was_trained(saved, imported, tmp_path):
    raynmt.export(imported("marian"), format="ctranslate2", quantization="int8", out=tmp_path / "cut")
    assert "<pad>" not in json.loads((tmp_path / "cut/shared_vocabulary.json").read_text())
    assert ModelFolder.open(imported("marian")).spec.zero_pad_embedding

    shutil.copytree(saved("marian"), tuned := tmp_path / "tuned")
    weights = safetensors.torch.load_file(saved("marian") / "model.safetensors")
    weights["model.shared.weight"] = weights["model.shared.weight"] + 0.1
    safetensors.torch.save_file(weights, tuned / "model.safetensors", {"format": "pt"})
    raynmt.import_model(tuned, out=tmp_path / "model")
    agreement.assert_same_scores(tmp_path / "model", Transformers(tuned))
    raynmt.export(tmp_path / "model", format="ctranslate2", out=tmp_path / "ct2")
    agreement.assert_same_in_ctranslate2(tmp_path / "model", CTranslate2(tmp_path / "ct2"))


@pytest.mark.parametrize("name", ["nllb", "t5", "madlad"])
@pytest.mark.parametrize("removed", ["tokenizer.json", "*.model"])
def test_either_tokenizer_file_is_enough(name, removed, saved, imported, tmp_path):
    shutil.copytree(saved(name), tmp_path / "hf", ignore=shutil.ignore_patterns(removed))
    raynmt.import_model(tmp_path / "hf", out=tmp_path / "model", **EN_FR)
    ours, whole = ModelFolder.open(tmp_path / "model"), ModelFolder.open(imported(name))
    assert ours.spec == whole.spec
    ids = [folder.vocabularies.source.encode(agreement.SOURCES).tolist() for folder in (ours, whole)]
    assert ids[0] == ids[1]


@pytest.mark.parametrize("name", ["marian", "nllb", "t5"])
def test_words_added_in_transformers_stay_tokens(name, saved, tmp_path):
    peer = original(name, saved(name))
    peer.tokenizer.add_tokens(["ŋ", "dog"])
    peer.model.resize_token_embeddings(len(peer.tokenizer) + 1, mean_resizing=False)
    for part in (peer.model, peer.tokenizer):
        part.save_pretrained(tmp_path / "hf")
    raynmt.import_model(tmp_path / "hf", out=tmp_path / "model", **EN_FR)
    agreement.assert_same_ids(tmp_path / "model", peer)
    raynmt.export(tmp_path / "model", format="transformers", out=tmp_path / "out")
    assert load_tokenizer(tmp_path / "out")(agreement.SOURCES) == peer.tokenizer(agreement.SOURCES)


@pytest.mark.parametrize("name", VARIANTS)
def test_text_is_never_read_as_a_special_token(name, imported):
    vocabulary = pickle.loads(pickle.dumps(ModelFolder.open(imported(name)).vocabularies.source))
    ids = vocabulary.encode([">>fra<< a </s> <pad> <s> fra_Latn __fr__ <2fr> <extra_id_0> <mask>", "</s>"]).values
    assert not set(ids.tolist()) & {*vocabulary.suppressed_ids, vocabulary.special_ids.eos}


@pytest.mark.parametrize(
    ("name", "language", "prompt", "codes"),
    [
        ("nllb", "de", "", ("eng_Latn", "deu_Latn")),
        ("nllb", "Arabic", "", ("eng_Latn", "arb_Arab")),
        ("m2m100", "deu_Latn", "", ("en", "de")),
        ("marian-codes", "es", ">>spa<< ", None),
        ("madlad", "fr-CA", "<2fr_CA> ", None),
        ("t5", "es", "translate English to Spanish: ", None),
    ],
)
def test_the_tokens_for_another_language(name, language, prompt, codes, saved, imported):
    folder, tokenizer = ModelFolder.open(imported(name)), load_tokenizer(saved(name), codes)
    tokens = family_of(folder.origin).special_tokens(folder.vocabularies, LanguagePair("en", language))
    ids = folder.vocabularies.source.encode(["A cat"]).surround(tokens.source_prefix, tokens.source_suffix)
    assert ids.tolist() == [tokenizer(f"{prompt}A cat").input_ids]
    assert [*tokens.forced_prefix, tokens.eos] == tokenizer(text_target="").input_ids
