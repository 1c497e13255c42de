"""Which row groups a window holds: a function of the seed, the window's index and its competence, and nothing else.

The eligible shards are the *pool*. A *cycle* deals the pool's row groups out over a few consecutive windows, each group
to exactly one, so all eligible pairs are equally likely. At full competence a cycle is an epoch.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

_FULL_FACTOR = 8  # Windows lengthen once competence has stopped moving.
_FULL_MOST_PAIRS = 500_000

Selection = list[tuple[int, list[int]]]
"""Shards, each with some of its row groups."""


@dataclass(frozen=True)
class Shards:
    """Each quantile shard's rows and row groups, easiest first."""

    rows: tuple[int, ...]
    groups: tuple[int, ...]


@dataclass(frozen=True)
class Window:
    index: int
    pool: int  # How many shards are eligible.


@dataclass(frozen=True)
class WindowPlan:
    shards: Shards
    seed: int
    window_pairs: int
    fewest_pairs: int

    @cached_property
    def _ends(self) -> np.ndarray:
        return np.cumsum(self.shards.rows)

    @property
    def whole(self) -> int:
        return len(self.shards.rows)

    def pool_for(self, competence: float) -> int:
        """Round competence down to whole shards, but not below the smallest pool."""
        eligible = np.searchsorted(self._ends / self._ends[-1], competence, side="right")
        return min(self.whole, max(int(eligible), int(np.searchsorted(self._ends, self.fewest_pairs)) + 1))

    def competence(self, window: Window) -> float:
        return float(self._ends[window.pool - 1] / self._ends[-1])

    def _wanted_pairs(self, pool: int) -> int:
        if pool < self.whole:
            return self.window_pairs
        return max(self.window_pairs, min(_FULL_FACTOR * self.window_pairs, _FULL_MOST_PAIRS))

    def cycle(self, pool: int) -> int:
        """How many windows share the pool."""
        return int(np.clip(round(self._ends[pool - 1] / self._wanted_pairs(pool)), 1, sum(self.shards.groups[:pool])))

    def passes(self, window: Window) -> int:
        """How often a pool smaller than a window is gone through."""
        return 1 if window.pool == self.whole else max(1, round(self.window_pairs / self._ends[window.pool - 1]))

    def after(self, window: Window, pool: int) -> Window:
        """The next window. The first at full competence skips to the start of an epoch."""
        index = window.index + 1
        if window.pool < pool == self.whole:
            index += -index % self.cycle(pool)
        return Window(index, pool)

    def select(self, window: Window) -> Selection:
        """Each shard's groups are spread evenly over the cycle, so a window draws on the shards in proportion."""
        length = self.cycle(window.pool)
        cycle, slot = divmod(window.index, length)
        rng = np.random.default_rng([self.seed, cycle, window.pool])
        phases = (rng.permutation(window.pool) + rng.random()) / window.pool
        selection = []
        for shard, groups in enumerate(self.shards.groups[: window.pool]):
            slots = np.minimum(((rng.permutation(groups) + phases[shard]) * length / groups).astype(int), length - 1)
            if chosen := np.flatnonzero(slots == slot).tolist():
                selection.append((shard, chosen))
        return selection
