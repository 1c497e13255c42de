"""The adequacy and fluency features of a pair. The first of each is its length, and in all others higher is better."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from raynmt.data.hashing import mix
from raynmt.data.quality.scorer import DECISIVE_LOG_RATIO
from raynmt.data.quality.scorers.lexical.bigrams import BigramModel
from raynmt.data.quality.scorers.lexical.coverage import CoverageModel, pair_log_ratios
from raynmt.data.quality.scorers.lexical.lexicon import MAX_WORD_PMI, TRANSLATED_PMI, Lexicon, WordPmi
from raynmt.data.quality.scorers.lexical.pairs import SideWords, WordPairs
from raynmt.data.quality.scorers.lexical.words import CharacterClass

_COVERAGE_PAIRS = 50_000
_MIN_WORDS_FOR_ORDER = 4  # Fewer words have at most six orders, so none of them is clearly scrambled.


def unmatched_numbers(pairs: WordPairs) -> np.ndarray:
    """[sides, pairs]: how many of a side's numbers the other side lacks."""

    def numbers(side: SideWords) -> tuple[np.ndarray, np.ndarray]:
        words = side.classes == CharacterClass.DIGIT.value
        rows = side.words.rows()[words]
        return rows, mix(rows.astype(np.uint64)) + side.cognates[words]

    (source_rows, source), (target_rows, target) = map(numbers, pairs.sides)
    unmatched = source_rows[~np.isin(source, target)], target_rows[~np.isin(target, source)]
    return np.array([np.bincount(rows, minlength=len(pairs)) for rows in unmatched])


@dataclass(frozen=True)
class PairCoverage:
    """Both are [pairs]: log(p(words | translation) / p(words | unrelated text)), of the pair and of its worst span."""

    whole: np.ndarray
    worst_span: np.ndarray


@dataclass(frozen=True)
class Fluency:
    """One side's `features` [pairs, features]. `is_suspect` [pairs] says that its words seem to be scrambled."""

    features: np.ndarray
    is_suspect: np.ndarray


@dataclass(frozen=True)
class FeatureExtractor:
    """`length_ratio` is the median of target characters over source characters."""

    lexicon: Lexicon
    counterparts: CoverageModel
    bigrams: list[BigramModel]
    length_ratio: float

    @classmethod
    def learn(cls, pairs: WordPairs, vocabulary_size: int) -> Self:
        bigrams = [BigramModel.learn(side.words, pairs.folds, vocabulary_size) for side in pairs.sides]
        lexicon = Lexicon.learn(pairs, vocabulary_size)
        subset = pairs.take(np.arange(min(len(pairs), _COVERAGE_PAIRS)))
        coverage = CoverageModel.learn(subset, lexicon.pmi(subset), vocabulary_size)
        return cls(lexicon, coverage, bigrams, float(np.median(pairs.target.characters / pairs.source.characters)))

    def coverage(self, pairs: WordPairs, pmi: WordPmi) -> PairCoverage:
        """The spans are each half of each side, and as much of either end as the side is longer than the other."""
        log_ratios = self.counterparts.log_ratios(pairs, pmi)
        lengths = pairs.source.characters.clip(1) * self.length_ratio, pairs.target.characters.clip(1)
        spans = []
        for side, own, excess in zip(pairs.sides, log_ratios, 1 - np.divide(lengths[::-1], lengths), strict=True):
            spans += side.sums_of_ends(own) + side.sums_of_ends(own, excess)
        return PairCoverage(pair_log_ratios(pairs, log_ratios), np.min(spans, axis=0))

    def _length_mismatch(self, pairs: WordPairs) -> np.ndarray:
        """[pairs]: the standardised difference in length. Its variance grows with length (Gale and Church 1993)."""
        source = pairs.source.characters * self.length_ratio**0.5
        target = pairs.target.characters / self.length_ratio**0.5
        return np.abs(target - source) / np.sqrt(source + target + 1)

    def adequacy(self, pairs: WordPairs, pmi: WordPmi | None = None) -> np.ndarray:
        """[pairs, features]: how well the sides translate each other, as wholes and by halves.

        `pmi` is the lexicon's for these pairs, if the caller already has it.
        """
        sums, means, translated, halves = [], [], [], []
        for side, side_pmi in zip(pairs.sides, pmi or self.lexicon.pmi(pairs), strict=True):
            words, lengths = side.words, side.words.lengths.clip(1)
            sums.append(words.sums(side_pmi) / np.sqrt(lengths))
            translated.append(words.sums(side_pmi > TRANSLATED_PMI) / lengths)
            clipped = side_pmi.clip(max=MAX_WORD_PMI)
            halves.append(side.sums_of_ends(clipped) / np.sqrt(lengths))
            means.append(words.sums(clipped) / lengths)
        return np.column_stack(
            [
                np.log1p(pairs.link_counts),
                np.mean(sums, axis=0),
                np.min(means, axis=0),
                np.min(translated, axis=0),
                np.mean(halves, axis=0).min(0),
                np.min(halves, axis=(0, 1)),
                -np.log1p(self._length_mismatch(pairs) ** 2),
                -np.log1p(unmatched_numbers(pairs).sum(0)),
            ]
        )

    def fluency(self, pairs: WordPairs) -> list[Fluency]:
        """The fluency of the sources, and that of the targets."""
        scores = [model.pmi(side.words, pairs.folds) for model, side in zip(self.bigrams, pairs.sides, strict=True)]
        sides = []
        for side, own, other in zip(pairs.sides, scores, scores[::-1], strict=True):
            lengths = side.words.lengths
            features = np.column_stack([np.log1p(lengths), np.arcsinh(own / 4), own / (lengths + 1)])
            # A label, a list or out-of-domain text is unlikely on both sides, and a scrambled sentence only on one.
            is_one_sided = (own <= -DECISIVE_LOG_RATIO) & (other >= DECISIVE_LOG_RATIO)
            sides.append(Fluency(features, is_one_sided & (side.spaced_words >= _MIN_WORDS_FOR_ORDER)))
        return sides
