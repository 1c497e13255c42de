"""The ranking of a corpus in many directions. A pair is ranked in each direction that it serves, by its source there.

The shards hold one direction after another, each from its easiest pairs to its hardest. So there are as many files and
row groups as the pairs need, however many directions there are. A direction is cut into up to 100 *bands* of equal
size by difficulty. A band is in random order, and no row group crosses one.

`groups.parquet` has a row for each row group, in this order: its `shard` and its `group` there, its `direction`, its
`rows`, and `cdf`, which is the quantile within the direction at which its band ends.
"""

import dataclasses
import functools
import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raynmt.data import parts, shuffle
from raynmt.data.curriculum.sample_sort import (
    GROUPS_PER_SHARD,
    MAX_GROUP_ROWS,
    MIN_GROUP_ROWS,
    MIN_SHARDS,
    SORT_KEY,
    SampleSort,
    ShardCounts,
)
from raynmt.data.folder import PERCENTILE_COUNTS, ROW_GROUPS
from raynmt.data.manifest import RankingIndex
from raynmt.data.parts import Mapper, part_file, run_stage
from raynmt.data.threads import map_in_threads
from raynmt.storage import records

_KEY = np.dtype([("direction", np.int32), *SORT_KEY.descr])
_MAX_BANDS = 100  # So that competence moves in steps of 1%.
_MIN_SHARD_ROWS = 2000


@dataclass(frozen=True)
class _DirectionSample:
    """As `DifficultySample`, with each bound's direction first."""

    bounds: list[tuple[int, float, int]]
    index: RankingIndex


def _with_directions(table: pa.Table, keys: np.ndarray) -> np.ndarray:
    """[pairs] of `_KEY`, from [pairs] of `SORT_KEY`."""
    full = np.empty(len(table), _KEY)
    full["direction"], full["difficulty"], full["tie"] = table["direction"].to_numpy(), keys["difficulty"], keys["tie"]
    return full


def _order(keys: np.ndarray) -> np.ndarray:
    return np.lexsort((keys["tie"], keys["difficulty"], keys["direction"]))


@dataclass(frozen=True)
class DirectionSort(SampleSort):
    @property
    def _sizes(self) -> np.ndarray:
        """[directions]: the rows of each, which include the pairs that were judged bad."""
        manifest = self.corpus.manifest
        return manifest.sum_by_direction(np.array([each.pairs for each in manifest.corpora])).astype(np.int64)

    def survey(self, _: int) -> _DirectionSample:
        sample, keys = self._sample_with_keys()
        # A source may serve many directions, and the examples should show it once.
        index = self._describe(sample, keys, np.unique(keys["difficulty"], return_index=True)[1])
        keys = _with_directions(sample, keys)
        keys, rows = keys[_order(keys)], int(self._sizes.sum())
        # A shard must fit in one task's memory. Small ones have short footers, which every window reads.
        shards = min(len(keys), max(math.ceil(rows / parts.PART_PAIRS), min(MIN_SHARDS, rows // _MIN_SHARD_ROWS)))
        bounds = np.unique(keys[np.arange(1, shards) * len(keys) // shards])
        return _DirectionSample(bounds[bounds != keys[0]].tolist(), index)

    def scatter(self, part: int, bounds: np.ndarray) -> ShardCounts:
        stored = self.corpus.read_part(part)
        if self.corpus.manifest.quality:
            counts = pa.table({"pairs": self._count_percentiles(stored)})
            parts.write_groups(part_file(self.work / "scatter", part), counts)
        table = self.corpus.turned(stored)
        difficulties = self._difficulties(table)
        shards = np.searchsorted(bounds, _with_directions(table, self._keys(table, difficulties)), side="right")
        table = table.drop_columns("score").append_column("difficulty", pa.array(difficulties))
        shuffle.scatter(self.work / "scatter", part, table, shards, len(bounds) + 1)
        return ShardCounts(np.bincount(shards, minlength=len(bounds) + 1).tolist())

    def gather(self, task: int, rows: np.ndarray) -> ShardCounts:
        shards = np.array_split(np.arange(len(rows)), self.corpus.manifest.parts)[task].tolist()
        groups = map_in_threads(functools.partial(self._write_bands, rows=rows, sizes=self._sizes), shards)
        if groups:
            parts.write_groups(part_file(self.work / "gather", task), pa.concat_tables(groups))
        return ShardCounts([len(each) for each in groups])

    def _write_bands(self, shard: int, rows: np.ndarray, sizes: np.ndarray) -> pa.Table:
        """Write one shard, and return its rows of `groups.parquet`."""
        table = shuffle.gather(self.work / "scatter", self.corpus.manifest.parts, shard)
        keys = _with_directions(table, self._keys(table, table["difficulty"].to_numpy()))
        directions, own_sizes = keys["direction"], sizes[keys["direction"]]
        ranks = rows[:shard].sum() + np.argsort(_order(keys)) - (np.cumsum(sizes) - sizes)[directions]  # From 0.
        band_counts = np.clip(own_sizes // MIN_GROUP_ROWS, 1, _MAX_BANDS)
        bands = ranks * band_counts // own_sizes
        band_ends = -(-(bands + 1) * own_sizes // band_counts) / own_sizes
        order = np.lexsort((table["corpus"].to_numpy(), table["hash"].to_numpy(), bands, directions))
        table = table.drop_columns(["hash", "difficulty"]).append_column("cdf", pa.array((ranks + 1) / own_sizes))

        starts = np.flatnonzero(np.diff((directions * _MAX_BANDS + bands)[order], prepend=-1))
        group_rows = np.clip(own_sizes // band_counts // GROUPS_PER_SHARD, MIN_GROUP_ROWS, MAX_GROUP_ROWS)[order]
        bounds = []
        for start, size in zip(starts.tolist(), np.diff(starts, append=len(order)).tolist(), strict=True):
            groups = max(1, round(size / group_rows[start]))
            bounds += [start + index * size // groups for index in range(groups)]
        parts.write_groups(part_file(self.folder, shard), table.take(order), [*bounds, len(order)])
        columns = {"shard": np.full(len(bounds), shard), "group": np.arange(len(bounds))}
        columns |= {"direction": directions[order[bounds]], "rows": np.diff(bounds, append=len(order))}
        return pa.table(columns | {"cdf": band_ends[order[bounds]]})

    def build(self, mapper: Mapper) -> None:
        tasks = self.corpus.manifest.parts
        (sample,) = run_stage(mapper, self.survey, _DirectionSample, 1, self.work / "survey")
        scatter = functools.partial(self.scatter, bounds=np.array(sample.bounds, _KEY))
        scattered = run_stage(mapper, scatter, ShardCounts, tasks, self.work / "scatter")
        rows = np.sum([part.counts for part in scattered], axis=0)
        gather = functools.partial(self.gather, rows=rows)
        gathered = [each.counts for each in run_stage(mapper, gather, ShardCounts, tasks, self.work / "gather")]
        groups = [parts.read_groups(part_file(self.work / "gather", task)) for task in range(tasks) if gathered[task]]
        parts.write_groups(self.folder / ROW_GROUPS, pa.concat_tables(groups))
        if self.corpus.manifest.quality:
            files = (part_file(self.work / "scatter", task) for task in range(tasks))
            counts = sum(parts.read_groups(file)["pairs"].to_numpy() for file in files)
            parts.write_groups(self.folder / PERCENTILE_COUNTS, pa.table({"pairs": counts}))
        index = dataclasses.replace(sample.index, rows=rows.tolist(), groups=[n for each in gathered for n in each])
        (self.folder / "index.json").write_json(records.to_json(index))
        self._delete_work()
