"""A word aligner over subwords, whose posteriors are the targets of guided alignment.

It is IBM Model 1 (Brown et al. 1993) with fast_align's pull to the diagonal (Dyer et al. 2013). A *link* is a source
token and a target token of one pair. One table of the links' expected counts serves both directions, which keeps a
rare token from claiming all its neighbours. The table is hashed, so its size does not depend on the vocabulary's.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from raynmt.models.ragged import Ragged

LINKS_KEPT = 3  # For each target token.
_EM_ROUNDS = 4
_SAMPLE_LINKS, _CHUNK_LINKS = 2**23, 2**17
_TABLE_BITS = 22
_TENSION = 4.0  # How strongly links are pulled to the diagonal.
_NULL_ODDS = 0.1  # That a token aligns to nothing.
_SMOOTHING = 1.0
_END = 0  # Stands for the end of a sentence. Any special token would do.


@dataclass(frozen=True)
class _Links:
    """Every link of some pairs, grouped by target token. `per_target` [target tokens] counts each one's links.

    The rest are [links]: the index of the source token, the slot in the table, and the prior probability's factor.
    """

    source: Ragged
    target: Ragged
    per_target: np.ndarray
    sources: np.ndarray
    slots: np.ndarray
    priors: np.ndarray

    @classmethod
    def of(cls, source: Ragged, target: Ragged) -> _Links:
        source, target = source.append(_END), target.append(_END)
        per_target = np.repeat(source.lengths, target.lengths)
        shifts = np.repeat(source.starts, target.lengths) - np.cumsum(per_target) + per_target
        sources = np.repeat(shifts.astype(np.int32), per_target) + np.arange(per_target.sum(), dtype=np.int32)
        hashes = _hash(source.values, 0x9E3779B1).take(sources) + np.repeat(
            _hash(target.values, 0x85EBCA6B), per_target
        )
        distances = np.abs(_relative_places(source).take(sources) - np.repeat(_relative_places(target), per_target))
        priors = np.exp(distances * np.float32(-_TENSION)) * np.float32(_TENSION / 2)
        return cls(source, target, per_target, sources, (hashes >> (32 - _TABLE_BITS)).view(np.int32), priors)

    @property
    def firsts(self) -> np.ndarray:
        """[target tokens]: each one's first link."""
        return np.cumsum(self.per_target) - self.per_target


def _hash(tokens: np.ndarray, multiplier: int) -> np.ndarray:
    mixed = (tokens.astype(np.uint32) + 1) * np.uint32(multiplier)
    return (mixed ^ mixed >> 15) * np.uint32(multiplier)


def _relative_places(side: Ragged) -> np.ndarray:
    return ((side.positions() + 0.5) / np.repeat(side.lengths, side.lengths)).astype(np.float32)


@dataclass(frozen=True)
class WordAligner:
    """A link's *lift*, how much more often than by chance it is aligned, is its count times its two tokens' factors."""

    counts: np.ndarray
    source_factors: np.ndarray
    target_factors: np.ndarray

    @classmethod
    def learn(cls, source: Ragged, target: Ragged, source_vocab: int, target_vocab: int) -> WordAligner:
        """If there are too many pairs, the shortest are used: they teach the most for each link."""
        sizes = (source.lengths + 1) * (target.lengths + 1)
        order = np.argsort(sizes, kind="stable")
        ends = np.cumsum(sizes[order])
        chunks = np.split(order, np.searchsorted(ends, np.arange(_CHUNK_LINKS, _SAMPLE_LINKS + 1, _CHUNK_LINKS)))
        sample = [_Links.of(source.take(rows), target.take(rows)) for rows in chunks[:-1] if len(rows)]
        aligner = cls(*(np.ones(size, np.float32) for size in (2**_TABLE_BITS, source_vocab, target_vocab)))
        for _ in range(_EM_ROUNDS):
            counts = np.zeros(2**_TABLE_BITS, np.float32)
            by_source, by_target = np.full(source_vocab, _SMOOTHING), np.full(target_vocab, _SMOOTHING)
            for links in sample:
                posteriors = aligner._posteriors(links)
                np.add.at(counts, links.slots, posteriors)
                by_source += np.bincount(links.source.values, np.bincount(links.sources, posteriors), source_vocab)
                by_target += np.bincount(links.target.values, np.add.reduceat(posteriors, links.firsts), target_vocab)
            aligner = cls(counts, (by_source.sum() / by_source).astype(np.float32), (1 / by_target).astype(np.float32))
        return aligner

    def _posteriors(self, links: _Links) -> np.ndarray:
        """[links]: the geometric mean of the two directions' posteriors."""
        source, target, per_target = links.source, links.target, links.per_target
        lifts = self.counts.take(links.slots) * links.priors
        lifts *= self.source_factors.take(source.values).take(links.sources)
        lifts *= np.repeat(self.target_factors.take(target.values), per_target)
        by_source = np.bincount(links.sources, lifts) + _NULL_ODDS * np.repeat(target.lengths, source.lengths)
        by_target = np.add.reduceat(lifts, links.firsts) + _NULL_ODDS * per_target
        lifts *= (by_source**-0.5).astype(np.float32).take(links.sources)
        return lifts * np.repeat((by_target**-0.5).astype(np.float32), per_target)

    def align(self, source: Ragged, target: Ragged) -> tuple[Ragged, Ragged]:
        """The likeliest places in the source of each target token and of the end, and their posteriors.

        The values of both are [tokens, LINKS_KEPT]. The place after a source's last token is its end.
        """
        links = _Links.of(source, target)
        posteriors, firsts = self._posteriors(links), links.firsts
        places, kept = [], []
        for _ in range(LINKS_KEPT):
            kept.append(np.maximum.reduceat(posteriors, firsts))
            found = np.flatnonzero(posteriors == np.repeat(kept[-1], links.per_target))
            best = found[np.searchsorted(found, firsts)]
            places.append(best - firsts)
            posteriors[best] = 0
        return Ragged(np.stack(places, 1), links.target.lengths), Ragged(np.stack(kept, 1), links.target.lengths)
