"""Measuring, growing and pruning a vocabulary, and the model that starts from the result."""

import dataclasses

import pytest
import sentencepiece
import torch

import raynmt
from raynmt.model_io.families.registry import family_of
from raynmt.model_io.inheritance import inherit_weights, inherited_spec
from raynmt.model_io.model_folder import ModelFolder
from raynmt.models.initialization import build
from raynmt.storage.location import Location
from raynmt.vocab import edits
from raynmt.vocab.fit import measure_fit
from raynmt.vocab.language_codes import LanguagePair
from tests.model_io import agreement
from tests.model_io.families import VARIANTS
from tests.model_io.peers import CTranslate2, Transformers

SOURCES = [*agreement.SHORT, "The ŋoat follows ŋɛ."]
TARGETS = ["Le chat.", "Un chien voit", "Le vieux renard!", "La ŋhÈvre suit ɔ."]
# A new language's code, and what a user of transformers then writes before the text.
NEW_LANGUAGES = {
    "marian-codes": ("pcd", ">>pcd<< "),
    "m2m100": ("pcd", ""),
    "nllb": ("pcd_Latn", ""),
    "madlad": ("pcd", "<2pcd> "),
}


def pieces(vocabulary, sentences):
    return [[vocabulary.pieces[token] for token in row] for row in vocabulary.encode(sentences).tolist()]


def grown(vocabularies):
    source, target = measure_fit(vocabularies.source, SOURCES), measure_fit(vocabularies.target, TARGETS)
    return edits.with_characters(vocabularies, source.missing, target.missing)


def edited(parent, code):
    """With a new language if `code` is not French, with the missing characters, and pruned."""
    vocabularies = parent.vocabularies if code == "fr" else edits.with_language(parent.vocabularies, code, "fr")
    vocabularies = grown(vocabularies)
    return edits.pruned(
        vocabularies, SOURCES, TARGETS, family_of(parent.origin).special_tokens(vocabularies, LanguagePair("en", code))
    )


def inherit(parent, vocabularies, code, *part):
    model = build(inherited_spec(parent, vocabularies, None, code), *part)
    inherit_weights(parent, vocabularies, model)
    return model


def test_the_fit_counts_words_lines_and_characters(imported, corpus):
    vocabulary, lines = ModelFolder.open(imported("t5")).vocabularies.source, ["The ｃat", "ŋɛ cat ŋ", "a", "a"]
    fit = measure_fit(vocabulary, lines)
    assert (fit.missing, fit.unknown_line_fraction) == ({"ŋ": 2, "ɛ": 1}, 0.25)
    assert fit.tokens_per_word == len(vocabulary.encode(lines).values) / 7
    assert fit.describe("the source").endswith("1 of 4 lines (25.0%) have an <unk>. It lacks ŋ (2), ɛ (1).")

    own = corpus.vocabularies
    assert measure_fit(own.source, lines).describe("the source").endswith("None of 4 lines has an <unk>.")
    assert edits.with_characters(own, ["ŋ"], []) is own


@pytest.mark.parametrize("name", VARIANTS)
def test_an_edited_vocabulary_splits_text_as_before_and_exports(name, imported, tmp_path):
    parent = ModelFolder.open(imported(name))
    code, prompt = NEW_LANGUAGES.get(name, ("fr", VARIANTS[name].prompt))
    old, larger, new = parent.vocabularies, grown(parent.vocabularies), edited(parent, code)
    assert new.digest == edited(parent, code).digest
    assert edits.descends_from(new, old)
    assert len(new.source) < len(old.source)
    for side, text in (("source", SOURCES), ("target", TARGETS)):
        before, between, after = (getattr(each, side) for each in (old, larger, new))
        assert pieces(after, text) == pieces(between, text)
        assert pieces(after, text[:3]) == pieces(before, text[:3])
        assert after.decode(after.encode(text).tolist()[3]) == text[3] != before.decode(before.encode(text).tolist()[3])
        unseen = agreement.SOURCES + agreement.TARGETS
        assert measure_fit(after, unseen).missing == measure_fit(between, unseen).missing

    model, out = inherit(parent, new, code), tmp_path / "model"
    defaults = dataclasses.replace(parent.defaults, target_lang=code)
    dataclasses.replace(parent, folder=Location.of(out), spec=model.spec, vocabularies=new, defaults=defaults).write(
        model
    )
    raynmt.export(out, format="transformers", out=tmp_path / "hf")
    peer = Transformers(tmp_path / "hf", prompt)
    agreement.assert_same_ids(out, peer, SOURCES + agreement.SOURCES[:3], TARGETS + agreement.TARGETS[:3])
    agreement.assert_same_scores(out, peer, SOURCES[2:], TARGETS[2:])
    raynmt.export(out, format="ctranslate2", out=tmp_path / "ct2")
    agreement.assert_same_in_ctranslate2(out, CTranslate2(tmp_path / "ct2", prompt))
    for file in (tmp_path / "ct2").glob("*.model"):
        assert sentencepiece.SentencePieceProcessor(str(file)).encode(SOURCES, out_type=str) == pieces(
            new.source, SOURCES
        )
    if name.startswith("marian"):
        assert (new.source.pieces[-1], new.target.pieces[-1], model.spec.tokens.pad) == (
            "<pad>",
            "<pad>",
            len(new.target) - 1,
        )
        assert all(not matrix[row].any() for matrix, row in model.zero_rows())


