"""Calibration: from a scorer's own scale to log likelihood ratios of good against bad.

The negative examples are the corpus's sources, paired with random targets. Some scores do not depend on the pairing,
such as a user's column or a measure of domain. For those, the threshold is at a valley of the scores' histogram.
"""

from dataclasses import dataclass

import numpy as np

from raynmt.data.quality.classifier import fit_classifier, logit
from raynmt.data.quality.records import NO_BAD_GROUP, TOO_SMALL
from raynmt.data.quality.scorer import MIN_PAIRS_TO_JUDGE, Prior

_KNOTS = 65
_BINS = 24
_MAX_VALLEY_HEIGHT = 0.6  # As a fraction of the height of the lower of its two peaks.
_MIN_VALLEY_DEVIATIONS = 4  # How far a valley must lie below that peak, in standard deviations of the counts.
_MAX_BAD_FRACTION = 0.8  # A larger low mode is the ordinary pairs, below a few outstanding ones.
_MAX_LOG_RATIO_GAP = 20.0  # Between the means of the two modes.


@dataclass(frozen=True)
class Calibration:
    """An increasing piecewise linear function through the points (`scores`, `log_ratios`)."""

    scores: list[float]
    log_ratios: list[float]
    prior: Prior
    detects_misalignment: bool = False
    """Whether randomly paired sentences score lower, so that the scorer can also find a block's offset."""

    def apply(self, scores: np.ndarray) -> np.ndarray:
        """Beyond its ends the function still rises a little, so that all pairs keep their order."""
        beyond = (scores - scores.clip(self.scores[0], self.scores[-1])) / (np.ptp(self.scores) or 1)
        return np.interp(scores, self.scores, self.log_ratios) + np.arctan(beyond)


def _empirical_cdf(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two arrays [knots]: some quantiles of the scores, and the fraction of all scores that is below each."""
    knots, ordered = np.unique(np.quantile(scores, np.linspace(0, 1, _KNOTS))), np.sort(scores)
    return knots, (ordered.searchsorted(knots) + ordered.searchsorted(knots, "right")) / (2 * len(scores))


def _against_negatives(scores: np.ndarray, negatives: np.ndarray) -> Calibration | None:
    if not len(negatives):
        return None
    knots, cdf = _empirical_cdf(np.append(scores, negatives))
    # Ranks suit a skewed scale, and the scores themselves keep the gap between two modes. The classifier gets both.
    knot_features = np.column_stack([cdf, (knots - knots[0]) / (np.ptp(knots) or 1)])

    def features(values: np.ndarray) -> np.ndarray:
        return np.column_stack([np.interp(values, knots, feature) for feature in knot_features.T])

    classifier = fit_classifier(features(scores), features(negatives))
    if classifier.share is None:
        return None
    log_ratios = classifier.log_ratios(knot_features).tolist()
    return Calibration(knots.tolist(), log_ratios, Prior(classifier.share), detects_misalignment=True)


def _valley(scores: np.ndarray) -> float | None:
    """The score at the deepest significant valley between two peaks of the histogram."""
    values, counts = np.unique(scores, return_counts=True)
    if len(values) == 2:
        return float(values.mean())
    if len(values) > _BINS:  # Ratings such as 1 to 5 have a bin each, or every gap would be a valley.
        inner = scores.clip(*np.quantile(scores, [0.002, 0.998]))
        counts, edges = np.histogram(inner, min(_BINS, len(values) // 4))
        values = (edges[1:] + edges[:-1]) / 2
    peaks = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    is_valley = counts <= _MAX_VALLEY_HEIGHT * peaks
    is_valley &= peaks - counts >= _MIN_VALLEY_DEVIATIONS * np.sqrt(peaks + counts)
    is_valley &= np.cumsum(counts) <= _MAX_BAD_FRACTION * len(scores)
    if not is_valley.any():
        return None
    heights = np.where(is_valley, (counts + 1) / (peaks + 1), np.inf)
    deepest = values[heights == heights.min()]
    return float(deepest[len(deepest) // 2])


def _at_valley(scores: np.ndarray) -> Calibration | None:
    threshold = _valley(scores)
    if threshold is None or (scores < threshold).mean() > _MAX_BAD_FRACTION:
        return None
    low, high = scores[scores < threshold], scores[scores >= threshold]
    noise_rate, gap = len(low) / len(scores), high.mean() - low.mean()
    # The slope is that of two Gaussians with equal variance. The posterior odds are even at the threshold.
    variance = noise_rate * low.var() + (1 - noise_rate) * high.var()
    slope = gap / max(variance, gap**2 / _MAX_LOG_RATIO_GAP)
    ends = np.array([scores.min(), scores.max()])
    return Calibration(ends.tolist(), (slope * (ends - threshold) + logit(noise_rate)).tolist(), Prior(noise_rate))


def calibrate(scores: np.ndarray, negatives: np.ndarray) -> Calibration:
    """Fit a calibration to the finite `scores` of a sample of a corpus, and those of randomly paired `negatives`."""
    is_large = len(scores) >= MIN_PAIRS_TO_JUDGE
    if is_large and (found := _against_negatives(scores, negatives) or _at_valley(scores)):
        return found
    knots, cdf = _empirical_cdf(scores if len(scores) else np.zeros(1))
    log_ratios = [logit(fraction) for fraction in cdf]
    return Calibration(knots.tolist(), log_ratios, Prior(note=NO_BAD_GROUP if is_large else TOO_SMALL))
