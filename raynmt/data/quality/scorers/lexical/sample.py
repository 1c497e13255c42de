"""The lexical scorer's training sample, and the synthetic negative examples that are made by corrupting it."""

import dataclasses
import random
from dataclasses import dataclass

import numpy as np

from raynmt.data.hashing import mix
from raynmt.data.quality.scorers.lexical.key_index import KeyIndex
from raynmt.data.quality.scorers.lexical.pairs import WordPairs

_MAX_LINKS = 25_000_000  # It bounds the memory that learning takes.

Sentences = tuple[list[str], list[str]]
"""Sources and targets."""


def _take(sentences: Sentences, rows: np.ndarray) -> Sentences:
    return [sentences[0][row] for row in rows], [sentences[1][row] for row in rows]


def _distinct_rows(pairs: WordPairs) -> np.ndarray:
    """One row for each distinct pair with words on both sides, in the order of their hashes, up to `_MAX_LINKS`."""
    _, rows = np.unique(mix(pairs.source.fingerprints()) + pairs.target.fingerprints(), return_index=True)
    rows = rows[pairs.link_counts[rows] > 0]
    return rows[np.cumsum(pairs.link_counts[rows]) <= _MAX_LINKS]


def _neighbours(pairs: WordPairs, positions: np.ndarray) -> np.ndarray:
    """[pairs]: the row of a pair a little later in the file, with the same fold and another source.

    A neighbour has the same topic, as a really misaligned sentence does. In the same fold, its words are held out just
    like the pair's own. The nearest one is skipped, since in a file that is off by one line it has the translation.
    """
    order = np.lexsort((positions, pairs.folds))
    firsts = np.flatnonzero(np.diff(pairs.source.fingerprints()[order])) + 1
    neighbours = np.empty_like(order)
    neighbours[order] = order[np.append(firsts, [0, 0])[np.searchsorted(firsts, np.arange(len(order)), "right") + 1]]
    return neighbours


def _halves(sentence: str) -> tuple[str, str]:
    middle = len(sentence) // 2
    space = sentence.find(" ", max(0, middle - 4), middle + 8)
    cut = middle if space < 0 else space
    return sentence[:cut], sentence[cut:]


def _half_replaced(sentences: Sentences, others: Sentences) -> Sentences:
    """Replace half of one side with that of the other pair. The rows cycle through both halves of both sides."""
    corrupted = list(sentences[0]), list(sentences[1])
    for row in range(len(sentences[0])):
        side, half = divmod(row % 4, 2)
        own, other = _halves(sentences[side][row]), _halves(others[side][row])
        corrupted[side][row] = own[0] + other[1] if half else other[0] + own[1]
    return corrupted


def _half_missing(sentences: Sentences) -> Sentences:
    """Delete half of one side. The rows cycle through both halves of both sides."""
    corrupted = list(sentences[0]), list(sentences[1])
    for row in range(len(sentences[0])):
        side, half = divmod(row % 4, 2)
        corrupted[side][row] = _halves(sentences[side][row])[half].strip()
    return corrupted


def _merged(sentences: Sentences, others: Sentences) -> Sentences:
    """Join one side to that of the other pair. The rows cycle through both ends of both sides."""
    corrupted = list(sentences[0]), list(sentences[1])
    for row in range(len(sentences[0])):
        side, is_before = divmod(row % 4, 2)
        own, other = sentences[side][row], others[side][row]
        corrupted[side][row] = f"{other} {own}" if is_before else f"{own} {other}"
    return corrupted


def _shuffled(sentences: list[str]) -> list[str]:
    generator = random.Random(0)
    return [" ".join(sorted(sentence.split(), key=lambda _: generator.random())) for sentence in sentences]


@dataclass(frozen=True)
class TrainingSample:
    """Distinct pairs in a random order, as text and as ids. The methods that take `rows` corrupt those pairs.

    `positions` [pairs] has each pair's position in the file, and `neighbours` [pairs] the row that corrupts it.
    """

    sentences: Sentences
    pairs: WordPairs
    positions: np.ndarray
    neighbours: np.ndarray
    vocabulary: KeyIndex

    @classmethod
    def of(cls, sentences: Sentences) -> "TrainingSample":
        pairs = WordPairs.of(*sentences)
        positions = _distinct_rows(pairs)
        pairs = pairs.take(positions)
        vocabulary = KeyIndex.of(np.unique(np.append(pairs.source.words.values, pairs.target.words.values)))
        neighbours = _neighbours(pairs, positions)
        return cls(_take(sentences, positions), pairs.with_ids(vocabulary), positions, neighbours, vocabulary)

    def _in_folds_of(self, rows: np.ndarray, corrupted: Sentences) -> WordPairs:
        return dataclasses.replace(WordPairs.of(*corrupted).with_ids(self.vocabulary), folds=self.pairs.folds[rows])

    def shuffled(self, rows: np.ndarray) -> WordPairs:
        sources, targets = _take(self.sentences, rows)
        return self._in_folds_of(rows, (_shuffled(sources), _shuffled(targets)))

    def misaligned(self, rows: np.ndarray) -> WordPairs:
        return dataclasses.replace(self.pairs.take(rows), target=self.pairs.target.take(self.neighbours[rows]))

    def half_replaced(self, rows: np.ndarray) -> WordPairs:
        own, others = _take(self.sentences, rows), _take(self.sentences, self.neighbours[rows])
        return self._in_folds_of(rows, _half_replaced(own, others))

    def half_missing(self, rows: np.ndarray) -> WordPairs:
        return self._in_folds_of(rows, _half_missing(_take(self.sentences, rows)))

    def merged(self, rows: np.ndarray) -> WordPairs:
        own, others = _take(self.sentences, rows), _take(self.sentences, self.neighbours[rows])
        return self._in_folds_of(rows, _merged(own, others))
