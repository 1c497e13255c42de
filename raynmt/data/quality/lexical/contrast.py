"""Tells good pairs from one kind of bad pair, given the corpus's pairs, which are both, and bad ones made on purpose.

This is logistic regression on positive and unlabelled data (Ward et al. 2009). If `share` of the corpus is bad,

    p(x | corpus) / p(x | made) = share + (1 - share) * exp(weights . x).

Hardly any good pair scores as low as the worst made ones, so the pairs that do give the share (Storey 2002).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

LEAST_SHARE = 1e-3
_MOST_SHARE = 0.9
_QUANTILES = (0.25, 0.5, 0.75)
# Features tell nothing unless this share of the corpus, and this share of its good pairs, beat nearly all made ones.
_LEAST_CLEARLY_GOOD, _LEAST_POWER = 0.15, 0.4
_PENALTY = 1.0
_ROUNDS, _NEWTON_STEPS = 3, 12


def sigmoid(x: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -x))


def log_odds_of(probability: float) -> float:
    return float(np.log(probability / (1 - probability)))


@dataclass(frozen=True)
class Contrast:
    """`share` is None if the features cannot tell the corpus from the made pairs."""

    weights: list[float]
    bias: float
    share: float | None

    def log_ratios(self, features: np.ndarray) -> np.ndarray:
        """[rows]: log(p(features | good) / p(features | bad)), from [rows, features]."""
        return (features * self.weights).sum(1) + self.bias

    def log_odds(self, features: np.ndarray) -> np.ndarray:
        """[rows]: that a pair is good. It is infinite if nothing can be told."""
        if self.share is None:
            return np.full(len(features), np.inf)
        return self.log_ratios(features) - log_odds_of(self.share)


def _fit(x: np.ndarray, is_real: np.ndarray, share: float, weights: np.ndarray) -> np.ndarray:
    """Fisher scoring, with steps halved until they help."""
    balance = log_odds_of(is_real.mean())

    def logits(weights: np.ndarray) -> np.ndarray:
        return np.logaddexp(np.log(share), np.log1p(-share) + x @ weights) + balance

    def loss(weights: np.ndarray) -> float:
        return np.logaddexp(0, np.where(is_real, -1, 1) * logits(weights)).sum() + _PENALTY / 2 * weights @ weights

    lowest = loss(weights)
    for _ in range(_NEWTON_STEPS):
        predicted = sigmoid(logits(weights))
        slopes = x * sigmoid(x @ weights - log_odds_of(share))[:, None]
        curvature = slopes.T * (predicted * (1 - predicted)) @ slopes + _PENALTY * np.eye(len(weights))
        step = np.linalg.solve(curvature, slopes.T @ (is_real - predicted) - _PENALTY * weights)
        while (reached := loss(weights + step)) > lowest and np.abs(step).max() > 1e-6:
            step /= 2
        weights, gain, lowest = weights + step, lowest - reached, reached
        if gain < 0.01:
            break
    return weights


def _fit_rising(x: np.ndarray, is_real: np.ndarray, share: float, weights: np.ndarray, rising: slice) -> np.ndarray:
    """Leave out features until none in `rising` has a negative weight, which would not carry over to other faults."""
    used = np.ones(len(weights), bool)
    while True:
        weights = weights * used
        weights[used] = _fit(x[:, used], is_real, share, weights[used])
        if (weights[rising] >= 0).all():
            return weights
        used[rising] &= weights[rising] >= 0


def _estimate_share(real_scores: np.ndarray, made_scores: np.ndarray, quantiles: Sequence[float]) -> float:
    """Each cut gives an estimate. Good pairs can only inflate it, so the least is taken."""
    cuts = np.quantile(made_scores, quantiles)
    shares = (real_scores[:, None] <= cuts).mean(0) / (made_scores[:, None] <= cuts).mean(0)
    return float(np.clip(shares.min(), LEAST_SHARE, _MOST_SHARE))


def fit_contrast(
    real: np.ndarray, made: np.ndarray, unsigned: int = 0, quantiles: Sequence[float] = _QUANTILES
) -> Contrast:
    """Both are [rows, features]. More is better in all but the first `unsigned` features.

    The share is estimated at these `quantiles` of the made pairs' scores.
    """
    if not len(real) or not len(made):
        return Contrast([0.0] * real.shape[1], 0.0, None)
    features = np.concatenate([real, made])
    means, scales = features.mean(0), features.std(0) + 1e-9
    x = np.column_stack([(features - means) / scales, np.ones(len(features))])
    is_real = np.arange(len(x)) < len(real)

    weights, share = np.zeros(x.shape[1]), LEAST_SHARE
    for _ in range(_ROUNDS):
        weights = _fit_rising(x, is_real, share, weights, slice(unsigned, -1))
        real_scores, made_scores = x[is_real] @ weights, x[~is_real] @ weights
        share = _estimate_share(real_scores, made_scores, quantiles)
    clearly_good = (real_scores > np.quantile(made_scores, 0.98)).mean()
    is_telling = clearly_good >= max(_LEAST_CLEARLY_GOOD, _LEAST_POWER * (1 - share))
    plain = weights[:-1] / scales
    return Contrast(plain.tolist(), float(weights[-1] - plain @ means), share if is_telling else None)
