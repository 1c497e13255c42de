"""The pairs that the default scorer learns from, and the same pairs spoilt on purpose."""

import dataclasses
import random
from dataclasses import dataclass

import numpy as np

from raynmt.data.quality.lexical.key_index import KeyIndex
from raynmt.data.quality.lexical.pairs import WordPairs
from raynmt.data.quality.lexical.words import mix

_MAX_LINKS = 25_000_000  # It bounds the memory that learning takes.

Sentences = tuple[list[str], list[str]]


def _take(sentences: Sentences, rows: np.ndarray) -> Sentences:
    return [sentences[0][row] for row in rows], [sentences[1][row] for row in rows]


def _distinct_rows(pairs: WordPairs) -> np.ndarray:
    """One row for each distinct pair with words on both sides, in the order of their hashes, up to `_MAX_LINKS`."""
    _, rows = np.unique(mix(pairs.source.fingerprints()) + pairs.target.fingerprints(), return_index=True)
    rows = rows[pairs.link_counts[rows] > 0]
    return rows[np.cumsum(pairs.link_counts[rows]) <= _MAX_LINKS]


def _partners(pairs: WordPairs, places: np.ndarray) -> np.ndarray:
    """[pairs]: a later pair in the file that has the same fold and another source. `places` orders the file.

    A neighbour has the same subject, as a misaligned sentence does. Within a fold, its words are as unseen as the
    pair's own. The very next is passed over, since in a file that has slipped by a line it holds the translation.
    """
    order = np.lexsort((places, pairs.folds))
    firsts = np.flatnonzero(np.diff(pairs.source.fingerprints()[order])) + 1
    partners = np.empty_like(order)
    partners[order] = order[np.append(firsts, [0, 0])[np.searchsorted(firsts, np.arange(len(order)), "right") + 1]]
    return partners


def _halves(sentence: str) -> tuple[str, str]:
    middle = len(sentence) // 2
    space = sentence.find(" ", max(0, middle - 4), middle + 8)
    cut = middle if space < 0 else space
    return sentence[:cut], sentence[cut:]


def _half_replaced(sentences: Sentences, others: Sentences) -> Sentences:
    """In turn, each half of each side is replaced with that of the other pair."""
    spoilt = list(sentences[0]), list(sentences[1])
    for row in range(len(sentences[0])):
        side, half = divmod(row % 4, 2)
        own, other = _halves(sentences[side][row]), _halves(others[side][row])
        spoilt[side][row] = own[0] + other[1] if half else other[0] + own[1]
    return spoilt


def _half_dropped(sentences: Sentences) -> Sentences:
    """In turn, each half of each side is left out."""
    spoilt = list(sentences[0]), list(sentences[1])
    for row in range(len(sentences[0])):
        side, half = divmod(row % 4, 2)
        spoilt[side][row] = _halves(sentences[side][row])[half].strip()
    return spoilt


def _extended(sentences: Sentences, others: Sentences) -> Sentences:
    """In turn, each side gains that of the other pair, before or after its own."""
    spoilt = list(sentences[0]), list(sentences[1])
    for row in range(len(sentences[0])):
        side, is_before = divmod(row % 4, 2)
        own, other = sentences[side][row], others[side][row]
        spoilt[side][row] = f"{other} {own}" if is_before else f"{own} {other}"
    return spoilt


def _shuffled(sentences: list[str]) -> list[str]:
    generator = random.Random(0)
    return [" ".join(sorted(sentence.split(), key=lambda _: generator.random())) for sentence in sentences]


@dataclass(frozen=True)
class Sample:
    """Distinct pairs in a random order, as text and as ids, with each one's place in the file and partner's row."""

    sentences: Sentences
    pairs: WordPairs
    places: np.ndarray
    partners: np.ndarray
    vocabulary: KeyIndex

    @classmethod
    def of(cls, sentences: Sentences) -> "Sample":
        pairs = WordPairs.of(*sentences)
        places = _distinct_rows(pairs)
        pairs = pairs.take(places)
        vocabulary = KeyIndex.of(np.unique(np.append(pairs.source.words.values, pairs.target.words.values)))
        return cls(_take(sentences, places), pairs.numbered(vocabulary), places, _partners(pairs, places), vocabulary)

    def _in_folds_of(self, rows: np.ndarray, spoilt: Sentences) -> WordPairs:
        return dataclasses.replace(WordPairs.of(*spoilt).numbered(self.vocabulary), folds=self.pairs.folds[rows])

    def shuffled(self, rows: np.ndarray) -> WordPairs:
        sources, targets = _take(self.sentences, rows)
        return self._in_folds_of(rows, (_shuffled(sources), _shuffled(targets)))

    def misaligned(self, rows: np.ndarray) -> WordPairs:
        return dataclasses.replace(self.pairs.take(rows), target=self.pairs.target.take(self.partners[rows]))

    def half_wrong(self, rows: np.ndarray) -> WordPairs:
        own, others = _take(self.sentences, rows), _take(self.sentences, self.partners[rows])
        return self._in_folds_of(rows, _half_replaced(own, others))

    def half_missing(self, rows: np.ndarray) -> WordPairs:
        return self._in_folds_of(rows, _half_dropped(_take(self.sentences, rows)))

    def run_on(self, rows: np.ndarray) -> WordPairs:
        own, others = _take(self.sentences, rows), _take(self.sentences, self.partners[rows])
        return self._in_folds_of(rows, _extended(own, others))
