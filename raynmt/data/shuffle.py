"""A shuffle as in MapReduce: an all-to-all exchange of rows between tasks, through one file for each sender.

A file starts with the offsets of its receivers' blocks, which are Arrow streams. A receiver thus reads only its own
bytes. Parquet would add a footer that describes all blocks, which in a large corpus is larger than one block.
"""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from raynmt.storage.location import Location

_OFFSET = np.dtype("<i8")


def _file(folder: Location, sender: int) -> Location:
    return folder / f"{sender:05}.blocks"


def _block(rows: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_stream(sink, rows.schema, options=options) as stream:
        stream.write_table(rows)
    return sink.getvalue()


def scatter(folder: Location, sender: int, table: pa.Table, receivers: np.ndarray, count: int) -> None:
    """Write this sender's file. `receivers` [rows] says which of the `count` receivers gets each row of `table`."""
    order = np.argsort(receivers, kind="stable")
    table = table.take(order)
    bounds = np.searchsorted(receivers[order], np.arange(count + 1)).tolist()
    blocks = [_block(table.slice(start, end - start)) for start, end in itertools.pairwise(bounds)]
    header_bytes = (count + 1) * _OFFSET.itemsize
    offsets = np.cumsum([header_bytes, *map(len, blocks)], dtype=_OFFSET)
    _file(folder, sender).write_bytes(b"".join([offsets.tobytes(), *blocks]))


def gather(folder: Location, senders: int, receiver: int) -> pa.Table:
    """The rows that were sent to `receiver`, in the order of their senders."""

    def read(sender: int) -> pa.Table:
        with _file(folder, sender).open() as file:
            start, end = np.frombuffer(file.read_at(2 * _OFFSET.itemsize, receiver * _OFFSET.itemsize), _OFFSET)
            return pa.ipc.open_stream(file.read_at(end - start, start)).read_all()

    with ThreadPoolExecutor(folder.parallel_reads) as pool:
        return pa.concat_tables(pool.map(read, range(senders)))
