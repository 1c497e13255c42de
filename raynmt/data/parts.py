"""Out-of-core processing: a corpus is split into parts, which are Parquet files that each fit in memory.

A *stage* runs one task for each part. A task ends by writing its result as JSON, which marks it as done, so an
interrupted stage resumes where it stopped.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raynmt.errors import DamagedFile
from raynmt.models.ragged import Ragged
from raynmt.storage import records
from raynmt.storage.location import Location
from raynmt.storage.records import Record

PART_PAIRS = 200_000  # The most pairs that one task holds in memory.
SIDES = ("source", "target")

Item = TypeVar("Item")
Mapper = Callable[[Callable[[int], None], Sequence[int]], None]
"""Runs a task for each index, on any node and in any order. `raynmt.cluster` has the one that uses Ray Data."""


def in_turn(task: Callable[[int], None], indices: Sequence[int]) -> None:
    """The `Mapper` that runs the tasks one after another in this process."""
    for index in indices:
        task(index)


def split_into_parts(
    items: Iterable[Item], characters_of: Callable[[Item], int], max_items: int, max_characters: int
) -> Iterator[list[Item]]:
    """Group consecutive items. The limit on characters bounds a group's memory, however long the lines are."""
    part: list[Item] = []
    characters = 0
    for item in items:
        part.append(item)
        characters += characters_of(item)
        if len(part) == max_items or characters > max_characters:
            yield part
            part, characters = [], 0
    if part:
        yield part


def part_file(folder: Location, index: int) -> Location:
    return folder / f"{index:05}.parquet"


def result_file(folder: Location, index: int) -> Location:
    return folder / f"{index:05}.json"


def _run_and_record(task: Callable[[int], object], folder: Location, index: int) -> None:
    result_file(folder, index).write_json(records.to_json(task(index)))


def run_stage(
    mapper: Mapper, task: Callable[[int], Record], kind: type[Record], count: int, folder: Location
) -> Iterator[Record]:
    """Run those of the `count` tasks that have no result in `folder` yet, and yield every result as a `kind`."""
    done = {file.name for file in folder.children()}
    if pending := [index for index in range(count) if result_file(folder, index).name not in done]:
        mapper(functools.partial(_run_and_record, task, folder), pending)
    return (result_file(folder, index).read_record(kind) for index in range(count))


def write_groups(file: Location, table: pa.Table, bounds: Sequence[int] | None = None) -> None:
    """Write the rows between each two consecutive `bounds` as one Parquet row group, even if it is empty."""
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
        # Arrow reports a bad page as an OSError too. One from the system or a remote store may be transient.
        if isinstance(error, OSError) and (error.errno or not file.is_local):
            raise
        raise DamagedFile(f"{file} is damaged ({error}). Restore it from a copy.") from error


def count_rows(file: Location) -> int:
    with _open_parquet(file) as parquet:
        return int(parquet.metadata.num_rows)


def read_groups(file: Location, groups: Sequence[int] | None = None, columns: list[str] | None = None) -> pa.Table:
    with _open_parquet(file) as parquet:
        groups = range(parquet.num_row_groups) if groups is None else groups
        return parquet.read_row_groups(groups, columns, use_threads=False)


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


def sentences_of(table: pa.Table) -> tuple[list[str], list[str]]:
    """The sources and the targets of a table of text."""
    return table["source"].to_pylist(), table["target"].to_pylist()


def byte_lengths(table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Two arrays [rows]: the lengths of the sources and of the targets in UTF-8."""
    return pc.binary_length(table["source"]).to_numpy(), pc.binary_length(table["target"]).to_numpy()
