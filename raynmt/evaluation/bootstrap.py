"""raynmt's only significance test: the two-sided paired bootstrap (Koehn 2004), over sentences and seeds."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

SIGNIFICANCE = 0.05
_RESAMPLES = 1000
_SEED = 12345  # sacreBLEU's seed, so that the resamples and the confidence intervals are the same as its own.


@dataclass(frozen=True)
class Difference:
    """A system's score minus the baseline's. 95% of the resampled differences lie from `low` to `high`."""

    value: float
    low: float
    high: float
    p_value: float

    @property
    def is_significant(self) -> bool:
        """True exactly when the confidence interval does not contain 0."""
        return self.p_value < SIGNIFICANCE


def _interval(samples: np.ndarray) -> tuple[float, float]:
    ordered, tail = np.sort(samples), _RESAMPLES // 40
    return float(ordered[tail]), float(ordered[-1 - tail])


@dataclass(frozen=True)
class Resampled:
    """`score` is a system's mean over its seeds, and `samples` [seeds, resamples] its scores on the resamples."""

    score: float
    samples: np.ndarray

    @classmethod
    def of(cls, statistics: np.ndarray, score_of: Callable[[np.ndarray], float]) -> "Resampled":
        """Resample `statistics` [seeds, sentences, counts], whose sums `score_of` scores. All systems are paired."""
        rng, sentences = np.random.default_rng(_SEED), statistics.shape[1]
        samples = np.empty((len(statistics), _RESAMPLES))
        for resample in range(_RESAMPLES):
            times_drawn = np.bincount(rng.choice(sentences, sentences), minlength=sentences)
            samples[:, resample] = [score_of(totals) for totals in times_drawn @ statistics]
        return cls(float(np.mean([score_of(totals) for totals in statistics.sum(axis=1)])), samples)

    @property
    def margin(self) -> float:
        """Half the width of the score's 95% confidence interval over sentences."""
        low, high = _interval(self.samples.mean(axis=0))
        return (high - low) / 2

    def _with_drawn_seeds(self, rng: np.random.Generator) -> np.ndarray:
        drawn = rng.integers(len(self.samples), size=self.samples.shape)
        return np.asarray(np.take_along_axis(self.samples, drawn, axis=0).mean(axis=0))

    def against(self, baseline: "Resampled") -> Difference:
        """The p-value is twice the fraction of resamples in which the difference has its rarer sign, or is 0."""
        rng = np.random.default_rng(_SEED)
        differences = self._with_drawn_seeds(rng) - baseline._with_drawn_seeds(rng)
        smaller_tail = int(min((differences <= 0).sum(), (differences >= 0).sum()))
        p_value = min(1.0, max(1, 2 * smaller_tail) / (_RESAMPLES + 1))
        return Difference(self.score - baseline.score, *_interval(differences), p_value)
