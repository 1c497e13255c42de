"""Competence for each direction: its share of the stream follows how much it still has to gain.

Say that a direction's loss falls as a power of the tokens that it has seen. Then the mean loss of all directions falls
fastest when each one's share of the tokens is in proportion to the recent fall of its own loss (Jiang
et al. 2024, "Adaptive data optimization"). Here that fall is measured on validation pairs, so a direction that has
begun to overfit shows none, and gives way.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raynmt.data.curriculum.balance import Balance

PROBE_PAIRS = 64
"""A probe scores at most so many validation pairs of each direction, by teacher forcing."""

_TRAINING_PER_PROBE = 50  # The ratio of their times.
_PROBE_COST = 0.5  # Of scoring a pair, where training on one costs 1.
_STEPS_PER_DIRECTION = 25  # The fewest between two probes. A direction may need a batch of its own, however small.
_PROBES_PER_DOUBLING = 4
_DECIMALS = 3  # Of a loss. Layouts agree on it to far more, and so choose the same shares.
_LEAST_TYPICAL_FALL = 0.02  # In nats. Smaller changes are mostly noise, and should move the shares little.
_MEMORY = 0.7  # The weight of the earlier probes in a direction's gain.
_LOWEST_FACTOR, _HIGHEST_FACTOR = 0.1, 3.0  # No direction is forgotten, and none takes over on one lucky probe.


@dataclass(frozen=True)
class ProbeSchedule:
    """The steps that are probed. They depend on sizes and not on timing, so all layouts probe alike."""

    interval: int

    @classmethod
    def of(cls, valid_pairs: Sequence[int], batch_pairs: float) -> "ProbeSchedule":
        """`valid_pairs` is [directions]."""
        probed_pairs = sum(min(PROBE_PAIRS, pairs) for pairs in valid_pairs)
        steps = _TRAINING_PER_PROBE * _PROBE_COST * probed_pairs / batch_pairs
        return cls(_STEPS_PER_DIRECTION * max(len(valid_pairs), math.ceil(steps / _STEPS_PER_DIRECTION)))

    def is_due(self, step: int) -> bool:
        """The interval doubles as the run does, or the loss's ever smaller falls would be lost in its noise."""
        doublings = (step // self.interval // (2 * _PROBES_PER_DOUBLING)).bit_length()
        return step % (self.interval << doublings) == 0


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
        if is_probed.any():
            typical = max(_LEAST_TYPICAL_FALL, np.abs(falls[is_probed]).mean())
            gains[is_probed] = _MEMORY * gains[is_probed] + (1 - _MEMORY) * falls[is_probed] / typical
            gains[~is_probed] = gains[is_probed].mean()
        return DirectionGains(rounded, gains.tolist())

    def shares(self, balance: Balance, first_shares: np.ndarray) -> np.ndarray:
        """[directions]: the shares that the run began with, each raised or lowered by its gain less the mean gain.

        A ratio of the two would swing widely once the losses have levelled off, and all gains are near 0.
        """
        factors = 1 + np.array(self.gains) - np.mean(self.gains)
        return balance.capped(first_shares * np.clip(factors, _LOWEST_FACTOR, _HIGHEST_FACTOR))
