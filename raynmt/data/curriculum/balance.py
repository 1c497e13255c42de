"""The shares of directions, or of languages: temperature sampling, with a cap on how often a small one repeats."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raynmt.config.schema import BalanceConfig
from raynmt.data.manifest import TrainedDirection


@dataclass(frozen=True)
class Balance:
    """`sizes` [directions] counts pairs. An epoch draws that many in all, and none over `max_repeats` times."""

    sizes: np.ndarray
    max_repeats: float

    def by_temperature(self, temperature: float) -> np.ndarray:
        """[directions]: shares in proportion to `size^(1/T)` (Arivazhagan et al. 2019), within the cap."""
        return self.capped(self.sizes ** (1 / temperature))

    def first_shares(self, config: BalanceConfig, directions: Sequence[TrainedDirection]) -> np.ndarray:
        """[directions]: the shares of the pairs that a run starts with.

        Competence divides the target tokens, since those are what an update costs. Otherwise a corpus of long sentences
        would take most of every batch, however little it had to gain.
        """
        if config.by == "temperature":
            return self.by_temperature(config.temperature)
        lengths = np.array([each.target_tokens / each.pairs for each in directions])
        return self.capped((self.sizes * lengths) ** (1 / config.temperature) / lengths)

    def capped(self, weights: np.ndarray) -> np.ndarray:
        """[directions]: shares that add up to 1. What the cap takes from some goes to the others, by `weights`."""
        limits = self.max_repeats * self.sizes / self.sizes.sum()
        is_capped = limits == 0
        while True:
            free = np.where(is_capped, 0.0, weights)
            if not free.any():  # The others have all reached the cap, so those without weight must take the rest.
                free = np.where(is_capped, 0.0, self.sizes)
            if not free.any():
                return np.asarray(limits / limits.sum())
            shares = np.where(is_capped, limits, free / free.sum() * (1 - limits[is_capped].sum()))
            if not (shares > limits).any():
                return shares
            is_capped |= shares > limits
