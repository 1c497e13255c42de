"""Pairs from records, as JSON, Parquet and Hugging Face datasets have them."""

import itertools
from collections.abc import Iterator, Mapping

from raynmt.corpus.readers import columns, tables
from raynmt.corpus.readers.corpus_file import CorpusFile, Pair
from raynmt.corpus.readers.direction import LanguageFilter
from raynmt.errors import InputError

Record = tuple[int, object]  # Its number, and its value. None stands for a blank line.


def read_records(records: Iterator[Record], file: CorpusFile) -> Iterator[Pair]:
    """Records are objects, flat or with a `translation` object, or else lists that are the rows of a table."""
    for number, record in records:
        if record is None:
            yield "", ""
            continue
        from_here = itertools.chain([(number, record)], records)
        if isinstance(record, list):
            yield from tables.read_rows(_rows(from_here, file), file)
        else:
            yield from _read_objects(_fields(number, record, file), from_here, file)


def _text(value: object, number: int, file: CorpusFile, field: str = "each side") -> str:
    if isinstance(value, list | dict | bytes):
        raise InputError(f"{file.name}, record {number}: {field} must hold text.")
    return "" if value is None else str(value)


def _rows(records: Iterator[Record], file: CorpusFile) -> Iterator[tables.Row]:
    for number, record in records:
        if not isinstance(record, list | None):
            raise InputError(f"{file.name}, record {number}: expected a list, like the first record.")
        yield number, [_text(value, number, file) for value in record or []]


def _fields(number: int, record: object, file: CorpusFile) -> Mapping[str, object]:
    if not isinstance(record, Mapping):
        raise InputError(f"{file.name}, record {number}: expected an object with both sides of a pair.")
    translation = record.get("translation")
    return translation if isinstance(translation, Mapping) else record


def _read_objects(first: Mapping[str, object], records: Iterator[Record], file: CorpusFile) -> Iterator[Pair]:
    names = list(first)
    example = [[value if isinstance(value, str) else "" for value in first.values()]]
    sides = columns.named_sides(names, example, file)
    if sides is None:
        raise columns.not_found(names, example, file)
    source_key, target_key = names[sides[0]], names[sides[1]]
    language_keys = [None if index is None else names[index] for index in columns.language_columns(names, sides, file)]
    language_filter = LanguageFilter(file)
    for number, record in records:
        if record is None:
            yield "", ""
            continue
        fields = _fields(number, record, file)
        if source_key not in fields or target_key not in fields:
            file.passed_over[f"without both {source_key} and {target_key}"] += 1
        source = _text(fields.get(source_key), number, file, source_key)
        target = _text(fields.get(target_key), number, file, target_key)
        if not any(language_keys):
            yield source, target
            continue
        source_label, target_label = (key and _text(fields.get(key), number, file, key) for key in language_keys)
        if pair := language_filter.select((source, target), (source_label, target_label)):
            yield pair
    language_filter.check_any_accepted()
