"""The vectorised parts, against plain references."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest

from raynmt.data.quality.lexical import lexicon
from raynmt.data.quality.lexical.contrast import fit_contrast
from raynmt.data.quality.lexical.counterparts import Counterparts
from raynmt.data.quality.lexical.fluency import Bigrams
from raynmt.data.quality.lexical.key_index import KeyIndex
from raynmt.data.quality.lexical.pairs import WordPairs
from raynmt.data.quality.lexical.sample import Sample
from raynmt.data.quality.lexical.words import split_words
from raynmt.data.quality.neighbours import _predict, find_neighbourhood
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
    return Sample.of((sentences("latin")[:80], sentences("chinese")[:80]))


def test_the_lexicon_is_plain_em_scored_outside_each_fold(sample, monkeypatch):
    for name, value in {"_LEAST_COUNT": 0, "_LEAST_LIFT": 0, "_CHUNK_LINKS": 3000}.items():
        monkeypatch.setattr(lexicon, name, value)
    pairs = sample.pairs
    rows = list(zip(pairs.source.words.tolist(), pairs.target.words.tolist(), pairs.folds.tolist(), strict=True))
    smoothing, unexplained = lexicon._SMOOTHING, lexicon._UNEXPLAINED

    def links(source, target):
        places = [((np.arange(len(side)) + 0.5) * (12 / len(side))).astype("f4") for side in (source, target)]
        distances = np.abs(places[0][:, None] - places[1]).astype(int)
        return np.ix_(source, target), distances

    def lifts_of(counts):
        return (counts + cognates) * counts.sum() / np.outer(counts.sum(1) + smoothing, counts.sum(0) + smoothing)

    size = len(sample.vocabulary) + 1
    cognates = np.zeros((size, size))
    cognates[rows[0][0][-1], rows[0][1][-1]] = lexicon._COGNATE_COUNT  # The full stop is on both sides.
    lifts, by_distance, chance = np.ones((size, size)), np.ones(12), unexplained / (1 - unexplained)
    for _ in range(lexicon._ROUNDS):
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
    ratios = unexplained + (1 - unexplained) * (lifts_of(outside)[cells] * by_distance[distances] + 1 - known)
    found = lexicon.Lexicon.learn(pairs, size).evidence(pairs)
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
    model = Bigrams.learn(words, folds, len(sample.vocabulary) + 1)
    assert model.evidence(words, folds)[0] == pytest.approx(expected, abs=1e-4)


def test_a_missing_counterpart_counts_as_far_as_the_word_has_one_in_other_folds():
    pairs = Sample.of((sentences("latin")[:300], sentences("greek")[:300])).pairs
    generator, size = np.random.default_rng(0), max(side.words.values.max() for side in pairs.sides) + 1
    evidence = [np.where(generator.random(len(side.words.values)) < 0.9, 1.5, -2.0) for side in pairs.sides]
    evidence[0][:2] = -2.0, 1.5
    found = Counterparts.learn(pairs, evidence, size).log_ratios(pairs, evidence)[0]

    def count(side, word, is_counted=True):
        words = pairs.sides[side].words
        return ((words.values == word) & (pairs.folds[words.rows()] != pairs.folds[0]) & is_counted).sum()

    source, target = (side.words.tolist()[0] for side in pairs.sides)
    known = np.mean([count(1, word) / (count(1, word) + 1) for word in target])
    missed, matched = (known * min(0.9, count(0, word, evidence[0] > 0) / (count(0, word) + 2)) for word in source[:2])
    assert missed > 0.1 and matched > 0.1
    assert found[:2] == pytest.approx([math.log(1 - missed), math.log(1 - matched + matched * math.exp(1.5))], abs=1e-4)


def test_a_contrast_recovers_the_share_and_the_ratio_of_two_normal_groups():
    generator = np.random.default_rng(0)
    real = generator.normal(size=(8000, 1)) + 3 * (generator.random((8000, 1)) > 0.3)
    contrast = fit_contrast(real, generator.normal(size=(8000, 1)))
    assert contrast.share == pytest.approx(0.3, abs=0.03)
    assert contrast.log_ratios(np.array([[1.5], [2.5]])) == pytest.approx([0, 3], abs=0.4)


def test_the_forward_and_backward_passes_sum_over_every_path():
    likelihoods, entry, exit = np.array([0.5, 9, 4, 0.1, 2, 7]), 0.05, 0.2
    moves, weights = np.array([[1 - entry, entry], [exit, 1 - exit]]), np.zeros((2, len(likelihoods)))
    for path in map(np.array, itertools.product((0, 1), repeat=len(likelihoods))):
        weight = (exit, entry)[path[0]] * moves[path[:-1], path[1:]].prod() * (likelihoods**path).prod()
        weights[path, np.arange(len(path))] += weight
    before, after = _predict(likelihoods, entry, exit), _predict(likelihoods[::-1], entry, exit)[::-1]
    assert before * likelihoods * after * exit / entry == pytest.approx(weights[1] / weights[0])


def test_scattered_bad_pairs_make_no_blocks():
    generator = np.random.default_rng(0)
    found = find_neighbourhood(np.where(generator.random(20_000) < 0.6, -4.0, 4.0) + generator.normal(size=20_000), 0.6)
    assert (found.in_block > 0.5).mean() < 0.005 and found.scattered_share == pytest.approx(0.6, abs=0.02)
