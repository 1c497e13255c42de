"""Which row groups a window holds: a function of the seed, the window's index, the competence and data selection.

The corpus is stored in shards by difficulty, and each shard in Parquet row groups. A *window* is the data that is in
memory at one time: the shuffle buffer. The shards that the competence allows are the *pool*. A *cycle* is a few
consecutive windows that hold each of the pool's row groups exactly once, so all eligible pairs are equally likely.
At full competence a cycle is an epoch.

Data selection leaves out some rows of every shard. A plan is for one selection progress, and counts only selected rows.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

# At full competence, windows grow by this factor, up to this many pairs.
_FULL_COMPETENCE_GROWTH = 8
_FULL_COMPETENCE_MAX_PAIRS = 500_000
MAX_ROWS_READ = 1_000_000  # For one window, however few of them are selected.

RowGroups = list[tuple[int, list[int]]]
"""Shard indices, each with the indices of some of its row groups."""


@dataclass(frozen=True)
class Shards:
    """Each quantile shard's rows and row groups, easiest first."""

    rows: tuple[int, ...]
    groups: tuple[int, ...]


@dataclass(frozen=True)
class Cursor:
    """Where a stream of many directions stands in one of them: see `mixed_stream`.

    The direction's `pool` is its first so many row groups. It has been begun `passes` times, each in another random
    order. The current block is the row groups from `start` to `stop` in that order, and `row` of its pairs are used.
    The run has `drawn` so many pairs of the direction in all.
    """

    pool: int = 0
    passes: int = 0
    start: int = 0
    stop: int = 0
    row: int = 0
    drawn: int = 0


@dataclass(frozen=True)
class Window:
    """Checkpoints store this record."""

    index: int
    pool: int  # How many shards are eligible.
    narrowing: float = 1.0  # The selection progress: see `data_selection`.
    # Under `data.directions`, each direction's share of the pairs, and where its pairs start.
    shares: tuple[float, ...] = ()
    cursors: tuple[Cursor, ...] = field(default=(), hash=False)


@dataclass(frozen=True)
class WindowPlan:
    """`window_pairs` is the target size of a window, and `min_pool_pairs` the minimum size of a pool.

    `shards` counts the rows that are selected at this `selection_progress`. `stored_rows` counts all, if that is more.
    """

    shards: Shards
    seed: int
    window_pairs: int
    min_pool_pairs: int
    selection_progress: float = 1.0
    stored_rows: tuple[int, ...] | None = None

    @cached_property
    def _cumulative_rows(self) -> np.ndarray:
        return np.cumsum(self.shards.rows)

    @property
    def full_pool(self) -> int:
        """The pool at full competence."""
        return len(self.shards.rows)

    def pool_for(self, competence: float) -> int:
        """Round competence down to whole shards, but not below the smallest pool."""
        eligible = np.searchsorted(self._cumulative_rows / self._cumulative_rows[-1], competence, side="right")
        smallest = np.searchsorted(self._cumulative_rows, max(1, self.min_pool_pairs)) + 1
        return min(self.full_pool, int(max(eligible, smallest)))

    def _pool_pairs(self, pool: int) -> int:
        return int(self._cumulative_rows[pool - 1])

    def competence(self, window: Window) -> float:
        """The fraction of the corpus that is in the window's pool."""
        return self._pool_pairs(window.pool) / self._pool_pairs(self.full_pool)

    def cdf_among_selected(self, cdf: np.ndarray) -> np.ndarray:
        """[pairs]: convert difficulty quantiles among all pairs to quantiles among the selected pairs."""
        if self.stored_rows is None:
            return cdf
        stored, selected = np.cumsum((0, *self.stored_rows)), np.cumsum((0, *self.shards.rows))
        return np.asarray(np.interp(cdf, stored / stored[-1], selected / selected[-1]))

    def is_final(self, pool: int) -> bool:
        return pool == self.full_pool and self.selection_progress == 1

    def wanted_pairs(self, pool: int) -> int:
        if not self.is_final(pool):
            return self.window_pairs
        return max(self.window_pairs, min(_FULL_COMPETENCE_GROWTH * self.window_pairs, _FULL_COMPETENCE_MAX_PAIRS))

    def cycle(self, pool: int) -> int:
        """How many windows share the pool."""
        windows = round(self._pool_pairs(pool) / self.wanted_pairs(pool))
        if self.stored_rows:
            windows = max(windows, round(sum(self.stored_rows[:pool]) / max(MAX_ROWS_READ, self.window_pairs)))
        return int(np.clip(windows, 1, sum(self.shards.groups[:pool])))

    def passes(self, window: Window) -> int:
        """How many passes a window makes over its pairs. That is more than one if the pool is smaller than a window."""
        if window.pool == self.full_pool:
            return 1
        return max(1, round(self.window_pairs / self._pool_pairs(window.pool)))

    def after(self, window: Window, pool: int) -> Window:
        """The next window in this plan. The first one after the curriculum skips to the start of an epoch."""
        index = window.index + 1
        if self.is_final(pool) and (window.pool < pool or window.narrowing < 1):
            index += -index % self.cycle(pool)
        return Window(index, pool, self.selection_progress)

    def row_groups(self, window: Window) -> RowGroups:
        """Each shard's groups are spread evenly over the cycle, so a window draws on the shards in proportion."""
        length = self.cycle(window.pool)
        cycle, slot = divmod(window.index, length)
        rng = np.random.default_rng([self.seed, cycle, window.pool])
        # Each shard starts at another offset, so that shards with few groups do not all fall in the same windows.
        offsets = (rng.permutation(window.pool) + rng.random()) / window.pool
        row_groups = []
        for shard, groups in enumerate(self.shards.groups[: window.pool]):
            places = (rng.permutation(groups) + offsets[shard]) * length / groups
            slots = np.minimum(places.astype(int), length - 1)
            if chosen := np.flatnonzero(slots == slot).tolist():
                row_groups.append((shard, chosen))
        return row_groups
