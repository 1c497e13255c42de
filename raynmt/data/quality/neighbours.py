"""What a pair's neighbours say about it: a hidden Markov model over the order of the file.

A pair is either in a bad block, where nearly all pairs are misaligned, or outside, where each is misaligned by chance.
How often blocks begin and end is learnt by Baum-Welch. Where bad pairs are scattered, it learns that they never begin.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from raynmt.data.quality.lexical.contrast import LEAST_SHARE, sigmoid

BAD_IN_BLOCK = 0.995
_MOST_PER_PAIR = 8.0  # No pair is surer than this, in log odds.
_FIRST_ENTRY, _MOST_ENTRY = 1e-4, 0.01
_FIRST_EXIT, _MOST_EXIT = 0.02, 0.1
_ROUNDS = 4


@dataclass(frozen=True)
class Neighbourhood:
    """Both are [pairs]: the chance of being in a block, by all pairs and by all but the pair itself.

    `scattered_share` is the share of misaligned pairs outside blocks.
    """

    in_block: np.ndarray
    in_block_by_others: np.ndarray
    scattered_share: float


def _predict(likelihoods: np.ndarray, entry: float, exit: float) -> np.ndarray:
    """[pairs]: the odds of being in a block, given the pairs before. A two-state chain is the same backwards."""

    def step(odds: float, likelihood: float) -> float:
        odds *= likelihood
        return (entry + odds * (1 - exit)) / (1 - entry + odds * exit)

    return np.fromiter(itertools.accumulate(likelihoods[:-1].tolist(), step, initial=entry / exit), float)


def find_neighbourhood(log_ratios: np.ndarray, share: float) -> Neighbourhood:
    """`log_ratios` [pairs] is log(p(pair | good) / p(pair | misaligned)), and `share` the corpus's of such pairs."""
    ratios = np.exp(log_ratios.clip(-_MOST_PER_PAIR, _MOST_PER_PAIR))
    entry, exit, scattered = _FIRST_ENTRY, _FIRST_EXIT, share
    for _ in range(_ROUNDS):
        outside = scattered + (1 - scattered) * ratios
        likelihoods = (BAD_IN_BLOCK + (1 - BAD_IN_BLOCK) * ratios) / outside
        before, after = _predict(likelihoods, entry, exit), _predict(likelihoods[::-1], entry, exit)[::-1]
        by_others = np.log(before * after * exit / entry)
        in_block = sigmoid(by_others + np.log(likelihoods))

        # The chance that a block begins at a pair is that of being in one, times that of having come from outside.
        entries = (in_block[1:] * entry / (entry + (before * likelihoods)[:-1] * (1 - exit))).sum()
        pairs_outside = (1 - in_block).sum() + 1
        entry = min((entries + 0.1) / (pairs_outside + 0.1 / _FIRST_ENTRY), _MOST_ENTRY)
        exit = min((entries + 1) / (in_block.sum() + 1 / _FIRST_EXIT), _MOST_EXIT)
        scattered = float(np.clip(((1 - in_block) * scattered / outside).sum() / pairs_outside, LEAST_SHARE, share))
    return Neighbourhood(in_block, sigmoid(by_others), scattered)
