"""Evidence against a pair: words that the corpus nearly always translates, and that have no counterpart in it.

A contrast says that a pair is unlike the corpus's good pairs. So are labels, names, idioms and text of another domain,
about which the lexicon knows little. The likelihood ratios here are 0 for such a pair, since each word counts only as
far as its counterpart is found in other pairs.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raynmt.data.quality.evidence import STRONG_EVIDENCE
from raynmt.data.quality.lexical.lexicon import EXPLAINED, MOST_PER_WORD
from raynmt.data.quality.lexical.pairs import WordPairs, count_outside_folds

_MOST_RATE = 0.9  # Any word may be translated freely, so no single one is strong evidence.
_PRIOR_MISSES = 2.0  # A word is taken to lack a counterpart until it has been seen with one several times.
_ROUNDS = 3

WordEvidence = tuple[np.ndarray, np.ndarray]
"""[source words] and [target words], from `Lexicon.evidence`."""


def of_whole_pairs(pairs: WordPairs, log_ratios: Sequence[np.ndarray]) -> np.ndarray:
    """[pairs], from `Counterparts.log_ratios`. The two sides tell of the same links, so they are averaged."""
    return np.asarray(np.mean([side.words.sums(own) for side, own in zip(pairs.sides, log_ratios, strict=True)], 0))


@dataclass(frozen=True)
class Counterparts:
    """Both are [sides, folds, vocabulary]: how often a word occurs outside a fold, and how often with a counterpart."""

    seen: np.ndarray
    matched: np.ndarray

    @classmethod
    def learn(cls, pairs: WordPairs, evidence: WordEvidence, size: int) -> "Counterparts":
        """Misaligned pairs would make every word look unreliable, so each round leaves out those of the last."""

        def count(rows: np.ndarray) -> "Counterparts":
            seen, matched = [], []
            for side, own in zip(pairs.sides, evidence, strict=True):
                words = side.words
                folds, counted = np.repeat(pairs.folds, words.lengths), np.repeat(rows, words.lengths)
                seen.append(count_outside_folds(words.values, folds, size, counted))
                matched.append(count_outside_folds(words.values, folds, size, counted & (own > EXPLAINED)))
            return cls(np.array(seen), np.array(matched))

        learnt = count(np.ones(len(pairs), bool))
        for _ in range(_ROUNDS - 1):
            learnt = count(of_whole_pairs(pairs, learnt.log_ratios(pairs, evidence)) > -STRONG_EVIDENCE)
        return learnt

    def log_ratios(self, pairs: WordPairs, evidence: WordEvidence) -> list[np.ndarray]:
        """[source words] and [target words]: log(p(word's match or miss | translation) / p(it | unrelated text))."""
        rates, known_shares = [], []
        for index, side in enumerate(pairs.sides):
            cells = index, np.repeat(pairs.folds, side.words.lengths), side.words.values
            seen = self.seen[cells]
            rates.append((self.matched[cells] / (seen + _PRIOR_MISSES)).clip(max=_MOST_RATE) * side.is_lettered)
            known_shares.append(side.words.sums(seen / (seen + 1)) / side.words.lengths.clip(1))
        log_ratios = []
        for side, own, rate, other_known in zip(pairs.sides, evidence, rates, known_shares[::-1], strict=True):
            # The counterpart may be one of the other side's unknown words, where it would not be seen.
            expected = rate * np.repeat(other_known, side.words.lengths)
            lifts = np.where(own > EXPLAINED, np.exp(own.clip(max=MOST_PER_WORD)), 0)
            log_ratios.append(np.log(1 - expected + expected * lifts))
        return log_ratios
