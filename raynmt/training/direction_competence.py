"""Competence for each direction: its share of the stream follows how much it still has to gain.

Say that a direction's loss falls as a power of the pairs that it has seen. Then the mean loss of all directions falls
fastest when each one's share is in proportion to the fall of its own loss over the last doubling of its pairs (Jiang
et al. 2024, "Adaptive data optimization"). Here that fall is measured on validation pairs, so a direction that has
begun to overfit shows none, and gives way.
"""

import math
from dataclasses import dataclass

import numpy as np

from raynmt.data.curriculum.balance import Balance

PROBE_PAIRS = 64
"""A probe scores at most so many validation pairs of each direction, by teacher forcing."""

_TRAINING_PER_PROBE = 50  # The ratio of their times.
_PROBE_COST = 0.5  # Of scoring a pair, where training on one costs 1.
_SHORTEST_INTERVAL = 25  # Steps.
_DECIMALS = 3  # Of a loss. Layouts agree on it to far more, and so choose the same shares.
_MEMORY = 0.7  # The weight of the earlier probes in a direction's gain.
_LOWEST_FACTOR, _HIGHEST_FACTOR = 0.1, 3.0  # No direction is forgotten, and none takes over on one lucky probe.


def probe_interval(probed_pairs: int, batch_pairs: float) -> int:
    """The steps between two probes. They depend on sizes and not on timing, so all layouts probe alike."""
    steps = _TRAINING_PER_PROBE * _PROBE_COST * probed_pairs / batch_pairs
    return _SHORTEST_INTERVAL * max(1, math.ceil(steps / _SHORTEST_INTERVAL))


@dataclass(frozen=True)
class DirectionGains:
    """What the probes have shown so far. Checkpoints store this record. Both lists are [directions].

    `losses` are the last probe's, in nats a token, and None for a direction without validation pairs. A gain is a
    moving average of the loss's fall between two probes, over the mean change of all directions: 1 is typical.
    """

    losses: list[float | None]
    gains: list[float]

    @classmethod
    def first(cls, losses: list[float | None]) -> "DirectionGains":
        return cls([None if each is None else round(each, _DECIMALS) for each in losses], [1.0] * len(losses))

    def after(self, losses: list[float | None]) -> "DirectionGains":
        rounded, gains = self.first(losses).losses, np.array(self.gains)
        falls = np.array(self.losses, float) - np.array(rounded, float)
        is_probed = np.isfinite(falls)
        if typical := np.abs(falls[is_probed]).sum() / max(1, is_probed.sum()):
            gains[is_probed] = _MEMORY * gains[is_probed] + (1 - _MEMORY) * falls[is_probed] / typical
            gains[~is_probed] = gains[is_probed].mean()
        return DirectionGains(rounded, gains.tolist())

    def shares(self, balance: Balance, temperature: float) -> np.ndarray:
        """[directions]: the temperature's shares, each raised or lowered by its gain against the others'."""
        by_temperature, gains = balance.by_temperature(temperature), np.clip(self.gains, 0, None)
        if not gains.any():
            return by_temperature
        return balance.capped(by_temperature * np.clip(gains / gains.mean(), _LOWEST_FACTOR, _HIGHEST_FACTOR))
