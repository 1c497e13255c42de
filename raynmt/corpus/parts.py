"""Out-of-core work in parts: Parquet files, and tasks that commit and resume."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raynmt.ragged import Ragged
from raynmt.storage import Location

PART_PAIRS = 200_000  # What one task holds in memory.

Mapper = Callable[[Callable[[int], None], Sequence[int]], None]
"""Runs a task for each index, anywhere and in any order. `cluster.data` has the one on Ray Data."""


def in_turn(task: Callable[[int], None], indices: Sequence[int]) -> None:
    """The `Mapper` that needs no cluster."""
    for index in indices:
        task(index)


def part_file(folder: Location, index: int) -> Location:
    return folder / f"{index:05}.parquet"


def _commit(task: Callable[[int], Any], folder: Location, index: int) -> None:
    (folder / f"{index:05}.json").write_json(task(index))


def run_stage(mapper: Mapper, task: Callable[[int], Any], count: int, folder: Location) -> Iterable[Any]:
    """Run the tasks that an earlier try has not committed in `folder`. Each returns JSON, which is yielded."""
    done = {file.name for file in folder.children()}
    if pending := [index for index in range(count) if f"{index:05}.json" not in done]:
        mapper(functools.partial(_commit, task, folder), pending)
    return ((folder / f"{index:05}.json").read_json() for index in range(count))


def write_groups(file: Location, table: pa.Table, bounds: Sequence[int] | None = None) -> None:
    """Write the rows between each two `bounds` as one row group, even if there are none."""
    bounds = [0, len(table)] if bounds is None else bounds
    with (
        file.writing() as path,
        pq.ParquetWriter(path, table.schema, compression="zstd", write_statistics=False, use_dictionary=False) as out,
    ):
        for index in range(len(bounds) - 1):
            rows = table.slice(bounds[index], bounds[index + 1] - bounds[index])
            out.write_table(rows, row_group_size=max(1, len(rows)))


def read_groups(file: Location, groups: Sequence[int] | None = None) -> pa.Table:
    with file.open() as stream:
        parquet = pq.ParquetFile(stream)
        return parquet.read_row_groups(range(parquet.num_row_groups) if groups is None else groups, use_threads=False)


def to_column(ids: Ragged) -> pa.Array:
    return pa.ListArray.from_arrays(np.append(ids.starts, len(ids.values)).astype(np.int32), ids.values)


def from_column(column: pa.ChunkedArray) -> Ragged:
    lists = column.combine_chunks()
    return Ragged(lists.flatten().to_numpy(), lists.value_lengths().to_numpy().astype(np.int64))
