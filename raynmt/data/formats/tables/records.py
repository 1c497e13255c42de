"""Pairs from records with named fields, as in JSON, Parquet and Hugging Face datasets."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from raynmt.data.formats.corpus_file import CorpusFile, Pair, Unit
from raynmt.data.formats.language_labels import VariantSelector
from raynmt.data.formats.tables import columns
from raynmt.data.formats.tables.language_columns import find_language_columns, labels_of
from raynmt.data.formats.tables.row_filter import TableRowFilter, is_status_column, row_status
from raynmt.data.formats.tables.rows import (
    HEAD_ROWS,
    MAX_COLUMNS,
    Row,
    read_rows,
)
from raynmt.errors import InputError

Record = tuple[int, object]  # A record's number and its value. None stands for a blank line.
_Object = Mapping[str, object]
_Path = tuple[str, ...]  # The keys that lead to a value.
_Route = tuple[str | None, ...]  # The keys of nested lists. None stands for all values of an object keyed by ids.

_MAX_DEPTH = 4
_LANGUAGE_KEYS = ("language", "lang", "locale")
_TEXT_KEYS = ("translation", "text", "sentence")


def read_records(records: Iterator[Record], file: CorpusFile) -> Iterator[Pair]:
    """Read records that are objects, each with one pair or a list of pairs, or lists that are the rows of a table."""
    for number, record in records:
        if record is None:
            yield "", ""
            continue
        from_here = itertools.chain([(number, record)], records)
        yield from (read_rows(_rows(from_here, file), file) if isinstance(record, list) else _read(from_here, file))


def _text(value: object, number: int, file: CorpusFile, field: str = "each side") -> str:
    if isinstance(value, list | dict | bytes):
        raise InputError(f"{file.name}, record {number}: {field} must hold text.")
    return "" if value is None else str(value)


def _rows(records: Iterator[Record], file: CorpusFile) -> Iterator[Row]:
    for number, record in records:
        if not isinstance(record, list | None):
            raise InputError(f"{file.name}, record {number}: expected a list, like the first record.")
        yield number, [_text(value, number, file) for value in record or []]


def _value(record: object, path: _Path) -> object:
    for key in path:
        record = record.get(key) if isinstance(record, dict) else None
    return record


def _objects(value: object, route: _Route) -> Iterator[_Object]:
    """Yield the objects at the end of the route, descending into any lists on the way."""
    if isinstance(value, list):
        for item in value:
            yield from _objects(item, route)
    elif isinstance(value, dict) and not route:
        yield value
    elif isinstance(value, dict):
        yield from _objects(list(value.values()) if route[0] is None else value.get(route[0]), route[1:])


def _variants(value: object) -> list[tuple[str, object]] | None:
    """The (language, text) variants in a value, or None if it has none.

    They are either two parallel lists, as in the Hub's `TranslationVariableLanguages`, or one list of objects.
    """
    if isinstance(value, list):
        labels, texts = ([_first_of(item, keys) for item in value] for keys in (_LANGUAGE_KEYS, _TEXT_KEYS))
        return _zipped(labels, texts)
    return _zipped(_first_of(value, _LANGUAGE_KEYS), _first_of(value, _TEXT_KEYS))


def _first_of(record: object, keys: Sequence[str]) -> object:
    return next((record[key] for key in keys if key in record), None) if isinstance(record, dict) else None


def _zipped(labels: object, texts: object) -> list[tuple[str, object]] | None:
    if not isinstance(labels, list) or not isinstance(texts, list) or len(labels) != len(texts):
        return None
    if not all(isinstance(label, str) for label in labels) or not any(isinstance(text, str) for text in texts):
        return None
    return list(zip(labels, texts, strict=True))


@dataclass(frozen=True)
class _FieldTable:
    """Objects viewed as a table: each column name has a path, and `rows` has the values of the first objects."""

    paths: dict[str, _Path]
    rows: list[list[str]]

    @classmethod
    def of(cls, objects: Sequence[_Object], is_flattened: bool) -> "_FieldTable":
        """With `is_flattened`, the fields of nested objects become columns too, with names such as `title_en`."""
        paths: dict[str, _Path] = {}
        for each in objects:
            if isinstance(translation := each.get("translation"), dict) and not is_flattened:
                paths |= {key: ("translation", key) for key in translation}
                paths |= {key: (key,) for key in each if is_status_column(key)}
                continue
            for key, value in each.items():
                if isinstance(value, dict) and is_flattened:
                    paths |= {f"{key}_{inner}": (key, inner) for inner in itertools.islice(value, HEAD_ROWS)}
                else:
                    paths.setdefault(key, (key,))
            if len(paths) > MAX_COLUMNS:
                break
        values = [[_value(each, path) for path in paths.values()] for each in objects]
        return cls(
            paths, [["" if isinstance(v, list | dict | bytes | None) else str(v) for v in row] for row in values]
        )

    @property
    def names(self) -> list[str]:
        return list(self.paths)

    def has_text(self, sides: tuple[int, int]) -> bool:
        return all(any(row[side] for row in self.rows) for side in sides)


@dataclass(frozen=True)
class _RecordLayout:
    """Where a record has its pairs.

    The objects at the end of `route` have either two `sides` among their `fields`, or variants at the path `variants`.
    If they are read in every language, they may instead have fields with language `labels`.
    """

    route: _Route
    fields: _FieldTable
    sides: tuple[int, int] | None = None
    variants: _Path | None = None
    labels: dict[int, str] | None = None

    @property
    def has_pairs(self) -> bool:
        return bool(self.sides or self.variants is not None or self.labels)


def _with_language_fields(route: _Route, fields: _FieldTable, file: CorpusFile) -> list[_RecordLayout]:
    labels = find_language_columns(fields.names, fields.rows, file)
    has_text = sum(any(row[index] for row in fields.rows) for index in labels) > 1
    return [_RecordLayout(route, fields, labels=labels)] if has_text else []


def _is_keyed_by_ids(record: _Object) -> bool:
    values = list(record.values())
    return len(values) > 1 and all(isinstance(value, dict) for value in values)


def _layouts(objects: list[_Object], route: _Route, file: CorpusFile) -> list[_RecordLayout]:
    """The outermost layouts in which the objects have both sides. If there are none, every layout that was tried."""
    fields = _FieldTable.of(objects, is_flattened=False)
    if by_language := _with_language_fields(route, fields, file):
        return by_language
    sides = columns.find_named_sides(fields.names, fields.rows, file)
    if sides and fields.has_text(sides):
        return [_RecordLayout(route, fields, sides)]
    for path in [(), *((key,) for key in objects[0])]:
        if any(_variants(_value(each, path)) for each in objects):
            return [_RecordLayout(route, fields, variants=path)]

    steps: list[str | None] = [None]
    if sides or not _is_keyed_by_ids(objects[0]):
        flattened = _FieldTable.of(objects, is_flattened=True)
        if by_language := _with_language_fields(route, flattened, file):
            return by_language
        flat_sides = columns.find_named_sides(flattened.names, flattened.rows, file)
        if flat_sides and flattened.has_text(flat_sides):
            return [_RecordLayout(route, flattened, flat_sides)]
        steps = list(dict.fromkeys(key for each in objects for key in each if isinstance(each[key], list | dict)))
    tried = [_RecordLayout(route, fields, sides)]
    for step in steps if len(route) < _MAX_DEPTH else []:
        if inner := list(itertools.islice(_objects(objects, (step,)), HEAD_ROWS)):
            tried += _layouts(inner, (*route, step), file)
    return [each for each in tried[1:] if each.has_pairs] or tried


def _find_layout(objects: list[_Object], file: CorpusFile) -> _RecordLayout:
    layouts = _layouts(objects, (), file)
    found = [each for each in layouts if each.has_pairs]
    if len(found) > 1:
        places = " and ".join(".".join(filter(None, each.route)) for each in found[:2])
        raise InputError(
            f"{file.name} has pairs under both {places}. Save the ones that you want in a file of their own."
        )
    if not found:
        fields = max((each.fields for each in layouts), key=lambda fields: columns.amount_of_text(fields.rows))
        raise columns.missing_columns_error(fields.names, fields.rows, file)
    return found[0]


def _checked(record: Record, file: CorpusFile) -> Record:
    if not isinstance(record[1], dict | None):
        raise InputError(f"{file.name}, record {record[0]}: expected an object with both sides of a pair.")
    return record


def _at_route(records: Iterator[Record], route: _Route, file: CorpusFile) -> Iterator[Record]:
    for number, record in records:
        objects = list(_objects(record, route))
        if record is not None and not objects:
            file.skipped[f"without {'.'.join(filter(None, route))}"] += 1
        yield from ((number, each) for each in objects)


def _read(records: Iterator[Record], file: CorpusFile) -> Iterator[Pair]:
    records = (_checked(record, file) for record in records)
    head = list(itertools.islice(records, HEAD_ROWS))
    layout = _find_layout([record for _, record in head if isinstance(record, dict)], file)
    records = itertools.chain(head, records)
    if layout.route:
        records = _at_route(records, layout.route, file)
    if layout.labels:
        return _read_units(records, layout.fields, layout.labels, file)
    if layout.sides:
        return _read_fields(records, layout.fields, layout.sides, file)
    return _read_variants(records, layout.variants or (), file)


def _read_variants(records: Iterator[Record], path: _Path, file: CorpusFile) -> Iterator[Pair]:
    selector = VariantSelector(file)
    for number, record in records:
        if file.reads_every_language:
            variants = _variants(_value(record, path)) or []
            yield Unit.of([label for label, _ in variants], [_text(text, number, file) for _, text in variants])
        elif record is not None and (sides := selector.first_of_each(_variants(_value(record, path)) or [])):
            yield _text(sides[0], number, file), _text(sides[1], number, file)
    selector.check_any_found()


def _read_units(
    records: Iterator[Record], fields: _FieldTable, labels: dict[int, str], file: CorpusFile
) -> Iterator[Pair]:
    """In JSON, a language's field may first occur after the records that showed the layout."""
    names, paths, status_of = fields.names, list(fields.paths.values()), row_status(fields.names)
    label_of_path = {paths[index]: label for index, label in labels.items()}
    parent, seen = paths[min(labels)][:-1], {path[-1] for path in paths}

    def cell(number: int, record: object, index: int) -> str:
        return _text(_value(record, paths[index]), number, file, names[index])

    for number, record in records:
        if isinstance(siblings := _value(record, parent), dict) and not seen.issuperset(siblings):
            new = [key for key in siblings if key not in seen and isinstance(siblings[key], str)]
            label_of_path |= {(*parent, new[index]): label for index, label in labels_of(new, file).items()}
            seen.update(new)
        if file.keeps(status_of(functools.partial(cell, number, record))):
            texts = [_text(_value(record, path), number, file, path[-1]) for path in label_of_path]
            yield Unit.of(list(label_of_path.values()), texts)


def _read_fields(
    records: Iterator[Record], fields: _FieldTable, sides: tuple[int, int], file: CorpusFile
) -> Iterator[Pair]:
    names, paths = fields.names, list(fields.paths.values())
    row_filter = TableRowFilter(names, fields.rows, sides, file)
    keeps_every_row = row_filter.keeps_every_row

    def cell(number: int, record: object, index: int) -> str:
        return _text(_value(record, paths[index]), number, file, names[index])

    for number, record in records:
        source, target = _value(record, paths[sides[0]]), _value(record, paths[sides[1]])
        if type(source) is not str or type(target) is not str:
            if record is not None and (source is None or target is None):
                file.skipped[f"without both {names[sides[0]]} and {names[sides[1]]}"] += 1
            source, target = cell(number, record, sides[0]), cell(number, record, sides[1])
        if keeps_every_row or record is None:
            yield source, target
        elif pair := row_filter.select((source, target), functools.partial(cell, number, record)):
            yield pair
    row_filter.check_any_accepted()
