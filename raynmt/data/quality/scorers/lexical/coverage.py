"""Word coverage: a pair is suspect if words that the corpus nearly always translates are left untranslated in it.

A classifier only says that a pair is unlike the corpus's clean pairs. So are labels, names, idioms and out-of-domain
text, about which the lexicon knows little. The log ratios here are about 0 for such a pair, since a word counts only
as far as a translation of it is found in other pairs.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raynmt.data.quality.scorer import DECISIVE_LOG_RATIO
from raynmt.data.quality.scorers.lexical.lexicon import MAX_WORD_PMI, TRANSLATED_PMI, WordPmi
from raynmt.data.quality.scorers.lexical.pairs import WordPairs, count_outside_folds

_MAX_MATCH_RATE = 0.9  # Any word may be translated freely, so that one missing word is never decisive.
_PRIOR_MISSES = 2.0  # A translation is expected of a word only once it has been seen with one several times.
_ROUNDS = 3


def pair_log_ratios(pairs: WordPairs, word_log_ratios: Sequence[np.ndarray]) -> np.ndarray:
    """[pairs], from `CoverageModel.log_ratios`. Both sides describe the same links, so their sums are averaged."""
    sums = [side.words.sums(own) for side, own in zip(pairs.sides, word_log_ratios, strict=True)]
    return np.asarray(np.mean(sums, axis=0))


@dataclass(frozen=True)
class CoverageModel:
    """Both are [sides, folds, vocabulary]: how often a word occurs outside a fold, and how often it is translated."""

    seen: np.ndarray
    matched: np.ndarray

    @classmethod
    def learn(cls, pairs: WordPairs, pmi: WordPmi, vocabulary_size: int) -> "CoverageModel":
        """Misaligned pairs would make every word look unreliable, so each round leaves out those found so far."""

        def count(rows: np.ndarray) -> "CoverageModel":
            seen, matched = [], []
            for side, side_pmi in zip(pairs.sides, pmi, strict=True):
                ids, lengths = side.words.values, side.words.lengths
                folds, counted = np.repeat(pairs.folds, lengths), np.repeat(rows, lengths)
                seen.append(count_outside_folds(ids, folds, vocabulary_size, counted))
                matched.append(count_outside_folds(ids, folds, vocabulary_size, counted & (side_pmi > TRANSLATED_PMI)))
            return cls(np.array(seen), np.array(matched))

        model = count(np.ones(len(pairs), bool))
        for _ in range(_ROUNDS - 1):
            model = count(pair_log_ratios(pairs, model.log_ratios(pairs, pmi)) > -DECISIVE_LOG_RATIO)
        return model

    def log_ratios(self, pairs: WordPairs, pmi: WordPmi) -> list[np.ndarray]:
        """[source words] and [target words]: log(p(word's match or miss | translation) / p(it | unrelated text))."""
        match_rates, known_fractions = [], []
        for index, side in enumerate(pairs.sides):
            cells = index, np.repeat(pairs.folds, side.words.lengths), side.words.values
            seen = self.seen[cells]
            rates = (self.matched[cells] / (seen + _PRIOR_MISSES)).clip(max=_MAX_MATCH_RATE)
            match_rates.append(rates * side.is_alphabetic)
            known_fractions.append(side.words.sums(seen / (seen + 1)) / side.words.lengths.clip(1))
        log_ratios = []
        for side, side_pmi, rate, other_known in zip(pairs.sides, pmi, match_rates, known_fractions[::-1], strict=True):
            # The translation may be one of the other side's unknown words, and then the lexicon cannot find it.
            expected = rate * np.repeat(other_known, side.words.lengths)
            lifts = np.where(side_pmi > TRANSLATED_PMI, np.exp(side_pmi.clip(max=MAX_WORD_PMI)), 0)
            log_ratios.append(np.log(1 - expected + expected * lifts))
        return log_ratios
