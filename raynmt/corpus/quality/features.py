"""What the default scorer measures in a pair. The first feature is its size, and in all others more is better."""

from dataclasses import dataclass

import numpy as np

from raynmt.corpus.quality.fluency import Bigrams
from raynmt.corpus.quality.lexicon import Lexicon
from raynmt.corpus.quality.pairs import Pairs, Side
from raynmt.corpus.quality.words import Kind, mix

_MOST_PER_WORD = 2.0  # Or one shared name would outweigh a sentence that differs in all else.
_EXPLAINED = 0.7  # The evidence at which a word is twice as likely as by chance.


def unmatched_numbers(pairs: Pairs) -> np.ndarray:
    """[sides, pairs]: how many of a side's numbers the other side lacks."""

    def numbers(side: Side) -> tuple[np.ndarray, np.ndarray]:
        words = side.kinds == Kind.DIGIT.value
        rows = side.words.rows()[words]
        return rows, mix(rows.astype(np.uint64)) + side.cognates[words]

    (source_rows, source), (target_rows, target) = map(numbers, pairs.sides)
    unmatched = source_rows[~np.isin(source, target)], target_rows[~np.isin(target, source)]
    return np.array([np.bincount(rows, minlength=len(pairs)) for rows in unmatched])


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
        sums, means, explained, halves = [], [], [], []
        for side, evidence in zip(pairs.sides, self.lexicon.evidence(pairs), strict=True):
            words, lengths = side.words, side.words.lengths.clip(1)
            sums.append(words.sums(evidence) / np.sqrt(lengths))
            explained.append(words.sums(evidence > _EXPLAINED) / lengths)
            evidence = evidence.clip(max=_MOST_PER_WORD)
            is_early = 2 * words.positions() + 1 < np.repeat(words.lengths, words.lengths)
            halves.append([words.sums(evidence * half) / np.sqrt(lengths) for half in (is_early, ~is_early)])
            means.append(words.sums(evidence) / lengths)
        return np.column_stack(
            [
                np.log1p(pairs.link_counts),
                np.mean(sums, axis=0),
                np.min(means, axis=0),
                np.min(explained, axis=0),
                np.mean(halves, axis=0).min(0),
                np.min(halves, axis=(0, 1)),
                -np.log1p(self._length_misfit(pairs) ** 2),
                -np.log1p(unmatched_numbers(pairs).sum(0)),
            ]
        )

    def of_order(self, pairs: Pairs, side: int) -> np.ndarray:
        """[pairs, features]: how fluent the source (0) or the target (1) is."""
        words = pairs.sides[side].words
        fluency = self.bigrams[side].evidence(words, pairs.folds)
        return np.column_stack([np.log1p(words.lengths), np.arcsinh(fluency / 4), fluency / (words.lengths + 1)])