@pytest.mark.parametrize("name", ["marian-codes", "marian-separate", "nllb", "madlad"])
def test_rows_follow_their_pieces_on_every_layout(name, imported):
    parent = ModelFolder.open(imported(name))
    code = NEW_LANGUAGES.get(name, ("fr",))[0]
    new = edited(parent, code)
    whole = dict(inherit(parent, new, code).named_parameters())
    for parameter_name, before in parent.load(torch.device("cpu"), torch.float32).named_parameters():
        after, side = whole[parameter_name], "source" if parameter_name == "source_embedding" else "target"
        if not parameter_name.startswith(("source_embedding", "target_embedding", "output")):
            assert torch.equal(after, before)
            continue
        old_ids, vocabulary = getattr(parent.vocabularies, side).ids, getattr(new, side)
        for piece, row in zip(vocabulary.pieces, after, strict=True):
            original = vocabulary.record.related_codes.get(piece, piece)
            assert original not in old_ids or torch.equal(row, before[old_ids[original]])
        assert (before != after[vocabulary.ids["ŋ"]]).all()
        assert code == "fr" or len(vocabulary.record.related_codes) == 1

    size, cut = len(new.target), new.target.ids["ŋ"]
    for layers, rows in ((range(1), range(0)), (range(1, 4), range(cut)), (range(0), range(cut, size))):
        part = inherit(parent, new, code, layers, rows)
        for parameter_name, parameter in part.owned_parameters().items():
            first = part.row_offset(parameter_name)
            assert torch.equal(parameter, whole[parameter_name][first : first + len(parameter)])


def test_edits_that_make_no_sense_are_refused(imported, corpus):
    nllb, t5 = (ModelFolder.open(imported(name)) for name in ("nllb", "t5"))
    for vocabularies, code, related, message in (
        (nllb.vocabularies, "fra_Latn", "en", "already"),
        (nllb.vocabularies, "pcd_Latn", "fra_Ltn", "no related language fra_Ltn. The nearest are fra_Latn"),
        (nllb.vocabularies, "a b", "fr", "cannot be a language's code"),
        (t5.vocabularies, "pcd", "fr", "has no language codes"),
        (corpus.vocabularies, "pcd", "fr", "learnt by raynmt"),
    ):
        with pytest.raises(raynmt.InputError, match=message):
            edits.with_language(vocabularies, code, related)
    assert not edits.descends_from(nllb.vocabularies, t5.vocabularies)
    assert not edits.descends_from(corpus.vocabularies, t5.vocabularies)


@pytest.mark.parametrize("name", ["marian", "nllb", "t5"])
def test_what_normalization_would_respell_survives_and_exports(name, imported, tmp_path):
    parent = ModelFolder.open(imported(name))
    spelt, spaced = "Le chat，le\u200cchat\u200d 1½ m² … ำ", "«\xa0Le chat\u202f» voit un\xa0chien"
    artefacts = "Le\tchat\u2009ﬁt\ufffd"
    new, kept = edits.with_spelling(parent.vocabularies, SOURCES[:3], [spelt, spaced, artefacts])
    assert set(kept) == set("，\u200c½²…ำ\xa0\u202f")
    new = edits.with_characters(new, [], measure_fit(new.target, [spelt, spaced]).missing)
    assert [new.target.decode(ids) for ids in new.target.encode([spelt, spaced]).tolist()] == [spelt, spaced]
    others = [*TARGETS[:3], "Le ｃhat\tﬁt\u2009un"]
    assert pieces(new.target, others) == pieces(parent.vocabularies.target, others)
    assert edits.descends_from(new, parent.vocabularies)

    model, out = inherit(parent, new, "fr"), tmp_path / "model"
    dataclasses.replace(parent, folder=Location.of(out), spec=model.spec, vocabularies=new).write(model)
    raynmt.export(out, format="transformers", out=tmp_path / "hf")
    peer = Transformers(tmp_path / "hf", VARIANTS[name].prompt)
    agreement.assert_same_ids(out, peer, SOURCES[:3], [spelt])
    assert peer.decode(new.target.encode([spelt, spaced]).tolist()) == [spelt, spaced]
