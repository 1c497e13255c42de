"""Narrowing: from all pairs to the best, as in Wang et al. 2018 and van der Wees et al. 2017.

A pair's *grade* is its percentile by quality in its own corpus, best first: 1 to 100 among the pairs that were judged
good, and 101 to 200 among the bad. So a last grade can pick any share of a corpus, or exactly its good pairs.
"""

import math
from collections.abc import Sequence

import numpy as np

from raynmt.config.schema import QualityConfig

LAST_GOOD_GRADE = 100
LAST_GRADE = 2 * LAST_GOOD_GRADE
_STEPS = 100  # In which narrowing goes from 0 to 1.


def grade_pairs(scores: np.ndarray, is_bad: np.ndarray, corpus: np.ndarray) -> np.ndarray:
    """[pairs] of grades, from three arrays [pairs]. Equal scores get the same grade, so they stay or go together."""
    grades, groups = np.zeros(len(scores), np.uint8), 2 * corpus.astype(np.int64) + is_bad
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        better_pairs = np.searchsorted(np.sort(-scores[rows]), -scores[rows])
        grades[rows] = 1 + LAST_GOOD_GRADE * better_pairs // len(rows) + LAST_GOOD_GRADE * is_bad[rows]
    return grades


def scheduled_narrowing(config: QualityConfig, progress: float) -> float:
    """At this share of the run: 0 while all pairs are trained on, and then along a line to 1, for only the kept."""
    if progress >= config.narrow_until:
        return 1.0
    if progress <= config.narrow_from:
        return 0.0
    return math.floor(_STEPS * (progress - config.narrow_from) / (config.narrow_until - config.narrow_from)) / _STEPS


def _last_grade(share: float, good_share: float) -> int:
    """The grade up to which a corpus has this share of its pairs."""
    if share >= 1:
        return LAST_GRADE
    if share < good_share:
        return max(1, round(LAST_GOOD_GRADE * share / good_share))
    return LAST_GOOD_GRADE + round(LAST_GOOD_GRADE * (share - good_share) / (1 - good_share))


def last_grades(config: QualityConfig, good_fractions: Sequence[float], narrowing: float = 1.0) -> np.ndarray:
    """[corpora]: the worst grade that is trained on. `good_fractions` has each corpus's share of good pairs."""
    final_shares = good_fractions if config.keep == "auto" else [config.keep] * len(good_fractions)
    shares = [1 - narrowing * (1 - final) for final in final_shares]
    return np.array([_last_grade(share, good) for share, good in zip(shares, good_fractions, strict=True)])
