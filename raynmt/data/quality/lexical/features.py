"""What the default scorer measures in a pair. The first feature is its size, and in all others more is better."""

from dataclasses import dataclass

import numpy as np

from raynmt.data.quality.evidence import STRONG_EVIDENCE
from raynmt.data.quality.lexical.counterparts import Counterparts, WordEvidence, of_whole_pairs
from raynmt.data.quality.lexical.fluency import Bigrams
from raynmt.data.quality.lexical.lexicon import EXPLAINED, MOST_PER_WORD, Lexicon
from raynmt.data.quality.lexical.pairs import Side, WordPairs
from raynmt.data.quality.lexical.words import Kind, mix

_COUNTERPART_PAIRS = 50_000
_LEAST_ORDERED_WORDS = 4  # Fewer have at most six orders, so none is strong evidence of chance.


def unmatched_numbers(pairs: WordPairs) -> np.ndarray:
    """[sides, pairs]: how many of a side's numbers the other side lacks."""

    def numbers(side: Side) -> tuple[np.ndarray, np.ndarray]:
        words = side.kinds == Kind.DIGIT.value
        rows = side.words.rows()[words]
        return rows, mix(rows.astype(np.uint64)) + side.cognates[words]

    (source_rows, source), (target_rows, target) = map(numbers, pairs.sides)
    unmatched = source_rows[~np.isin(source, target)], target_rows[~np.isin(target, source)]
    return np.array([np.bincount(rows, minlength=len(pairs)) for rows in unmatched])


@dataclass(frozen=True)
class Support:
    """Both are [pairs]: log(p(words | translation) / p(words | unrelated text)). Below 0 is against the pair."""

    whole: np.ndarray
    worst_part: np.ndarray


@dataclass(frozen=True)
class Order:
    """How fluent one side is. `features` is [pairs, features]. `is_suspect` [pairs] is evidence of disorder."""

    features: np.ndarray
    is_suspect: np.ndarray


@dataclass(frozen=True)
class Measures:
    """`length_ratio` is a usual pair's target characters over its source characters."""

    lexicon: Lexicon
    counterparts: Counterparts
    bigrams: list[Bigrams]
    length_ratio: float

    @classmethod
    def learn(cls, pairs: WordPairs, size: int) -> "Measures":
        bigrams = [Bigrams.learn(side.words, pairs.folds, size) for side in pairs.sides]
        lexicon, some = Lexicon.learn(pairs, size), pairs.take(np.arange(min(len(pairs), _COUNTERPART_PAIRS)))
        counterparts = Counterparts.learn(some, lexicon.evidence(some), size)
        return cls(lexicon, counterparts, bigrams, float(np.median(pairs.target.sizes / pairs.source.sizes)))

    def support(self, pairs: WordPairs, word_evidence: WordEvidence) -> Support:
        """A part is either half of a side, or as much of either end as the side is longer than the other."""
        log_ratios = self.counterparts.log_ratios(pairs, word_evidence)
        sizes = pairs.source.sizes.clip(1) * self.length_ratio, pairs.target.sizes.clip(1)
        parts = []
        for side, own, excess in zip(pairs.sides, log_ratios, 1 - np.divide(sizes[::-1], sizes), strict=True):
            parts += side.sums_of_ends(own) + side.sums_of_ends(own, excess)
        return Support(of_whole_pairs(pairs, log_ratios), np.min(parts, axis=0))

    def _length_misfit(self, pairs: WordPairs) -> np.ndarray:
        """The difference in length, whose variance grows with the length (Gale and Church 1993)."""
        source, target = pairs.source.sizes * self.length_ratio**0.5, pairs.target.sizes / self.length_ratio**0.5
        return np.abs(target - source) / np.sqrt(source + target + 1)

    def of_meaning(self, pairs: WordPairs, word_evidence: WordEvidence | None = None) -> np.ndarray:
        """[pairs, features]: how well the sides explain each other, as wholes and by halves.

        `word_evidence` is the lexicon's for these pairs, if the caller has it already.
        """
        sums, means, explained, halves = [], [], [], []
        for side, evidence in zip(pairs.sides, word_evidence or self.lexicon.evidence(pairs), strict=True):
            words, lengths = side.words, side.words.lengths.clip(1)
            sums.append(words.sums(evidence) / np.sqrt(lengths))
            explained.append(words.sums(evidence > EXPLAINED) / lengths)
            evidence = evidence.clip(max=MOST_PER_WORD)
            halves.append(side.sums_of_ends(evidence) / np.sqrt(lengths))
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

    def of_order(self, pairs: WordPairs) -> list[Order]:
        """That of the source, and that of the target."""
        fluencies = [own.evidence(side.words, pairs.folds) for own, side in zip(self.bigrams, pairs.sides, strict=True)]
        orders = []
        for side, own, other in zip(pairs.sides, fluencies, fluencies[::-1], strict=True):
            features = np.column_stack(
                [np.log1p(side.words.lengths), np.arcsinh(own / 4), own / (side.words.lengths + 1)]
            )
            # A label, a list or text of another domain is unusual on both sides, and disorder only on one.
            stands_out = (own <= -STRONG_EVIDENCE) & (other >= STRONG_EVIDENCE)
            orders.append(Order(features, stands_out & (side.spaced_words >= _LEAST_ORDERED_WORDS)))
        return orders
