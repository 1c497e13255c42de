"""Which words translate which, learnt from the corpus by EM.

It is IBM Model 2 (Brown et al. 1993) with one table for both directions. A *link* is a source word and a target word
of one pair. Its *lift* is how much more often the two translate each other than chance would have it,

    lift(s, t) = count(s, t) * total / ((count(s) + SMOOTHING) * (count(t) + SMOOTHING)),

times a learnt factor for their distance from the diagonal. So the mean lift of a word's links is
p(word | other side) / p(word).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raynmt.data.quality.lexical.key_index import KeyIndex
from raynmt.data.quality.lexical.pairs import WordPairs, chunks, count_outside_folds
from raynmt.models.ragged import Ragged

MOST_PER_WORD = 2.0  # Of evidence. Or one shared name would outweigh a sentence that differs in all else.
EXPLAINED = 0.7  # The evidence at which a word is twice as likely as by chance.
_ROUNDS = 4
_SMOOTHING = 1.0
_UNEXPLAINED = 0.1  # The share of a good translation's words that come from no word of the other side.
_COGNATE_COUNT = 0.5  # Words that start alike count as having been seen together this often. So do names and numbers.
_DISTANCE_BINS = 12
_LEAST_COUNT, _LEAST_LIFT = 0.08, 1.5  # Weaker entries are not stored.
_CHUNK_LINKS = 2**18


def _places(words: Ragged) -> np.ndarray:
    """[words]: where each stands in its sentence, from 0 to `_DISTANCE_BINS`."""
    return ((words.positions() + 0.5) * np.repeat(_DISTANCE_BINS / words.lengths.clip(1), words.lengths)).astype("f4")


@dataclass(frozen=True)
class _Links:
    """Every link of `pairs`, by target word. `sources` [links] is the index of each one's source word."""

    pairs: WordPairs
    sources: np.ndarray
    per_target: np.ndarray

    @classmethod
    def in_chunks(cls, pairs: WordPairs) -> Iterator["_Links"]:
        for rows in chunks(pairs.link_counts, _CHUNK_LINKS):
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
        source, target = (_places(side.words) for side in self.pairs.sides)
        return np.abs(self.of_source(source) - self.of_target(target)).astype(np.uint8)

    def are_cognates(self) -> np.ndarray:
        return self.of_source(self.pairs.source.cognates) == self.of_target(self.pairs.target.cognates)

    def posteriors(self, lifts: np.ndarray) -> np.ndarray:
        """[links]: the geometric mean of the two directions' beliefs that the words translate each other."""
        source, target = self.pairs.source.words, self.pairs.target.words
        chance = _UNEXPLAINED / (1 - _UNEXPLAINED)
        by_source = np.bincount(self.sources, lifts) + chance * np.repeat(target.lengths, source.lengths)
        by_target = np.add.reduceat(lifts, np.cumsum(self.per_target) - self.per_target) + chance * self.per_target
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
        """`size` is the vocabulary's, with the unknown word. No sentence may be empty."""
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
        for _ in range(_ROUNDS):
            counts, by_distance = np.zeros(len(keys), np.float32), np.full(_DISTANCE_BINS, 1e-3)
            posteriors = []
            for each, own_entries, own_distances in zip(links, entries, distances, strict=True):
                posteriors.append(each.posteriors(lifts.take(own_entries) * distance_lifts.take(own_distances)))
                np.add.at(counts, own_entries, posteriors[-1])
                by_distance += np.bincount(own_distances, posteriors[-1], _DISTANCE_BINS)
            links_per_count = np.sum(links_by_distance) / by_distance.sum()
            distance_lifts = (by_distance / links_by_distance * links_per_count).astype("f4")
            lifts = (counts + prior_counts) * counts.sum()
            for ids in (source_ids, target_ids):
                lifts /= (np.bincount(ids, counts) + _SMOOTHING).astype("f4")[ids]

        stored = (counts > _LEAST_COUNT) & (lifts > _LEAST_LIFT)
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

    def evidence(self, pairs: WordPairs) -> tuple[np.ndarray, np.ndarray]:
        """[source words] and [target words]: log(p(word | other side) / p(word)). It is 0 for an unknown word."""
        totals = self.word_counts[0].sum(1)
        found = [self._evidence(links, totals) for links in _Links.in_chunks(pairs)]
        source, target = map(np.concatenate, zip(*found, strict=True))
        return source, target

    def _evidence(self, links: _Links, totals: np.ndarray) -> list[np.ndarray]:
        pairs = links.pairs
        entries, are_cognates = self.keys.find(links.keys(self.word_counts.shape[-1])), links.are_cognates()
        found = np.flatnonzero((entries < len(self.keys)) | are_cognates)
        sides = [side.words for side in pairs.sides]
        ends = [links.sources[found], links.of_target(np.arange(len(sides[1].values), dtype=np.int32))[found]]
        folds = [np.repeat(pairs.folds, words.lengths) for words in sides]
        seen = [self.word_counts[side, folds[side], words.values] for side, words in enumerate(sides)]

        distances = np.abs(_places(sides[0]).take(ends[0]) - _places(sides[1]).take(ends[1])).astype(np.uint8)
        counts = self.counts.take((folds[0] * self.counts.shape[1]).take(ends[0]) + entries[found])
        lifts = (counts + np.float32(_COGNATE_COUNT) * are_cognates[found]) * self.distance_lifts.take(distances)
        lifts *= (totals[folds[0]] / (seen[0] + _SMOOTHING)).take(ends[0])
        lifts /= (seen[1] + _SMOOTHING).take(ends[1])

        # Smoothing takes lift away from rare words. It is given back as chance, so that they prove nothing.
        known = [each / (each + _SMOOTHING) for each in seen]
        evidence = []
        for own, other in ((0, 1), (1, 0)):
            other_lengths, rows = sides[other].lengths.clip(1), sides[own].rows()
            mean_lifts = np.bincount(ends[own], lifts, len(rows)) / other_lengths[rows]
            chance = 1 - known[own] * (sides[other].sums(known[other]) / other_lengths)[rows]
            evidence.append(np.log(_UNEXPLAINED + (1 - _UNEXPLAINED) * (mean_lifts + chance)))
        return evidence
