"""A sentence's difficulty is the sum of a cost for each of its source tokens."""

import numpy as np


def token_costs(measure: str, counts: np.ndarray | None, norms: np.ndarray | None) -> np.ndarray:
    """[vocabulary], from two arrays [vocabulary]: each token's count in the corpus, and its word vector's norm."""
    assert counts is not None
    if measure == "length":  # Platanios et al. 2019.
        return np.ones(len(counts))
    if measure == "rarity":  # Platanios et al. 2019: minus the log of the unigram probability.
        return np.asarray(-np.log(np.maximum(counts, 1) / counts.sum()))
    assert measure == "norm" and norms is not None  # Liu et al. 2020.
    return norms


def _ranks(values: np.ndarray) -> np.ndarray:
    """Ranks from 1. Equal values share the mean of their ranks."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - (counts - 1) / 2)[inverse])


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float | None:
    """Spearman's correlation, or None if either is constant."""
    if np.ptp(first) == 0 or np.ptp(second) == 0:
        return None
    return round(float(np.corrcoef(_ranks(first), _ranks(second))[0, 1]), 3)
