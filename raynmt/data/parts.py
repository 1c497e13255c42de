"""Work on a corpus that is larger than memory: Parquet files of one part each, and stages of tasks that can resume.

A stage has one task for each part. A task ends by writing its result as JSON, which marks it as done.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raynmt.errors import DamagedFile
from raynmt.models.ragged import Ragged
from raynmt.storage import records
from raynmt.storage.location import Location
from raynmt.storage.records import Record

PART_PAIRS = 200_000  # What one task holds in memory.

Mapper = Callable[[Callable[[int], None], Sequence[int]], None]
"""Runs a task for each index, anywhere and in any order. `cluster.data` has the one on Ray Data."""


def in_turn(task: Callable[[int], None], indices: Sequence[int]) -> None:
    """The `Mapper` that needs no cluster."""
    for index in indices:
        task(index)


def part_file(folder: Location, index: int) -> Location:
    return folder / f"{index:05}.parquet"


def _run_and_record(task: Callable[[int], object], folder: Location, index: int) -> None:
    (folder / f"{index:05}.json").write_json(records.to_json(task(index)))


def run_stage(
    mapper: Mapper, task: Callable[[int], Record], kind: type[Record], count: int, folder: Location
) -> Iterator[Record]:
    """Run those of the `count` tasks that have no result in `folder` yet, and yield every result as a `kind`."""
    done = {file.name for file in folder.children()}
    if pending := [index for index in range(count) if f"{index:05}.json" not in done]:
        mapper(functools.partial(_run_and_record, task, folder), pending)
    return ((folder / f"{index:05}.json").read_record(kind) for index in range(count))


def write_groups(file: Location, table: pa.Table, bounds: Sequence[int] | None = None) -> None:
    """Write the rows between each two `bounds` as one row group, even if there are none."""
    bounds = [0, len(table)] if bounds is None else bounds
    options = {"compression": "zstd", "write_statistics": False, "use_dictionary": False, "write_page_checksum": True}
    with file.writing() as path, pq.ParquetWriter(path, table.schema, **options) as out:
        for index in range(len(bounds) - 1):
            rows = table.slice(bounds[index], bounds[index + 1] - bounds[index])
            out.write_table(rows, row_group_size=max(1, len(rows)))


@contextlib.contextmanager
def _open_parquet(file: Location) -> Iterator[pq.ParquetFile]:
    try:
        with file.open() as stream:
            yield pq.ParquetFile(stream, page_checksum_verification=True)
    except FileNotFoundError as error:
        raise DamagedFile(f"{file} is missing. Restore it from a copy.") from error
    except (pa.ArrowInvalid, OSError) as error:
        # Arrow reports a bad page as an OSError too. One from the system, or from a remote store, may pass.
        if isinstance(error, OSError) and (error.errno or not file.is_local):
            raise
        raise DamagedFile(f"{file} is damaged ({error}). Restore it from a copy.") from error


def count_rows(file: Location) -> int:
    with _open_parquet(file) as parquet:
        return int(parquet.metadata.num_rows)


def read_groups(file: Location, groups: Sequence[int] | None = None) -> pa.Table:
    with _open_parquet(file) as parquet:
        return parquet.read_row_groups(range(parquet.num_row_groups) if groups is None else groups, use_threads=False)


def read_rows(file: Location, rows: np.ndarray) -> pa.Table:
    """Read the rows with these indices, from only the row groups that hold them."""
    with _open_parquet(file) as parquet:
        sizes = [parquet.metadata.row_group(index).num_rows for index in range(parquet.num_row_groups)]
        group_of_row = np.repeat(np.arange(len(sizes)), sizes)
        groups = np.unique(group_of_row[rows])
        rows_read = np.flatnonzero(np.isin(group_of_row, groups))
        return parquet.read_row_groups(groups.tolist(), use_threads=False).take(np.searchsorted(rows_read, rows))


def to_column(ids: Ragged) -> pa.Array:
    """Token ids as an Arrow column, with a list for each sentence."""
    return pa.ListArray.from_arrays(np.append(ids.starts, len(ids.values)).astype(np.int32), ids.values)


def from_column(column: pa.ChunkedArray) -> Ragged:
    lists = column.combine_chunks()
    return Ragged(lists.flatten().to_numpy(), lists.value_lengths().to_numpy().astype(np.int64))
