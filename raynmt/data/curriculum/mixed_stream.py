"""The stream of a corpus in many directions, which mixes them by a vector of shares.

Each direction is an endless sequence of its own: pass after pass over its *pool*, the easiest part of it that the
competence allows. A pass takes the pool's row groups in a random order, a *block* of them at a time, and each block's
pairs in a random order. A window takes the next pairs of every direction, as many as its share. So no pair repeats
before all others of its direction have been seen, whatever the shares do, and memory holds one block of each large one.
"""

import dataclasses
import itertools
import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raynmt.config.schema import Config
from raynmt.data.corpus import PreparedCorpus, to_pairs
from raynmt.data.curriculum.balance import Balance
from raynmt.data.curriculum.batching import Pairs
from raynmt.data.curriculum.stream import MAX_MEAN_COPIES, LoadedWindow, Position, Reader, Stream
from raynmt.data.curriculum.windows import MAX_ROWS_READ, Cursor, Shards, Window, WindowPlan

_COMPETENCE_STEPS = 100
# A row group's pairs are of similar difficulty, so a block has several. A block is left when its pool grows, and so is
# smaller until the curriculum has ended.
_MIN_BLOCK_GROUPS, _MIN_FINAL_BLOCK_GROUPS = 2, 16
_MAX_RESIDENT_GROUPS = 32  # A direction with no more row groups is read once, and stays in memory.
_PLAIN_PASSES = 2  # A direction may be seen so many times more than the whole corpus before its subwords are sampled.
_ROUNDING, _GROUP_ORDER, _ROW_ORDER = range(2, 5)  # These set apart the random streams of one seed.


@dataclass
class _Block:
    """The stored rows of some of one direction's row `groups`. `shuffled` has them as they are drawn under `key`."""

    groups: list[int]
    stored: pa.Table
    key: tuple[object, ...] = ()
    shuffled: pa.Table | None = None


