"""The lexical scorer's vectorised models, against plain reference implementations."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest

from raynmt.data.quality.scorers.lexical import lexicon
from raynmt.data.quality.scorers.lexical.bigrams import BigramModel
from raynmt.data.quality.scorers.lexical.coverage import CoverageModel
from raynmt.data.quality.scorers.lexical.key_index import KeyIndex
from raynmt.data.quality.scorers.lexical.pairs import WordPairs
from raynmt.data.quality.scorers.lexical.sample import TrainingSample
from raynmt.data.quality.scorers.lexical.words import split_words
from tests.data.quality.corpora import sentences


@pytest.mark.parametrize(
    "sentence, words",
    [
        ("L'HOMME  marchait\u00a0!", ["l", "'", "homme", "march", "!"]),
        ("我有１２个apple。", ["我", "有", "12", "个", "apple", "。"]),
        ("हिंदी किताबें", ["हिंदी", "किताब"]),
        ("می\u200cخواهم", ["می\u200cخو"]),
        ("", []),
    ],
)
def test_words(sentence, words):
    apart = split_words(words).stems
    assert set(apart.lengths) <= {1}
    assert split_words(["x", sentence, "y"]).stems.tolist()[1] == apart.values.tolist()


def test_a_word_of_three_letters_starts_at_each_thai_letter():
    expected = [stems[0] for stems in split_words(["กินข้", "นข้า", "ข้าว", "าว", "ว"]).stems.tolist()]
    assert split_words(["กินข้าว"]).stems.tolist() == [expected]
    assert len(set(expected)) == 5


@pytest.mark.parametrize("size", [0, 1, 5000])
def test_key_index(size):
    keys = np.random.default_rng(0).permutation(20_000) * 977
    indices = {key: index for index, key in enumerate(keys[:size].tolist())}
    assert KeyIndex.of(keys[:size]).find(keys).tolist() == [indices.get(key, size) for key in keys.tolist()]


def test_a_long_pair_is_cut_in_proportion():
    pairs = WordPairs.of(["a " * 1000, "a", "a b"], ["b " * 2000, "b " * 9000, "c"])
    assert [side.words.lengths.tolist() for side in pairs.sides] == [[36, 1, 2], [71, 200, 1]]


@pytest.fixture(scope="module")
def sample():
    return TrainingSample.of((sentences("latin")[:80], sentences("chinese")[:80]))


def test_the_lexicon_is_plain_em_scored_outside_each_fold(sample, monkeypatch):
    for name, value in {"_MIN_COUNT": 0, "_MIN_LIFT": 0, "_CHUNK_LINKS": 3000}.items():
        monkeypatch.setattr(lexicon, name, value)
    pairs = sample.pairs
    rows = list(zip(pairs.source.words.tolist(), pairs.target.words.tolist(), pairs.folds.tolist(), strict=True))
    smoothing, null = lexicon._SMOOTHING, lexicon._NULL_PROBABILITY

    def links(source, target):
        places = [((np.arange(len(side)) + 0.5) * (12 / len(side))).astype("f4") for side in (source, target)]
        distances = np.abs(places[0][:, None] - places[1]).astype(int)
        return np.ix_(source, target), distances

    def lifts_of(counts):
        return (counts + cognates) * counts.sum() / np.outer(counts.sum(1) + smoothing, counts.sum(0) + smoothing)

    size = len(sample.vocabulary) + 1
    cognates = np.zeros((size, size))
    cognates[rows[0][0][-1], rows[0][1][-1]] = lexicon._COGNATE_COUNT  # The full stop is on both sides.
    lifts, by_distance, chance = np.ones((size, size)), np.ones(12), null / (1 - null)
    for _ in range(lexicon._EM_ROUNDS):
        counts, believed, possible = np.zeros((10, size, size)), np.zeros(12), np.ones(12)
        for source, target, fold in rows:
            cells, distances = links(source, target)
            own = lifts[cells] * by_distance[distances]
            own /= np.sqrt(np.outer(own.sum(1) + chance * len(target), own.sum(0) + chance * len(source)))
            np.add.at(counts[fold], cells, own)
            np.add.at(believed, distances, own)
            np.add.at(possible, distances, 1)
        lifts, by_distance = lifts_of(counts.sum(0)), believed / believed.sum() / (possible / possible.sum())

    source, target, fold = rows[0]
    outside, (cells, distances) = counts.sum(0) - counts[fold], links(source, target)
    known = np.outer(*(seen / (seen + smoothing) for seen in (outside.sum(1)[source], outside.sum(0)[target])))
    ratios = null + (1 - null) * (lifts_of(outside)[cells] * by_distance[distances] + 1 - known)
    found = lexicon.Lexicon.learn(pairs, size).pmi(pairs)
    assert found[0][: len(source)] == pytest.approx(np.log(ratios.mean(1)), abs=2e-3)
    assert found[1][: len(target)] == pytest.approx(np.log(ratios.mean(0)), abs=2e-3)


def test_bigrams_are_witten_bell_outside_each_fold(sample):
    words, folds = sample.pairs.source.words, sample.pairs.folds
    rows = [list(itertools.pairwise(["edge", *row, "edge"])) for row in words.tolist()]
    bigrams = Counter(bigram for row, fold in zip(rows, folds, strict=True) if fold != folds[0] for bigram in row)
    seen, expected = Counter(first for first, _ in bigrams.elements()), 0
    for first, second in rows[0]:
        if seen[second]:
            followers, unigram = 1 + sum(one == first for one, _ in bigrams), seen[second] / seen.total()
            probability = (bigrams[first, second] + followers * unigram) / (seen[first] + followers)
            expected += math.log(probability / unigram) * seen[second] / (seen[second] + 1)
    model = BigramModel.learn(words, folds, len(sample.vocabulary) + 1)
    assert model.pmi(words, folds)[0] == pytest.approx(expected, abs=1e-4)


def test_a_missing_translation_counts_as_far_as_the_word_has_one_in_other_folds():
    pairs = TrainingSample.of((sentences("latin")[:300], sentences("greek")[:300])).pairs
    generator, size = np.random.default_rng(0), max(side.words.values.max() for side in pairs.sides) + 1
    pmi = [np.where(generator.random(len(side.words.values)) < 0.9, 1.5, -2.0) for side in pairs.sides]
    pmi[0][:2] = -2.0, 1.5
    found = CoverageModel.learn(pairs, pmi, size).log_ratios(pairs, pmi)[0]

    def count(side, word, is_counted=True):
        words = pairs.sides[side].words
        return ((words.values == word) & (pairs.folds[words.rows()] != pairs.folds[0]) & is_counted).sum()

    source, target = (side.words.tolist()[0] for side in pairs.sides)
    known = np.mean([count(1, word) / (count(1, word) + 1) for word in target])
    missed, matched = (known * min(0.9, count(0, word, pmi[0] > 0) / (count(0, word) + 2)) for word in source[:2])
    assert missed > 0.1 and matched > 0.1
    assert found[:2] == pytest.approx([math.log(1 - missed), math.log(1 - matched + matched * math.exp(1.5))], abs=1e-4)
