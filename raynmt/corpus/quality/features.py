"""What the default scorer measures in a pair, for each kind of fault."""

from dataclasses import dataclass

import numpy as np

from raynmt.corpus.quality.fluency import Bigrams
from raynmt.corpus.quality.lexicon import Lexicon
from raynmt.corpus.quality.pairs import Pairs, Side
from raynmt.corpus.quality.words import Kind, mix


def _squash(sums: np.ndarray) -> np.ndarray:
    """A sentence's words are not independent witnesses, so their evidence grows more slowly than its sum."""
    return np.arcsinh(sums / 4)


def _unmatched_numbers(pairs: Pairs) -> np.ndarray:
    """[pairs]: the numbers that stand on one side only."""

    def numbers(side: Side) -> tuple[np.ndarray, np.ndarray]:
        words = side.kinds == Kind.DIGIT.value
        rows = side.words.rows()[words]
        return rows, mix(rows.astype(np.uint64)) + side.cognates[words]

    (source_rows, source), (target_rows, target) = map(numbers, pairs.sides)
    rows = np.append(source_rows[~np.isin(source, target)], target_rows[~np.isin(target, source)])
    return np.bincount(rows, minlength=len(pairs))


@dataclass(frozen=True)
class Measures:
    """`length_ratio` is a usual pair's target characters over its source characters."""

    lexicon: Lexicon
    bigrams: list[Bigrams]
    length_ratio: float

    @classmethod
    def learn(cls, pairs: Pairs, size: int) -> "Measures":
        bigrams = [Bigrams.learn(side.words, pairs.folds, size) for side in pairs.sides]
        return cls(Lexicon.learn(pairs, size), bigrams, float(np.median(pairs.target.sizes / pairs.source.sizes)))

    def _length_misfit(self, pairs: Pairs) -> np.ndarray:
        """The difference in length, whose variance grows with the length (Gale and Church 1993)."""
        source, target = pairs.source.sizes * self.length_ratio**0.5, pairs.target.sizes / self.length_ratio**0.5
        return np.abs(target - source) / np.sqrt(source + target + 1)

    def of_meaning(self, pairs: Pairs) -> np.ndarray:
        """[pairs, features]: how well the sides explain each other, as wholes and by halves."""
        wholes, halves = [], []
        for side, evidence in zip(pairs.sides, self.lexicon.evidence(pairs), strict=True):
            words = side.words
            wholes.append(words.sums(evidence))
            first_half = words.sums(evidence * (2 * words.positions() + 1 < np.repeat(words.lengths, words.lengths)))
            halves.append([first_half, wholes[-1] - first_half])
        by_half = np.mean(halves, axis=0)
        return np.column_stack(
            [
                _squash(np.min(wholes, axis=0)),
                _squash(np.max(wholes, axis=0)),
                _squash(by_half.min(0)),
                _squash(np.min(halves, axis=(0, 1))),
                np.log1p(self._length_misfit(pairs) ** 2),
                np.log1p(_unmatched_numbers(pairs)),
                np.log1p(pairs.link_counts),
            ]
        )

    def of_order(self, pairs: Pairs, side: int) -> np.ndarray:
        """[pairs, features]: how fluent the source (0) or the target (1) is."""
        words = pairs.sides[side].words
        return np.column_stack([_squash(self.bigrams[side].evidence(words, pairs.folds)), np.log1p(words.lengths)])
