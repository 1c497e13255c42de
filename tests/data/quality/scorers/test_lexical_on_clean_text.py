"""Clean text is kept even if the scorer knows little about it, since being unusual does not make a pair bad."""

import random
from pathlib import Path

import numpy as np
import pytest

from raynmt.data.quality.records import NOT_PARALLEL, TOO_FEW_KNOWN_WORDS
from raynmt.storage.text import read_aligned
from tests.data.quality.corpora import SCRIPTS, assessed, misalign, sentences, table_of, text_of
from tests.support.runs import DATA, needs_corpora, prepare, write_pairs

SOURCES, TARGETS = sentences("latin"), sentences("cyrillic")
KOREAN = Path(__file__).parent / "cases" / "korean-labels.tsv"


def terms(letters, count=700):
    """Terms of one or two words, of which none occurs twice."""
    generator = random.Random(letters)

    def word():
        return "".join(generator.choices(letters, k=generator.randint(5, 12)))

    return [" ".join(word() for _ in range(generator.randint(1, 2))) for _ in range(count)]


TERMS = terms("abcdefghiklmnop"), terms("бгджзилпфцчшэюя")


def columns(file):
    return zip(*(line.split("\t") for line in file.read_text(encoding="utf-8").splitlines()), strict=True)


def test_korean_labels_are_not_taken_for_shuffled_sentences(tmp_path):
    english, korean = columns(KOREAN)
    assessment, _, causes = assessed(tmp_path, text_of(table_of(english[1:], korean[1:]), languages=("en", "ko")))
    assert assessment.corpora[0].note is None and (causes != "").mean() <= 0.01


def test_a_list_of_terms_is_kept_and_is_not_called_unaligned(tmp_path):
    assessment, _, causes = assessed(tmp_path, text_of(table_of(*TERMS)))
    assert assessment.corpora[0].note == TOO_FEW_KNOWN_WORDS and set(causes) == {""}


@pytest.mark.parametrize("is_scattered", [False, True])
def test_terms_stay_even_where_most_sentences_are_misaligned(tmp_path, is_scattered):
    bad = np.random.default_rng(0).permutation(len(SOURCES))[:720]
    table = table_of([*SOURCES, *TERMS[0]], [*misalign(TARGETS, bad), *TERMS[1]])
    order = np.random.default_rng(0).permutation(len(table)) if is_scattered else np.arange(len(table))
    _, _, causes = assessed(tmp_path, text_of(table.take(order)))
    is_left_out = causes[np.argsort(order)] != ""
    assert is_left_out[bad].mean() > 0.8 and is_left_out[len(SOURCES) :].mean() <= 0.02


def test_one_word_that_is_translated_freely_does_not_make_a_pair_bad(tmp_path):
    words, other_words = SCRIPTS["latin"][0][:40], SCRIPTS["cyrillic"][0][40:80]
    sources, targets = list(SOURCES), misalign(TARGETS, np.arange(0, len(SOURCES), 3))
    sources[1::30], targets[1::30] = words, other_words
    _, scores, causes = assessed(tmp_path, text_of(table_of(sources, targets)))
    assert set(causes[1::30]) == {""} and np.median(scores[1::30]) < np.median(scores[2::30])


def test_copied_markup_is_not_another_language(tmp_path):
    markup = "<a {}>".format(" ".join(f'{word}="x"' for word in SCRIPTS["latin"][0][:6]))
    identifier = "_".join(SCRIPTS["latin"][0][:6])
    sources = [*SOURCES, markup + " ".join(SOURCES[0].split()[:3]), identifier, SOURCES[1].upper()]
    targets = [*TARGETS, markup + " ".join(TARGETS[0].split()[:3]), identifier, SOURCES[1]]
    _, _, causes = assessed(tmp_path, text_of(table_of(sources, targets)))
    assert causes[-3:].tolist() == ["", "", "wrong_language"]


def test_two_varieties_of_one_language_keep_their_identical_pairs(tmp_path):
    respelt = SCRIPTS["latin"][0][20]
    pairs = [(source, source.replace(respelt, "u" + respelt)) for source in SOURCES]
    files = write_pairs(tmp_path, pairs, endings=("en-US", "en-GB"))
    keys = {"data.train": files, "data.valid": None, "data.test": None, "vocab.type": "word"}
    manifest = prepare(tmp_path / "out", keys | {"data.source_lang": "en-US", "data.target_lang": "en-GB"}).manifest
    assert manifest.quality.corpora[0].note is None and set(manifest.corpora[0].verdicts) == {"kept", "held_out"}


def test_a_correct_list_whose_neighbours_differ_in_one_rare_word_is_not_called_unaligned(tmp_path):
    sources, targets = (
        [f"{heads[row // 20]} {term}" for row, term in enumerate(side)]
        for heads, side in zip((SOURCES, TARGETS), TERMS, strict=True)
    )
    assessment, _, causes = assessed(tmp_path, text_of(table_of(sources, targets)))
    assert assessment.corpora[0].note != NOT_PARALLEL and set(causes) == {""}


@needs_corpora
def test_a_real_list_of_terms_is_kept(tmp_path):
    assessment, _, causes = assessed(tmp_path, text_of(table_of(*columns(DATA / "terms/en-de.tsv"))))
    assert assessment.corpora[0].note == TOO_FEW_KNOWN_WORDS and set(causes) == {""}


@needs_corpora
@pytest.mark.parametrize("offset", [0, 1, 400])
def test_news_is_called_unaligned_exactly_if_its_lines_are_shifted(tmp_path, offset):
    sides = read_aligned([DATA / f"wmt/newstest2013.en-de.{language}" for language in ("en", "de")])
    assessment, _, _ = assessed(tmp_path, text_of(table_of(sides[0][:800], sides[1][offset : 800 + offset])))
    assert assessment.corpora[0].note == (NOT_PARALLEL if offset else None)
