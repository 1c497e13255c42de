"""A word translation table, learnt from the corpus by EM.

It is IBM Model 2 (Brown et al. 1993) with one table for both directions. A *link* is a source word and a target word
of one pair. Its *lift* is how much more often the two are aligned than by chance,

    lift(s, t) = count(s, t) * total / ((count(s) + SMOOTHING) * (count(t) + SMOOTHING)),

times a learnt factor for their distance from the diagonal. So the mean lift of a word's links is
p(word | other side) / p(word), and its logarithm is the word's pointwise mutual information (PMI) with the other side.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raynmt.data.quality.scorers.lexical.key_index import KeyIndex
from raynmt.data.quality.scorers.lexical.pairs import WordPairs, chunks, count_outside_folds
from raynmt.data.threads import stop_if_cancelled
from raynmt.models.ragged import Ragged

MAX_WORD_PMI = 2.0  # Without this cap, one shared name would outweigh a sentence that differs in all else.
TRANSLATED_PMI = 0.7  # A word counts as translated if the other side makes it twice as likely.
_EM_ROUNDS = 4
_SMOOTHING = 1.0
_NULL_PROBABILITY = 0.1  # The probability that a word of a good translation aligns to no word of the other side.
_COGNATE_COUNT = 0.5  # The pseudo-count of two words with the same prefix, such as names and numbers.
_DISTANCE_BINS = 12
_MIN_COUNT, _MIN_LIFT = 0.08, 1.5  # Weaker entries are pruned.
_CHUNK_LINKS = 2**18

WordPmi = tuple[np.ndarray, np.ndarray]
"""[source words] and [target words]: log(p(word | other side) / p(word))."""


def _relative_positions(words: Ragged) -> np.ndarray:
    """[words]: each word's relative position in its sentence, from 0 to `_DISTANCE_BINS`."""
    return ((words.positions() + 0.5) * np.repeat(_DISTANCE_BINS / words.lengths.clip(1), words.lengths)).astype("f4")


@dataclass(frozen=True)
class _Links:
    """Every link of `pairs`, grouped by target word. `sources` [links] is the index of its source word.

    `per_target` [target words] counts each word's links. `of_source` and `of_target` turn [words] into [links].
    """

    pairs: WordPairs
    sources: np.ndarray
    per_target: np.ndarray

    @classmethod
    def in_chunks(cls, pairs: WordPairs) -> Iterator["_Links"]:
        for rows in chunks(pairs.link_counts, _CHUNK_LINKS):
            stop_if_cancelled()
            chunk = pairs.take(np.arange(rows.start, rows.stop))
            source, target = chunk.source.words, chunk.target.words
            per_target = np.repeat(source.lengths, target.lengths)
            shifts = np.repeat(source.starts, target.lengths) - np.cumsum(per_target) + per_target
            sources = np.repeat(shifts.astype(np.int32), per_target) + np.arange(per_target.sum(), dtype=np.int32)
            yield cls(chunk, sources, per_target)

    def of_source(self, per_word: np.ndarray) -> np.ndarray:
        return per_word.take(self.sources)

    def of_target(self, per_word: np.ndarray) -> np.ndarray:
        return np.repeat(per_word, self.per_target)

    def keys(self, size: int) -> np.ndarray:
        return self.of_source(self.pairs.source.words.values * size) + self.of_target(self.pairs.target.words.values)

    def distances(self) -> np.ndarray:
        source, target = (_relative_positions(side.words) for side in self.pairs.sides)
        return np.abs(self.of_source(source) - self.of_target(target)).astype(np.uint8)

    def are_cognates(self) -> np.ndarray:
        return self.of_source(self.pairs.source.cognates) == self.of_target(self.pairs.target.cognates)

    def posteriors(self, lifts: np.ndarray) -> np.ndarray:
        """[links]: the geometric mean of the two directions' alignment posteriors."""
        source, target = self.pairs.source.words, self.pairs.target.words
        null_odds = _NULL_PROBABILITY / (1 - _NULL_PROBABILITY)
        by_source = np.bincount(self.sources, lifts) + null_odds * np.repeat(target.lengths, source.lengths)
        first_links = np.cumsum(self.per_target) - self.per_target
        by_target = np.add.reduceat(lifts, first_links) + null_odds * self.per_target
        return lifts * self.of_source(by_source.astype("f4") ** -0.5) * self.of_target(by_target.astype("f4") ** -0.5)


