"""Pairs as the lexical scorer's models see them: word ids, and a cross-validation fold for each pair.

A pair is scored only with counts from the other folds, since it would otherwise support itself. The fold is a hash of
the source's alphabetic words, so that near duplicates with other numbers or punctuation fall into the same fold.
"""

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from raynmt.data.hashing import mix
from raynmt.data.quality.scorers.lexical.key_index import KeyIndex
from raynmt.data.quality.scorers.lexical.words import CharacterClass, split_words
from raynmt.models.ragged import Ragged

FOLDS = 10
_MAX_LINKS = 2500  # A longer pair is truncated, both sides by the same fraction.
_MAX_WORDS = 200
_CHUNK_CHARACTERS = 2**17


def chunks(costs: np.ndarray, budget: int) -> Iterator[slice]:
    """Consecutive rows whose `costs` add up to about `budget`. There is at least one chunk."""
    cuts = np.flatnonzero(np.diff(np.cumsum(costs) // budget)) + 1
    return (slice(first, end) for first, end in itertools.pairwise([0, *cuts.tolist(), len(costs)]))


@dataclass(frozen=True)
class SideWords:
    """One side of some pairs. `cognates` and `classes` are [words], as in `HashedWords`."""

    words: Ragged
    """Hashes at first, and ids after `with_ids`."""
    cognates: np.ndarray
    classes: np.ndarray
    characters: np.ndarray
    """[pairs]: the length of each sentence."""
    spaced_words: np.ndarray
    """[pairs]: the number of whitespace-separated tokens."""

    @classmethod
    def of(cls, sentences: list[str]) -> "SideWords":
        characters = np.fromiter(map(len, sentences), np.int64, len(sentences))
        found = [split_words(sentences[rows]) for rows in chunks(characters, _CHUNK_CHARACTERS)]
        columns = zip(*((f.stems.values, f.stems.lengths, f.cognates, f.classes) for f in found), strict=True)
        stems, lengths, cognates, classes = map(np.concatenate, columns)
        spaced_words = np.fromiter((len(sentence.split()) for sentence in sentences), np.int64, len(sentences))
        return cls(Ragged(stems, lengths), cognates, classes, characters, spaced_words)

    @property
    def is_alphabetic(self) -> np.ndarray:
        """[words]: whether a word is neither a number nor punctuation."""
        return self.classes >= CharacterClass.LETTER.value

    def sums_of_ends(self, per_word: np.ndarray, fractions: np.ndarray | float = 0.5) -> list[np.ndarray]:
        """Two arrays [pairs]: the sums of `per_word` over these `fractions` of each sentence's start and end."""
        middles, lengths = self.words.positions() + 0.5, np.repeat(self.words.lengths, self.words.lengths)
        spans = np.repeat(fractions * self.words.lengths, self.words.lengths)
        return [self.words.sums(per_word * end) for end in (middles < spans, middles >= lengths - spans)]

    def fingerprints(self) -> np.ndarray:
        """[pairs]: a hash of each sentence's bag of alphabetic words, or of all its words if it has none."""
        counted = self.is_alphabetic | np.repeat(self.words.sums(self.is_alphabetic) == 0, self.words.lengths)
        sums = np.append(np.uint64(0), np.cumsum(mix(self.words.values) * counted))
        return mix(sums[self.words.starts + self.words.lengths] - sums[self.words.starts])

    def take(self, rows: np.ndarray, lengths: np.ndarray | None = None) -> "SideWords":
        """These sentences, or the first `lengths` words of each."""
        lengths = self.words.lengths[rows] if lengths is None else lengths
        indices = np.repeat(self.words.starts[rows] - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
        words = Ragged(self.words.values[indices], lengths)
        return SideWords(
            words, self.cognates[indices], self.classes[indices], self.characters[rows], self.spaced_words[rows]
        )

    def with_ids(self, vocabulary: KeyIndex) -> "SideWords":
        ids = vocabulary.find(self.words.values).astype(np.int64)
        return dataclasses.replace(self, words=Ragged(ids, self.words.lengths))


@dataclass(frozen=True)
class WordPairs:
    """`folds` is [pairs]."""

    source: SideWords
    target: SideWords
    folds: np.ndarray

    @classmethod
    def of(cls, sources: list[str], targets: list[str]) -> "WordPairs":
        source, target = SideWords.of(sources), SideWords.of(targets)
        folds = (source.fingerprints() % FOLDS).astype(np.int64)
        lengths = np.maximum([source.words.lengths, target.words.lengths], 1)
        fractions = np.minimum(np.sqrt(_MAX_LINKS / lengths.prod(0)), _MAX_WORDS / lengths.max(0))
        if (fractions < 1).any():
            source, target = (
                side.take(np.arange(len(folds)), np.ceil(side.words.lengths * fractions.clip(max=1)).astype(np.int64))
                for side in (source, target)
            )
        return cls(source, target, folds)

    def __len__(self) -> int:
        return len(self.folds)

    @property
    def sides(self) -> tuple[SideWords, SideWords]:
        return self.source, self.target

    @property
    def link_counts(self) -> np.ndarray:
        """[pairs]: the number of possible alignment links, each between a source word and a target word."""
        return self.source.words.lengths * self.target.words.lengths

    def take(self, rows: np.ndarray) -> "WordPairs":
        return WordPairs(self.source.take(rows), self.target.take(rows), self.folds[rows])

    def with_ids(self, vocabulary: KeyIndex) -> "WordPairs":
        """Replace each hash by its index in `vocabulary`, which both sides share. Unknown words get the next index."""
        return WordPairs(self.source.with_ids(vocabulary), self.target.with_ids(vocabulary), self.folds)


def count_outside_folds(ids: np.ndarray, folds: np.ndarray, size: int, weights: np.ndarray | None = None) -> np.ndarray:
    """[FOLDS, size]: for each fold, how often each id occurs in the other folds. `ids` and `folds` are [items]."""
    inside = np.bincount(folds * size + ids, weights, FOLDS * size).reshape(FOLDS, size)
    return (inside.sum(0) - inside).astype(np.float32)