class MixedStream(Stream):
    """An epoch has as many pairs as all directions together. `balance` has their sizes, with the corpora's weights."""

    def __init__(self, corpus: PreparedCorpus, config: Config, read: Reader, position: Position | None) -> None:
        super().__init__(corpus, config, read, position)
        manifest, kept = corpus.manifest, self._selection.final_pairs()
        self.balance = Balance(manifest.sum_by_direction(corpus.weights * kept), config.balance.max_repeats)
        self.first_shares = self.balance.first_shares(config.balance, manifest.directions)
        self._distinct_pairs = manifest.sum_by_direction(kept)

        groups = corpus.row_groups(config.curriculum.measure)
        self._shards, self._groups, self._band_ends = (groups[name].to_numpy() for name in ("shard", "group", "cdf"))
        self._group_rows, directions = groups["rows"].to_numpy(), groups["direction"].to_numpy()
        self._group_counts = np.bincount(directions)
        self._first_groups = np.cumsum(self._group_counts) - self._group_counts
        self._mean_group_rows = np.bincount(directions, self._group_rows) / self._group_counts

        # Within a direction only the weights' ratios matter, so their mean is brought between 1 and a few.
        mean_weights = self.balance.sizes / self._distinct_pairs
        largest = np.zeros(len(manifest.directions) + 1)  # The last is for the index -1.
        np.maximum.at(largest, manifest.direction_indices, corpus.weights[:, None])
        self._weight_scales = np.minimum(1 / np.minimum(1, largest[:-1]), MAX_MEAN_COPIES / mean_weights)
        self._pairs_per_group = self.balance.sizes * self._weight_scales / self._group_counts
        self._corpus_weights = corpus.weights
        self._blocks: dict[int, _Block] = {}
        self._resident: dict[int, pa.Table] = {}

        if position is None:
            self.set_shares(self.first_shares)
            cursors = (Cursor(),) * len(manifest.directions)
            self.position.window = dataclasses.replace(
                self.position.window, shares=self.position.shares, cursors=cursors
            )

    @property
    def shares(self) -> np.ndarray:
        """[directions]: each one's share of the pairs in the current window."""
        return np.array(self.position.window.shares)

    def set_shares(self, shares: np.ndarray) -> None:
        """Mix by these `shares` [directions] from the next window on. `balance.capped` applies the cap on repeats."""
        if shares.shape != self.balance.sizes.shape or not (shares >= 0).all() or not 0 < shares.sum() < math.inf:
            raise ValueError(f"expected a share for each of {len(self.balance.sizes)} directions, but got {shares}")
        position = self.position
        position.shares = tuple((shares / shares.sum()).tolist())
        if position.coming is not None:
            position.coming = dataclasses.replace(position.coming, shares=position.shares)

    def _count_epoch(self, weighted_pairs: np.ndarray) -> float:
        return float(self._manifest.sum_by_direction(weighted_pairs).sum())

    def _make_plan(self, for_all_pairs: WindowPlan, selection_progress: float) -> WindowPlan:
        """Here a plan only rounds the competence. Its shards are not files, but percentiles of the selected pairs."""
        ends = (
            np.arange(_COMPETENCE_STEPS + 1) * self._selection.pairs_at(selection_progress).sum() // _COMPETENCE_STEPS
        )
        shards = Shards(tuple(np.diff(ends).tolist()), (1,) * _COMPETENCE_STEPS)
        return dataclasses.replace(for_all_pairs, shards=shards, selection_progress=selection_progress)

    def _next_window(self, competence: float, selection_progress: float) -> Window:
        cursors = self._request(self.position.window).result().cursors
        window = super()._next_window(competence, selection_progress)
        return dataclasses.replace(window, shares=self.position.shares, cursors=cursors)

    def _pools(self, competence: float) -> np.ndarray:
        """[directions]: how many row groups the competence allows. Each direction has at least its first band."""
        limits = np.maximum(competence, self._band_ends[self._first_groups])
        return np.add.reduceat(self._band_ends <= np.repeat(limits, self._group_counts), self._first_groups, dtype=int)

    def _block_lengths(self, window: Window, wanted: np.ndarray) -> np.ndarray:
        """[directions]: the row groups of a new block, which is to last one window, or after the curriculum several."""
        plan = self._plan_at(window.narrowing)
        pairs = wanted * plan.wanted_pairs(window.pool) / plan.window_pairs
        affordable = np.array(window.shares) * max(MAX_ROWS_READ, plan.window_pairs) / self._mean_group_rows
        least = _MIN_FINAL_BLOCK_GROUPS if plan.is_final(window.pool) else _MIN_BLOCK_GROUPS
        return np.asarray(np.maximum(least, np.ceil(np.minimum(pairs / self._pairs_per_group, affordable))), int)

    @staticmethod
    def _in_block(cursor: Cursor, pool: int, length: int) -> Cursor:
        """The cursor in a block that has pairs left. A larger `pool` starts a new pass."""
        if cursor.pool < pool or cursor.start == cursor.pool:
            cursor = Cursor(max(pool, cursor.pool), cursor.passes + 1, drawn=cursor.drawn)
        if cursor.stop == cursor.start:
            cursor = dataclasses.replace(cursor, stop=min(cursor.pool, cursor.start + length))
        return cursor

    def _read_blocks(self, cursors: dict[int, Cursor]) -> None:
        """Have these directions' blocks in memory. The missing ones are read at once, since a read is slow to start."""
        missing: dict[int, list[int]] = {}
        for direction, cursor in sorted(cursors.items()):
            block = self._blocks.get(direction)
            if block is None or block.key[:-1] != (cursor.pool, cursor.passes, cursor.start, cursor.stop):
                rng = np.random.default_rng([self._config.train.seed, direction, cursor.passes, _GROUP_ORDER])
                chosen = np.sort(rng.permutation(cursor.pool)[cursor.start : cursor.stop])
                groups = (self._first_groups[direction] + chosen).tolist()
                if block is None or block.groups != groups:
                    missing[direction] = groups
        is_small = self._group_counts <= _MAX_RESIDENT_GROUPS
        unread = {
            direction: self._all_groups(direction) if is_small[direction] else groups
            for direction, groups in missing.items()
            if direction not in self._resident
        }
        tables = self._read_groups(unread) if unread else {}
        self._resident |= {direction: table for direction, table in tables.items() if is_small[direction]}
        for direction, groups in missing.items():
            if is_small[direction]:
                own = self._all_groups(direction)
                tables[direction] = self._resident[direction].filter(
                    np.repeat(np.isin(own, groups), self._group_rows[own])
                )
            self._blocks[direction] = _Block(groups, tables[direction])

    def _all_groups(self, direction: int) -> list[int]:
        return list(range(first := self._first_groups[direction], first + self._group_counts[direction]))

    def _read_groups(self, groups: dict[int, list[int]]) -> dict[int, pa.Table]:
        """The rows of these row `groups` of each direction. The directions and their groups are in ascending order."""
        by_shard = itertools.groupby(itertools.chain(*groups.values()), self._shards.__getitem__)
        table = self._read(self._folder, [(int(shard), self._groups[list(own)].tolist()) for shard, own in by_shard])
        bounds = itertools.accumulate((self._group_rows[own].sum() for own in groups.values()), initial=0)
        # A slice would keep all of the table in memory for as long as any direction's block lasts.
        return {
            direction: table.take(np.arange(start, stop))
            for direction, (start, stop) in zip(groups, itertools.pairwise(bounds), strict=True)
        }

    def _shuffled_block(self, direction: int, cursor: Cursor, selection_progress: float) -> pa.Table:
        """The block's selected pairs in a random order, each as often as the weight of its corpus says."""
        block, key = (
            self._blocks[direction],
            (cursor.pool, cursor.passes, cursor.start, cursor.stop, selection_progress),
        )
        if block.key != key or block.shuffled is None:
            table = self._selection.filter(block.stored, selection_progress)
            rng = np.random.default_rng([self._config.train.seed, direction, cursor.passes, _ROW_ORDER, cursor.start])
            weights = self._corpus_weights[table["corpus"].to_numpy()] * self._weight_scales[direction]
            copies = (weights + rng.random(len(table))).astype(int)
            block.key, block.shuffled = key, table.take(rng.permutation(np.repeat(np.arange(len(table)), copies)))
        return block.shuffled

    def _pairs_by_share(self, window: Window) -> np.ndarray:
        """[directions]. They are rounded at random, so that even a share of less than one pair is right on average."""
        offset = np.random.default_rng([self._config.train.seed, window.index, 0, _ROUNDING]).random()
        ends = np.cumsum(window.shares)
        return np.diff((ends / ends[-1] * self.position.window_pairs + offset).astype(int), prepend=0)

    def _subword_sampling(self, pairs: Pairs, window: Window) -> np.ndarray:
        """A direction that repeats far more than the corpus would be learnt by heart, so its pairs are varied."""
        rates, config = super()._subword_sampling(pairs, window), self._config
        if config.train.init_from:
            return rates
        drawn = np.array([each.drawn for each in window.cursors])
        extra_passes = drawn / self._distinct_pairs - drawn.sum() / self._distinct_pairs.sum()
        return np.maximum(rates, (config.balance.subword_sampling * (extra_passes >= _PLAIN_PASSES))[pairs.directions])

    def _load(self, window: Window) -> LoadedWindow:
        competence, lacking = self._plan_at(window.narrowing).competence(window), self._pairs_by_share(window)
        pools, lengths = self._pools(competence), self._block_lengths(window, lacking)
        cursors, barren_groups, taken = list(window.cursors), np.zeros(len(pools), int), []
        while directions := np.flatnonzero(lacking).tolist():
            current = {each: self._in_block(cursors[each], int(pools[each]), int(lengths[each])) for each in directions}
            self._read_blocks(current)
            for direction, cursor in current.items():
                block = self._shuffled_block(direction, cursor, window.narrowing)
                taken.append(block.slice(min(cursor.row, len(block)), lacking[direction]))
                lacking[direction] -= len(taken[-1])
                row, drawn = cursor.row + len(taken[-1]), cursor.drawn + len(taken[-1])
                start, row = (cursor.stop, 0) if row >= len(block) else (cursor.start, row)
                cursors[direction] = dataclasses.replace(cursor, start=start, row=row, drawn=drawn)
                # If data selection has left nothing of a whole pool, the direction goes on to harder pairs.
                barren_groups[direction] = 0 if len(block) else barren_groups[direction] + cursor.stop - cursor.start
                if barren_groups[direction] >= cursor.pool:
                    pools[direction] = min(2 * cursor.pool, self._group_counts[direction])

        pairs = to_pairs(pa.concat_tables(taken))
        # A pool is rounded to whole bands. The sentence weights need quantiles that end at the competence.
        pool_ends = self._band_ends[self._first_groups + np.array([max(1, each.pool) for each in cursors]) - 1]
        pairs = dataclasses.replace(pairs, cdf=pairs.cdf / pool_ends[pairs.directions] * competence)
        loaded = self._in_batches(pairs, window, np.ones(len(self._corpus_weights)), passes=1)
        return dataclasses.replace(loaded, cursors=tuple(cursors))


def open_stream(corpus: PreparedCorpus, config: Config, read: Reader, position: Position | None) -> Stream:
    """The stream that suits the corpus, at a stored `position` or else at its start."""
    return (MixedStream if corpus.manifest.directions else Stream)(corpus, config, read, position)
