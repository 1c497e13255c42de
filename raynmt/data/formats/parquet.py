"""Pairs from a Parquet file."""

import io
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from raynmt.data.formats.corpus_file import CorpusFile, Pair
from raynmt.data.formats.tables.records import read_records
from raynmt.errors import InputError
from raynmt.storage.archives import seekable


def read(stream: io.BufferedReader, file: CorpusFile) -> Iterator[Pair]:
    return read_records(enumerate(_records(stream, file), 1), file)


def _records(stream: io.BufferedReader, file: CorpusFile) -> Iterator[object]:
    try:
        with seekable(stream) as content:
            for batch in pq.ParquetFile(content).iter_batches(10_000):
                yield from batch.to_pylist()
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{file.name} is not a readable Parquet file: {error}") from error
