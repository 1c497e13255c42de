"""Scores on the one scale that verdicts are made from."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from raynmt.data.quality.lexical.contrast import LEAST_SHARE, log_odds_of

LEAST_PAIRS = 500  # A smaller corpus keeps all its pairs.
STRONG_EVIDENCE = 3.0  # A log likelihood ratio: about 20 to 1.


@dataclass(frozen=True)
class Evidence:
    """What each pair says for itself. Every array is [pairs].

    `log_ratios` is log(p(pair | good) / p(pair | misaligned)), or NaN for no opinion. Neighbours add to it.
    `other_log_odds` is that the pair has none of the faults that its neighbours say nothing about.
    `is_suspect` is that the pair itself has evidence of a fault. Outside a misaligned block, no other is judged bad.
    """

    log_ratios: np.ndarray
    other_log_odds: np.ndarray
    wrong_language: np.ndarray
    is_suspect: np.ndarray

    @classmethod
    def of(cls, log_ratios: np.ndarray) -> "Evidence":
        """For a scorer that gives one number, which is then all the evidence that there is."""
        pairs = len(log_ratios)
        return cls(log_ratios, np.full(pairs, np.inf), np.zeros(pairs, bool), ~np.isnan(log_ratios))

    @classmethod
    def joined(cls, pieces: Sequence["Evidence"]) -> "Evidence":
        return cls(*(np.concatenate([getattr(piece, field.name) for piece in pieces]) for field in fields(cls)))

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
