"""Pairs as the default scorer's models see them: word ids, and a fold for each pair.

A pair is scored only with what was counted in the other folds, or every pair would explain itself. The fold follows
from the source's letters, so that copies of a pair, even with other numbers or punctuation, cannot vouch for it.
"""

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from raynmt.data.quality.lexical.key_index import KeyIndex
from raynmt.data.quality.lexical.words import Kind, mix, split_words
from raynmt.models.ragged import Ragged

FOLDS = 10
_MAX_LINKS = 2500  # Of a longer pair, the same leading share of both sides is looked at.
_MAX_WORDS = 200
_CHUNK_CHARACTERS = 2**17


def chunks(costs: np.ndarray, budget: int) -> Iterator[slice]:
    """Consecutive rows whose `costs` add up to about `budget`. There is at least one chunk."""
    cuts = np.flatnonzero(np.diff(np.cumsum(costs) // budget)) + 1
    return (slice(first, end) for first, end in itertools.pairwise([0, *cuts.tolist(), len(costs)]))


@dataclass(frozen=True)
class Side:
    """`words` has hashes at first, and ids once `numbered`. `cognates` and `kinds` are [words], the rest [pairs]."""

    words: Ragged
    cognates: np.ndarray
    kinds: np.ndarray
    sizes: np.ndarray
    """In characters."""
    spaced_words: np.ndarray
    """How many pieces the sentence has when it is cut at its spaces."""

    @classmethod
    def of(cls, sentences: list[str]) -> "Side":
        sizes = np.fromiter(map(len, sentences), np.int64, len(sentences))
        found = [split_words(sentences[rows]) for rows in chunks(sizes, _CHUNK_CHARACTERS)]
        columns = zip(*((f.stems.values, f.stems.lengths, f.cognates, f.kinds) for f in found), strict=True)
        stems, lengths, cognates, kinds = map(np.concatenate, columns)
        spaced_words = np.fromiter((len(sentence.split()) for sentence in sentences), np.int64, len(sentences))
        return cls(Ragged(stems, lengths), cognates, kinds, sizes, spaced_words)

    @property
    def is_lettered(self) -> np.ndarray:
        """[words]: it is neither a number nor punctuation."""
        return self.kinds >= Kind.LETTER.value

    def sums_of_ends(self, per_word: np.ndarray, shares: np.ndarray | float = 0.5) -> list[np.ndarray]:
        """Two arrays [pairs]: the sums of `per_word` over the first `shares` of each sentence, and over the last."""
        middles, lengths = self.words.positions() + 0.5, np.repeat(self.words.lengths, self.words.lengths)
        reaches = np.repeat(shares * self.words.lengths, self.words.lengths)
        return [self.words.sums(per_word * end) for end in (middles < reaches, middles >= lengths - reaches)]

    def fingerprints(self) -> np.ndarray:
        """[pairs]: a hash of each sentence's lettered words in any order, or of all its words if it has none."""
        counted = self.is_lettered | np.repeat(self.words.sums(self.is_lettered) == 0, self.words.lengths)
        sums = np.append(np.uint64(0), np.cumsum(mix(self.words.values) * counted))
        return mix(sums[self.words.starts + self.words.lengths] - sums[self.words.starts])

    def take(self, rows: np.ndarray, lengths: np.ndarray | None = None) -> "Side":
        """These sentences, or the first `lengths` words of each."""
        lengths = self.words.lengths[rows] if lengths is None else lengths
        places = np.repeat(self.words.starts[rows] - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
        words = Ragged(self.words.values[places], lengths)
        return Side(words, self.cognates[places], self.kinds[places], self.sizes[rows], self.spaced_words[rows])

    def numbered(self, vocabulary: KeyIndex) -> "Side":
        ids = vocabulary.find(self.words.values).astype(np.int64)
        return dataclasses.replace(self, words=Ragged(ids, self.words.lengths))


@dataclass(frozen=True)
class WordPairs:
    source: Side
    target: Side
    folds: np.ndarray

    @classmethod
    def of(cls, sources: list[str], targets: list[str]) -> "WordPairs":
        source, target = Side.of(sources), Side.of(targets)
        folds = (source.fingerprints() % FOLDS).astype(np.int64)
        lengths = np.maximum([source.words.lengths, target.words.lengths], 1)
        shares = np.minimum(np.sqrt(_MAX_LINKS / lengths.prod(0)), _MAX_WORDS / lengths.max(0))
        if (shares < 1).any():
            source, target = (
                side.take(np.arange(len(folds)), np.ceil(side.words.lengths * shares.clip(max=1)).astype(np.int64))
                for side in (source, target)
            )
        return cls(source, target, folds)

    def __len__(self) -> int:
        return len(self.folds)

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.source, self.target

    @property
    def link_counts(self) -> np.ndarray:
        """[pairs]: the ways to choose a word from each side."""
        return self.source.words.lengths * self.target.words.lengths

    def take(self, rows: np.ndarray) -> "WordPairs":
        return WordPairs(self.source.take(rows), self.target.take(rows), self.folds[rows])

    def numbered(self, vocabulary: KeyIndex) -> "WordPairs":
        """With each word's index in `vocabulary`, which both sides share. An unknown word has the next index."""
        return WordPairs(self.source.numbered(vocabulary), self.target.numbered(vocabulary), self.folds)


def count_outside_folds(ids: np.ndarray, folds: np.ndarray, size: int, weights: np.ndarray | None = None) -> np.ndarray:
    """[FOLDS, size]: for each fold, how often each id occurs in the others."""
    inside = np.bincount(folds * size + ids, weights, FOLDS * size).reshape(FOLDS, size)
    return (inside.sum(0) - inside).astype(np.float32)
