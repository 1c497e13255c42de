import random

import numpy as np
import pytest
from rapidfuzz.distance import Levenshtein

from raynmt.translation.memory import index as index_module
from raynmt.translation.memory.examples import are_relevant
from raynmt.translation.memory.index import Index, words_of
from raynmt.translation.memory.match import Match, Unit, band_of
from raynmt.translation.memory.parts import best_match


def random_sentences(count, seed):
    rng, words = random.Random(seed), [first + second for first in "bcdfghjklmnpqrst" for second in "aeiou"]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    return [" ".join(rng.choices(words, weights, k=rng.randint(4, 14))) for _ in range(count)]


@pytest.mark.parametrize("postings", [100_000, 400])
def test_a_close_unit_is_found_as_by_comparing_with_every_unit(monkeypatch, postings):
    monkeypatch.setattr(index_module, "_MAX_POSTINGS", postings)
    sources = random_sentences(1500, 0)
    index = Index.build((source, "x") for source in sources)
    for source in (each for each in sources[:60] if each.count(" ") > 6):
        query = ["new", *source.split()[1:], "too"]
        best = max(Levenshtein.normalized_similarity(query, each.split()) for each in sources)
        assert index.nearest(" ".join(query)).similarity == int(100 * best + 1e-6)


def test_an_index_that_reuses_an_earlier_one_equals_one_that_is_built_anew():
    pairs = [(source, source.upper()) for source in random_sentences(200, 1)]
    changed = [("A new one with 12 %s.", "x"), *pairs[20:], (pairs[50][0], "corrected")]
    anew, reusing = Index.build(changed), Index.build(changed, Index.build(pairs))
    assert all(np.array_equal(array, reusing.arrays[name]) for name, array in anew.arrays.items())
    assert reusing.exact(pairs[50][0]) == [Unit(pairs[50][0], "corrected")]
    assert reusing.exact(pairs[0][0]) == []


def test_tags_and_case_are_no_words_and_placeholders_are_alike():
    assert words_of("Send <b>1,500</b> Files to {name}.") == words_of("send 1,500 files to %s.")
    assert words_of("打开文件") == list("打开文件")


def test_the_second_example_has_the_words_that_the_nearest_lacks():
    sources = ["take one tablet with water", "take one tablet with food", "grapefruit juice is unsafe", "with it"]
    index = Index.build((source, "x") for source in sources)
    units = index.covering("take one tablet with water or grapefruit juice", 2)
    assert [unit.source for unit in units] == [sources[0], sources[2]]
    assert index.covering("nothing shared", 2) == Index.build([]).covering("empty", 2) == []


def test_only_an_exact_match_has_100_and_sentences_count_by_their_length():
    index = Index.build([("Open the file.", "Ouvrez le fichier."), ("Save it now.", "Enregistrez-le.")])
    similarities = {
        "Open the file.": 100,
        "open the FILE.": 99,
        "Open the door.": 75,
        "- Open the file. Save it now.": 100,
        "Open the file. A b c d e f g h": 50,
    }
    assert {line: best_match(index, line, "en").similarity for line in similarities} == similarities
    assert best_match(index, "Zebras", "en") is best_match(index, "", "en") is None
    assert [band_of(Match(each, "", "")) for each in (100, 99, 85, 84, 49)] == [
        "100",
        "85-99",
        "85-99",
        "70-84",
        "0-49",
    ]


def test_only_units_that_share_pairs_of_words_are_relevant():
    text = "Take the tablet with a glass of water."
    assert are_relevant([Unit("Swallow it with a glass of milk.", "")], text)
    assert not are_relevant([Unit("Water is a right, and glass the tablet's foe.", "")], text)
    assert are_relevant([Unit("Tablet.", "")], "Tablet")
