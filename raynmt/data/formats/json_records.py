"""Pairs from JSON Lines, from a sequence of indented objects, or from one JSON array, which is streamed.

The json module decodes each record. ijson is not used, since its errors have no line number, it refuses the `NaN` that
Python writes, and it silently turns half a surrogate pair into another character.
"""

import io
import json
import re
from collections.abc import Iterator

from raynmt.data.formats.corpus_file import CorpusFile, Pair
from raynmt.data.formats.tables.records import read_records
from raynmt.errors import InputError
from raynmt.storage.limits import MAX_LINE, MAX_NESTING, nested_too_deep
from raynmt.storage.text import decode_chunks, decode_lines, peek_text

# Numbers stay as they were written, so that 1.50 does not become 1.5.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)
_ARRAY_START = re.compile(r"\s*\[\s*[\[{\]]")
_INDENTED_OBJECT = re.compile(r"\s*\{([^\n]*[\[{,])?\s*\n")  # Its first line cannot be a whole record.
_SPACE = re.compile(r"\s*")
_ADVICE = "Put one object on each line, or all of them in one array."


def read(stream: io.BufferedReader, file: CorpusFile) -> Iterator[Pair]:
    head = peek_text(stream, file.name, file.encoding)
    if _ARRAY_START.match(head):
        return read_records(_RecordStream(stream, file).array_items(), file)
    if _INDENTED_OBJECT.match(head):
        return read_records(_RecordStream(stream, file).concatenated(), file)
    return read_records(_line_records(decode_lines(stream, file.name, file.encoding), file.name), file)


def _check_record(record: object, text: str, place: str, depth: int) -> None:
    """Refuse a record that is nested too deeply or has a lone surrogate. `depth` is the number of levels around it."""
    if text.count("[") + text.count("{") + depth > MAX_NESTING:
        level = [record]
        while containers := [each for each in level if isinstance(each, list | dict)]:
            depth += 1
            level = [child for each in containers for child in (each.values() if isinstance(each, dict) else each)]
        if depth > MAX_NESTING:
            raise nested_too_deep(place)
    if "\\ud" in text or "\\uD" in text:
        try:
            json.dumps(record, ensure_ascii=False).encode()
        except UnicodeError as error:
            raise InputError(f"{place}: not JSON text, since it has half a surrogate pair. Fix it there.") from error


def _line_records(lines: Iterator[str], name: str) -> Iterator[tuple[int, object]]:
    for number, line in enumerate(lines, 1):
        place = f"{name}, line {number}"
        try:
            record = _DECODER.decode(line) if line.strip() else None
        except RecursionError:
            raise nested_too_deep(place) from None
        except json.JSONDecodeError as error:
            raise InputError(f"{place}: not JSON text ({error.msg}, column {error.colno}). {_ADVICE}") from error
        _check_record(record, line, place, depth=0)
        yield number, record


class _RecordStream:
    """Decodes one record at a time from chunks of text. A record may be as long as a line of JSON Lines."""

    def __init__(self, stream: io.BufferedReader, file: CorpusFile) -> None:
        self._chunks, self._name = decode_chunks(stream, file.name, file.encoding), file.name
        self._buffer = ""
        self._position = 0
        self._lines_before_buffer = 0

    def array_items(self) -> Iterator[tuple[int, object]]:
        """The items of a top-level array."""
        self._expect("[")
        number = 0
        while self._next_character() != "]":
            if number:
                self._expect(",")
            number += 1
            yield number, self._record(f"{self._name}, record {number}")
        self._expect("]")
        if self._next_character():
            raise self._not_json("there is more after the array", self._position)

    def concatenated(self) -> Iterator[tuple[int, object]]:
        """Records that follow each other without an array around them, each on any number of lines."""
        number = 0
        while self._next_character():
            number += 1
            yield number, self._record(f"{self._name}, record {number}")

    def _read_more(self, at_least: int = 1) -> bool:
        """Drop the decoded part of the buffer, and append more text. At the end of the file, return False."""
        more = ""
        while len(more) < at_least and (chunk := next(self._chunks, "")):
            more += chunk
        if more:
            self._lines_before_buffer += self._buffer.count("\n", 0, self._position)
            self._buffer, self._position = self._buffer[self._position :] + more, 0
        return bool(more)

    def _next_character(self) -> str:
        """Skip white space, and return the next character, or an empty string at the end of the file."""
        while True:
            space = _SPACE.match(self._buffer, self._position)
            self._position = space.end() if space else self._position
            if self._position < len(self._buffer) or not self._read_more():
                return self._buffer[self._position : self._position + 1]

    def _expect(self, character: str) -> None:
        found = self._next_character()
        if found != character:
            raise self._not_json(f"expected {character!r}" if found else "the array is truncated", self._position)
        self._position += 1

    def _record(self, place: str) -> object:
        self._next_character()
        while True:
            try:
                record, end = _DECODER.raw_decode(self._buffer, self._position)
                break
            except RecursionError:
                raise nested_too_deep(place) from None
            except json.JSONDecodeError as error:  # The record may continue beyond the buffer.
                length = len(self._buffer) - self._position
                if length > MAX_LINE:
                    raise self._not_json(
                        f"{error.msg}, or a record of over {MAX_LINE:,} characters", error.pos
                    ) from None
                if not self._read_more(at_least=max(length, 1)):
                    raise self._not_json(error.msg, error.pos) from None
        if end - self._position > MAX_LINE:
            raise InputError(f"{place}: over {MAX_LINE:,} characters. Split it into sentences.")
        _check_record(record, self._buffer[self._position : end], place, depth=1)
        self._position = end
        return record

    def _not_json(self, cause: str, position: int) -> InputError:
        line = self._lines_before_buffer + self._buffer.count("\n", 0, position) + 1
        return InputError(f"{self._name}, line {line}: not JSON text ({cause}). {_ADVICE}")
