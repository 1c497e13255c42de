"""Turns each way of naming a corpus into one stream of pairs."""

import json
from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from raynmt.config.schema import Corpus, DataConfig, HubCorpus, TableCorpus
from raynmt.corpus import demo, hubs
from raynmt.corpus.naming import expand, is_name
from raynmt.corpus.tables import Pair, Table, read_delimited, read_records
from raynmt.corpus.tmx import read_tmx
from raynmt.errors import InputError
from raynmt.storage import Location
from raynmt.text import COMPRESSIONS, decode_lines, normalize, open_bytes, read_lines, zip_lines


def _read_aligned(source: str, target: str, encoding: str) -> Iterator[Pair]:
    sources, targets = expand(source), expand(target)
    if len(sources) != len(targets):
        raise InputError(f"{source} names {len(sources)} files, but {target} {len(targets)}. Each needs its partner.")
    for files in zip(sources, targets, strict=True):
        yield from _without_blank_end(zip_lines([read_lines(file, encoding) for file in files], list(files)))


def _json_records(lines: Iterator[str], name: Location) -> Iterator[tuple[int, Any]]:
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)
    for number, line in enumerate(lines, 1):
        try:
            record = decoder.decode(line) if line.strip() else None
            if "\\ud" in line.lower():
                json.dumps(record, ensure_ascii=False).encode()  # Half a surrogate pair fails here.
        except (ValueError, RecursionError) as error:
            raise InputError(f"{name}, line {number}: not JSON text ({error}). Put one object on each line.") from error
        yield number, record


def _parquet_records(stream: IO[bytes], name: Location) -> Iterator[dict[str, Any]]:
    if name.name.lower().endswith(COMPRESSIONS):
        raise InputError(f"{name}: Parquet is read by seeking, and is compressed already. Unpack it first.")
    try:
        for batch in pq.ParquetFile(stream).iter_batches(10_000):
            yield from batch.to_pylist()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{name} is not a readable Parquet file: {error}") from error


def _read_file(file: Location, table: Table) -> Iterator[Pair]:
    if file.is_folder():
        yield from read_records(enumerate(hubs.dataset_records(HubCorpus(dataset=str(file)), table.key), 1), table)
        return
    with open_bytes(file) as (stream, content):
        ending = content.rpartition(".")[2].lower()
        lines = decode_lines(stream, file, table.data.encoding)
        if ending == "tmx":
            yield from read_tmx(stream, table)
        elif ending == "parquet":
            yield from read_records(enumerate(_parquet_records(stream, file), 1), table)
        elif ending in ("jsonl", "ndjson", "json"):
            yield from read_records(_json_records(lines, file), table)
        elif ending in ("xlsx", "xls", "ods"):
            raise InputError(f"{file} is a spreadsheet. Save it as CSV in UTF-8.")
        else:
            yield from read_delimited(lines, table, is_csv=ending == "csv")


def _without_blank_end(pairs: Iterator[Any]) -> Iterator[Pair]:
    blanks = 0
    for source, target in pairs:
        if source.strip() or target.strip():
            yield from [("", "")] * blanks
            yield source, target
            blanks = 0
        else:
            blanks += 1


def _read(corpus: Corpus, data: DataConfig, key: str) -> Iterator[Pair]:
    if isinstance(corpus, tuple):
        yield from _read_aligned(*corpus, data.encoding)
    elif isinstance(corpus, HubCorpus):
        table = Table(TableCorpus(file=corpus.dataset), data, key)
        yield from read_records(enumerate(hubs.dataset_records(corpus, key), 1), table)
    elif isinstance(corpus, str) and is_name(corpus):
        is_demo = corpus in demo.SIZES
        yield from demo.generate(corpus) if is_demo else _read_aligned(*hubs.test_set_files(corpus, data), "utf-8")
    else:
        spec = TableCorpus(file=corpus) if isinstance(corpus, str) else corpus
        for file in expand(spec.file):
            table = Table(spec.model_copy(update={"file": str(file)}), data, key)
            yield from _without_blank_end(_read_file(file, table))


def read_pairs(corpus: Corpus, data: DataConfig, key: str) -> Iterator[Pair]:
    """Yield the normalised pairs of the corpus that the config has under `key`. Either side may be blank."""
    empty = True
    for source, target in _read(corpus, data, key):
        empty = False
        yield normalize(source), normalize(target)
    if empty:
        files = " and ".join(corpus) if isinstance(corpus, tuple) else corpus
        raise InputError(f"{key} is empty: there is no text in {files}. Give a corpus with sentences in it.")
