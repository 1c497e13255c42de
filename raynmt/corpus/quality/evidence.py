"""Scores on the one scale that verdicts are made from."""

from dataclasses import dataclass

import numpy as np

from raynmt.corpus.quality.contrast import LEAST_SHARE, log_odds_of

LEAST_PAIRS = 500  # A smaller corpus keeps all its pairs.


@dataclass(frozen=True)
class Evidence:
    """What each pair says for itself. Every array is [pairs].

    `log_ratios` is log(p(pair | good) / p(pair | misaligned)), or NaN for no opinion. Neighbours add to it.
    `other_log_odds` is that the pair has none of the faults that its neighbours say nothing about.
    """

    log_ratios: np.ndarray
    other_log_odds: np.ndarray
    wrong_language: np.ndarray

    @classmethod
    def of(cls, log_ratios: np.ndarray) -> "Evidence":
        return cls(log_ratios, np.full(len(log_ratios), np.inf), np.zeros(len(log_ratios), bool))

    def log_odds(self, prior_log_odds: np.ndarray | float) -> np.ndarray:
        """[pairs]: that a pair is good, given the log odds that it is aligned before it is looked at."""
        return -np.logaddexp(-np.nan_to_num(self.log_ratios) - prior_log_odds, -self.other_log_odds)


@dataclass(frozen=True)
class Prior:
    """The `share` of a corpus that is misaligned. With a `note`, which says why, the corpus keeps all its pairs."""

    share: float = LEAST_SHARE
    note: str | None = None

    @property
    def log_odds(self) -> float:
        return -log_odds_of(self.share)
