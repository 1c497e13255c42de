"""A classifier of clean against noisy pairs, learnt from an unlabelled corpus and from synthetic negative examples.

This is logistic regression on positive and unlabelled data (Ward et al. 2009), where the labelled class is the noise.
If a fraction `noise_rate` of the corpus is noisy, then for the features x,

    p(x | corpus) / p(x | negative) = noise_rate + (1 - noise_rate) * exp(weights . x).

Hardly any clean pair scores as low as the worst negatives, so the pairs that do give the noise rate (Storey 2002).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

MIN_NOISE_RATE, _MAX_NOISE_RATE = 1e-3, 0.9
_QUANTILES = (0.25, 0.5, 0.75)
# The features separate the classes if these fractions, of the corpus and of its clean pairs, beat nearly all negatives.
_MIN_CLEARLY_CLEAN, _MIN_POWER = 0.15, 0.4
_L2_PENALTY = 1.0
_ROUNDS, _NEWTON_STEPS = 3, 12


def sigmoid(x: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -x))


def logit(probability: float) -> float:
    return float(np.log(probability / (1 - probability)))


@dataclass(frozen=True)
class NoiseClassifier:
    """`share` is the estimated noise rate, or None if the features cannot tell the corpus from the negatives."""

    weights: list[float]
    bias: float
    share: float | None

    def log_ratios(self, features: np.ndarray) -> np.ndarray:
        """[rows]: log(p(features | clean) / p(features | noisy)), from [rows, features]."""
        return (features * self.weights).sum(1) + self.bias

    def log_odds(self, features: np.ndarray) -> np.ndarray:
        """[rows]: the log odds that a pair is clean. They are infinite if the features cannot tell."""
        if self.share is None:
            return np.full(len(features), np.inf)
        return self.log_ratios(features) - logit(self.share)


def _fit(x: np.ndarray, in_corpus: np.ndarray, noise_rate: float, weights: np.ndarray) -> np.ndarray:
    """Fisher scoring from these `weights`, for `x` [rows, features]. A step is halved until it lowers the loss."""
    class_balance = logit(in_corpus.mean())

    def logits(weights: np.ndarray) -> np.ndarray:
        return np.logaddexp(np.log(noise_rate), np.log1p(-noise_rate) + x @ weights) + class_balance

    def loss(weights: np.ndarray) -> float:
        return np.logaddexp(0, np.where(in_corpus, -1, 1) * logits(weights)).sum() + _L2_PENALTY / 2 * weights @ weights

    lowest = loss(weights)
    for _ in range(_NEWTON_STEPS):
        predicted = sigmoid(logits(weights))
        jacobian = x * sigmoid(x @ weights - logit(noise_rate))[:, None]
        fisher = jacobian.T * (predicted * (1 - predicted)) @ jacobian + _L2_PENALTY * np.eye(len(weights))
        step = np.linalg.solve(fisher, jacobian.T @ (in_corpus - predicted) - _L2_PENALTY * weights)
        while (reached := loss(weights + step)) > lowest and np.abs(step).max() > 1e-6:
            step /= 2
        weights, gain, lowest = weights + step, lowest - reached, reached
        if gain < 0.01:
            break
    return weights


def _fit_monotonic(
    x: np.ndarray, in_corpus: np.ndarray, noise_rate: float, weights: np.ndarray, constrained: slice
) -> np.ndarray:
    """Drop features until no `constrained` one has a negative weight, which would not generalise to real noise."""
    used = np.ones(len(weights), bool)
    while True:
        weights = weights * used
        weights[used] = _fit(x[:, used], in_corpus, noise_rate, weights[used])
        if (weights[constrained] >= 0).all():
            return weights
        used[constrained] &= weights[constrained] >= 0


def _estimate_noise_rate(corpus_scores: np.ndarray, negative_scores: np.ndarray, quantiles: Sequence[float]) -> float:
    """Each quantile gives an estimate. Clean pairs can only inflate it, so the lowest is taken."""
    thresholds = np.quantile(negative_scores, quantiles)
    estimates = (corpus_scores[:, None] <= thresholds).mean(0) / (negative_scores[:, None] <= thresholds).mean(0)
    return float(np.clip(estimates.min(), MIN_NOISE_RATE, _MAX_NOISE_RATE))


def fit_classifier(
    corpus: np.ndarray, negatives: np.ndarray, unconstrained: int = 0, quantiles: Sequence[float] = _QUANTILES
) -> NoiseClassifier:
    """Both arrays are [rows, features]. Higher must be better in all but the first `unconstrained` features.

    The noise rate is estimated at these `quantiles` of the negatives' scores.
    """
    if not len(corpus) or not len(negatives):
        return NoiseClassifier([0.0] * corpus.shape[1], 0.0, None)
    features = np.concatenate([corpus, negatives])
    means, scales = features.mean(0), features.std(0) + 1e-9
    x = np.column_stack([(features - means) / scales, np.ones(len(features))])
    in_corpus = np.arange(len(x)) < len(corpus)

    weights, noise_rate = np.zeros(x.shape[1]), MIN_NOISE_RATE
    for _ in range(_ROUNDS):
        weights = _fit_monotonic(x, in_corpus, noise_rate, weights, slice(unconstrained, -1))
        corpus_scores, negative_scores = x[in_corpus] @ weights, x[~in_corpus] @ weights
        noise_rate = _estimate_noise_rate(corpus_scores, negative_scores, quantiles)
    clearly_clean = (corpus_scores > np.quantile(negative_scores, 0.98)).mean()
    separates = clearly_clean >= max(_MIN_CLEARLY_CLEAN, _MIN_POWER * (1 - noise_rate))
    unscaled = weights[:-1] / scales
    return NoiseClassifier(unscaled.tolist(), float(weights[-1] - unscaled @ means), noise_rate if separates else None)
