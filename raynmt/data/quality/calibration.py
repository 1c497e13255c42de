"""What the scores of a scorer mean, whatever their scale.

If the scorer tells the corpus from its pairs re-paired at random, those show what bad pairs score. A user's column or
a measure of domain cannot. Then only a valley in the histogram of the scores sets a bad group apart.
"""

from dataclasses import dataclass

import numpy as np

from raynmt.data.quality.evidence import LEAST_PAIRS, Prior
from raynmt.data.quality.lexical.contrast import fit_contrast, log_odds_of
from raynmt.data.quality.records import NO_BAD_GROUP, TOO_SMALL

_KNOTS = 65
_BINS = 24
_VALLEY_DEPTH = 0.6  # The most that a valley's height may be of the lower peak's.
_VALLEY_DEVIATIONS = 4  # How far it must lie below that peak, in the counts' standard deviations.
_MOST_BAD = 0.8  # A larger low group is the ordinary pairs, beside a few outstanding ones.
_STEEPEST = 20.0


@dataclass(frozen=True)
class Calibration:
    """A rising line through the points (`scores`, `log_ratios`). `sees_alignment` if re-paired pairs score lower."""

    scores: list[float]
    log_ratios: list[float]
    prior: Prior
    sees_alignment: bool = False

    def apply(self, scores: np.ndarray) -> np.ndarray:
        """Beyond its ends the line still rises a little, so that all pairs keep their order."""
        beyond = (scores - scores.clip(self.scores[0], self.scores[-1])) / (np.ptp(self.scores) or 1)
        return np.interp(scores, self.scores, self.log_ratios) + np.arctan(beyond)


def _ranks(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some of the scores, and the share of all that is below each."""
    knots, ordered = np.unique(np.quantile(scores, np.linspace(0, 1, _KNOTS))), np.sort(scores)
    return knots, (ordered.searchsorted(knots) + ordered.searchsorted(knots, "right")) / (2 * len(scores))


def _against_repaired(real: np.ndarray, repaired: np.ndarray) -> Calibration | None:
    if not len(repaired):
        return None
    knots, ranks = _ranks(np.append(real, repaired))
    # Ranks suit a skewed scale, and the scores themselves keep the gap between two groups. The fit weighs the two.
    scales = np.column_stack([ranks, (knots - knots[0]) / (np.ptp(knots) or 1)])

    def features(scores: np.ndarray) -> np.ndarray:
        return np.column_stack([np.interp(scores, knots, scale) for scale in scales.T])

    contrast = fit_contrast(features(real), features(repaired))
    if contrast.share is None:
        return None
    return Calibration(knots.tolist(), contrast.log_ratios(scales).tolist(), Prior(contrast.share), sees_alignment=True)


def _valley(scores: np.ndarray) -> float | None:
    """The score at the deepest clear valley between two peaks of the histogram."""
    values, counts = np.unique(scores, return_counts=True)
    if len(values) == 2:
        return float(values.mean())
    if len(values) > _BINS:  # Ratings such as 1 to 5 have a bin each, or every gap would be a valley.
        inner = scores.clip(*np.quantile(scores, [0.002, 0.998]))
        counts, edges = np.histogram(inner, min(_BINS, len(values) // 4))
        values = (edges[1:] + edges[:-1]) / 2
    peaks = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    is_clear = (counts <= _VALLEY_DEPTH * peaks) & (peaks - counts >= _VALLEY_DEVIATIONS * np.sqrt(peaks + counts))
    is_clear &= np.cumsum(counts) <= _MOST_BAD * len(scores)
    if not is_clear.any():
        return None
    depths = np.where(is_clear, (counts + 1) / (peaks + 1), np.inf)
    deepest = values[depths == depths.min()]
    return float(deepest[len(deepest) // 2])


def _at_valley(scores: np.ndarray) -> Calibration | None:
    cut = _valley(scores)
    if cut is None or (scores < cut).mean() > _MOST_BAD:
        return None
    low, high = scores[scores < cut], scores[scores >= cut]
    share, gap = len(low) / len(scores), high.mean() - low.mean()
    # The slope is that for two normal groups of equal variance. The odds are even at the cut.
    variance = share * low.var() + (1 - share) * high.var()
    slope = gap / max(variance, gap**2 / _STEEPEST)
    ends = np.array([scores.min(), scores.max()])
    return Calibration(ends.tolist(), (slope * (ends - cut) + log_odds_of(share)).tolist(), Prior(share))


def calibrate(real: np.ndarray, repaired: np.ndarray) -> Calibration:
    """From the finite scores of a sample of a corpus's pairs, and of a sample that was re-paired."""
    is_large = len(real) >= LEAST_PAIRS
    if is_large and (found := _against_repaired(real, repaired) or _at_valley(real)):
        return found
    knots, ranks = _ranks(real if len(real) else np.zeros(1))
    log_ratios = [log_odds_of(rank) for rank in ranks]
    return Calibration(knots.tolist(), log_ratios, Prior(note=NO_BAD_GROUP if is_large else TOO_SMALL))