@dataclass(frozen=True)
class Lexicon:
    """`keys` [entries] has `source id * vocabulary + target id`. Every count is of the pairs outside a fold.

    `counts` is [folds, entries + 1], and ends with the 0 of a link that has no entry. `word_counts` is
    [sides, folds, vocabulary], and `distance_lifts` [bins].
    """

    keys: KeyIndex
    counts: np.ndarray
    word_counts: np.ndarray
    distance_lifts: np.ndarray

    @classmethod
    def learn(cls, pairs: WordPairs, size: int) -> "Lexicon":
        """`size` is that of the vocabulary, including the unknown word. No sentence may be empty."""
        links = list(_Links.in_chunks(pairs))
        encoded = pa.chunked_array([each.keys(size) for each in links]).dictionary_encode()
        keys, entries = encoded.chunk(0).dictionary.to_numpy(), [chunk.indices.to_numpy() for chunk in encoded.chunks]
        source_ids, target_ids = np.divmod(keys, size)
        distances = [each.distances() for each in links]
        links_by_distance = sum(np.bincount(each, minlength=_DISTANCE_BINS) for each in distances) + 1
        prior_counts = np.zeros(len(keys), np.float32)
        for each, own_entries in zip(links, entries, strict=True):
            prior_counts[own_entries[each.are_cognates()]] = _COGNATE_COUNT

        lifts, distance_lifts = np.ones(len(keys), np.float32), np.ones(_DISTANCE_BINS, np.float32)
        for _ in range(_EM_ROUNDS):
            stop_if_cancelled()
            counts, by_distance = np.zeros(len(keys), np.float32), np.full(_DISTANCE_BINS, 1e-3)
            posteriors = []
            # E-step: the expected counts of the entries and of the distances.
            for each, own_entries, own_distances in zip(links, entries, distances, strict=True):
                posteriors.append(each.posteriors(lifts.take(own_entries) * distance_lifts.take(own_distances)))
                np.add.at(counts, own_entries, posteriors[-1])
                by_distance += np.bincount(own_distances, posteriors[-1], _DISTANCE_BINS)
            # M-step: the lifts that those counts give.
            links_per_count = np.sum(links_by_distance) / by_distance.sum()
            distance_lifts = (by_distance / links_by_distance * links_per_count).astype("f4")
            lifts = (counts + prior_counts) * counts.sum()
            for ids in (source_ids, target_ids):
                lifts /= (np.bincount(ids, counts) + _SMOOTHING).astype("f4")[ids]

        # Prune the table, and split the last E-step's counts by fold.
        stored = (counts > _MIN_COUNT) & (lifts > _MIN_LIFT)
        new_entries = np.where(stored, np.cumsum(stored) - 1, -1)
        found = []
        for each, own_entries, own_posteriors in zip(links, entries, posteriors, strict=True):
            rows = np.flatnonzero(stored.take(own_entries))
            folds = np.repeat(each.pairs.folds.astype(np.uint8), each.pairs.link_counts)[rows]
            found.append((new_entries[own_entries[rows]], folds.astype(np.int64), own_posteriors[rows]))
        ids, folds, weights = map(np.concatenate, zip(*found, strict=True))
        by_fold = count_outside_folds(ids, folds, int(stored.sum()) + 1, weights)
        word_counts = [
            [np.bincount(ids[stored], row[:-1], size) for row in by_fold] for ids in (source_ids, target_ids)
        ]
        return cls(KeyIndex.of(keys[stored]), by_fold, np.array(word_counts, np.float32), distance_lifts)

    def pmi(self, pairs: WordPairs) -> WordPmi:
        """The PMI of an unknown word is 0."""
        totals = self.word_counts[0].sum(1)
        found = [self._pmi(links, totals) for links in _Links.in_chunks(pairs)]
        source, target = map(np.concatenate, zip(*found, strict=True))
        return source, target

    def _pmi(self, links: _Links, totals: np.ndarray) -> list[np.ndarray]:
        pairs = links.pairs
        entries, are_cognates = self.keys.find(links.keys(self.word_counts.shape[-1])), links.are_cognates()
        found = np.flatnonzero((entries < len(self.keys)) | are_cognates)
        sides = [side.words for side in pairs.sides]
        ends = [links.sources[found], links.of_target(np.arange(len(sides[1].values), dtype=np.int32))[found]]
        folds = [np.repeat(pairs.folds, words.lengths) for words in sides]
        seen = [self.word_counts[side, folds[side], words.values] for side, words in enumerate(sides)]

        positions = [_relative_positions(words).take(end) for words, end in zip(sides, ends, strict=True)]
        distances = np.abs(positions[0] - positions[1]).astype(np.uint8)
        counts = self.counts.take((folds[0] * self.counts.shape[1]).take(ends[0]) + entries[found])
        lifts = (counts + np.float32(_COGNATE_COUNT) * are_cognates[found]) * self.distance_lifts.take(distances)
        lifts *= (totals[folds[0]] / (seen[0] + _SMOOTHING)).take(ends[0])
        lifts /= (seen[1] + _SMOOTHING).take(ends[1])

        # The mass that smoothing takes from rare words comes back with a lift of 1, so that their PMI is near 0.
        known = [each / (each + _SMOOTHING) for each in seen]
        pmi = []
        for own, other in ((0, 1), (1, 0)):
            other_lengths, rows = sides[other].lengths.clip(1), sides[own].rows()
            mean_lifts = np.bincount(ends[own], lifts, len(rows)) / other_lengths[rows]
            backoff = 1 - known[own] * (sides[other].sums(known[other]) / other_lengths)[rows]
            pmi.append(np.log(_NULL_PROBABILITY + (1 - _NULL_PROBABILITY) * (mean_lifts + backoff)))
        return pmi
