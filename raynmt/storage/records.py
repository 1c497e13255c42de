"""Typed records to and from JSON. A record is a dataclass, and is validated wherever it is read."""

import dataclasses
from collections.abc import Mapping
from typing import TypeVar

import msgspec

from raynmt.errors import DamagedFile

Record = TypeVar("Record")
JsonObject = dict[str, object]


def parse(kind: type[Record], value: object, origin: object) -> Record:
    """Build a record from parsed JSON. Unknown keys are ignored. `origin` names the file in the error."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise DamagedFile(f"{origin} is damaged: {error}. Restore it from a copy.") from error


def to_json(record: object) -> JsonObject:
    """The record as it reads back from a JSON file, with lists for its tuples."""
    assert dataclasses.is_dataclass(record)
    return {field.name: _plain(getattr(record, field.name)) for field in dataclasses.fields(record)}


def _plain(value: object) -> object:
    if dataclasses.is_dataclass(value):
        return to_json(value)
    if isinstance(value, Mapping):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    return value
