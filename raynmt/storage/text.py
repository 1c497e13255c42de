"""Lines of text: decoding them from bytes, normalising them, and reading line-aligned files side by side.

A line ends at LF or CRLF, and nowhere else. An encoding is never guessed.
"""

import codecs
import functools
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO

from raynmt.errors import InputError
from raynmt.storage.archives import open_bytes
from raynmt.storage.limits import MAX_LINE
from raynmt.storage.location import Location, PathLike

_CHUNK_CHARACTERS = 2**16
LINE_BREAKS = "\0\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029"
_BREAKS = re.compile(f"[{LINE_BREAKS}]+")
_BYTE_ORDER_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_ALTERNATING_ZEROS = re.compile("\0?([^\0]\0){4}")


@dataclass(frozen=True)
class Encoding:
    """Python's name for an encoding, and the advice to give if a file turns out not to be in it."""

    name: str
    advice: str

    @classmethod
    def from_config(cls, name: str) -> "Encoding":
        return cls(name, "Set data.encoding to the file's encoding, or save it as UTF-8.")

    @classmethod
    def declared(cls, name: str) -> "Encoding":
        """The encoding that a file states in its own header."""
        return cls(name, "Save it in the encoding that it declares, or declare its real encoding at its top.")


ONLY_UTF8 = Encoding("utf-8", "Save it as UTF-8.")


def without_breaks(line: str) -> str:
    """Replace with a space every character that some program takes for a line break."""
    return line if line.isprintable() else _BREAKS.sub(" ", line)  # `isprintable` is much faster than the search.


def normalize(sentence: str) -> str:
    """The sentence in Unicode NFC, on one line, and with no white space at its ends."""
    return unicodedata.normalize("NFC", without_breaks(sentence)).lstrip("\ufeff").strip()


def _check_start(start: str, name: object, codec: str, advice: str) -> None:
    """Refuse the two kinds of file that decode without an error, but to the wrong text."""
    for mark, marked_codec in _BYTE_ORDER_MARKS.items():
        if not codec.startswith("utf") and start[:3].encode(codec, "ignore").startswith(mark):
            raise InputError(f"{name}, line 1: it has the byte-order mark of {marked_codec}, not {codec}. {advice}")
    if _ALTERNATING_ZEROS.match(start):
        raise InputError(f"{name}, line 1: every other byte is zero, as in utf-16-le or utf-16-be. {advice}")


def _codec(encoding: Encoding, name: object) -> str:
    try:
        "".encode(encoding.name)  # This also refuses a codec that is not for text, such as hex.
    except (LookupError, ValueError):
        raise InputError(f"{name}: Python knows no text encoding {encoding.name}. {encoding.advice}") from None
    return codecs.lookup(encoding.name).name


def peek_text(stream: io.BufferedReader, name: object, encoding: Encoding) -> str:
    """The start of the text, which stays unread. Bytes that do not decode are left out."""
    return stream.peek().decode(_codec(encoding, name), "ignore").removeprefix("\ufeff")


def _decode(stream: IO[bytes], name: object, encoding: Encoding, by_line: bool) -> Iterator[str]:
    codec = _codec(encoding, name)
    # With these handlers an invalid byte becomes a lone surrogate, so that the error can name its exact line.
    errors = "surrogatepass" if codec.startswith(("utf-16", "utf-32")) else "surrogateescape"
    text = io.TextIOWrapper(stream, "utf-8-sig" if codec == "utf-8" else codec, errors, newline="\n")
    read = (
        functools.partial(text.readline, MAX_LINE + 2) if by_line else functools.partial(text.read, _CHUNK_CHARACTERS)
    )
    line_number = 1
    try:
        for index, piece in enumerate(iter(read, "")):
            piece.encode()  # This is the fastest search for a lone surrogate.
            if index == 0:
                _check_start(piece, name, codec, encoding.advice)
            yield piece
            line_number += 1 if by_line else piece.count("\n")
    except UnicodeEncodeError as error:
        line_number += error.object.count("\n", 0, error.start)
        raise InputError(f"{name}, line {line_number}: not valid {codec}. {encoding.advice}") from None
    except UnicodeError as error:
        raise InputError(f"{name}, line {line_number}: not valid {codec} ({error}). {encoding.advice}") from error


def decode_lines(stream: IO[bytes], name: object, encoding: Encoding = ONLY_UTF8) -> Iterator[str]:
    """Yield the lines without their line breaks. `name` names the stream in messages."""
    for number, line in enumerate(_decode(stream, name, encoding, by_line=True), 1):
        if number == 1 and "\n" not in line and line.count("\r") > 1:
            raise InputError(f"{name} ends its lines with CR alone, as old Macs did. Save it with LF or CRLF.")
        line = line.removesuffix("\n").removesuffix("\r")
        if len(line) > MAX_LINE:
            raise InputError(f"{name}, line {number}: over {MAX_LINE:,} characters. Put one sentence on each line.")
        yield line


def decode_chunks(stream: IO[bytes], name: object, encoding: Encoding) -> Iterator[str]:
    """Yield the text in chunks, for a format in which the whole file may be on one line."""
    return _decode(stream, name, encoding, by_line=False)


def read_lines(where: PathLike | Location, encoding: str | None = None) -> Iterator[str]:
    """`encoding` is the value of `data.encoding`, or None for a command that reads only UTF-8."""
    with open_bytes(where) as (stream, _):
        yield from decode_lines(stream, where, Encoding.from_config(encoding) if encoding else ONLY_UTF8)


def zip_lines(streams: Sequence[Iterator[str]], names: Sequence[object]) -> Iterator[tuple[str, ...]]:
    """Yield one row for each line of line-aligned files. The longer files may end in extra blank lines."""
    rows = itertools.zip_longest(*streams)
    for done, row in enumerate(rows):
        if None not in row:
            yield row
            continue
        counts, has_text = [done] * len(streams), False
        for rest in itertools.chain([row], rows):
            counts = [count + (line is not None) for count, line in zip(counts, rest, strict=True)]
            has_text = has_text or any(line and line.strip() for line in rest)
        if has_text:
            sizes = " and ".join(
                f"{name} has {count} lines" if count else f"{name} is empty (0 lines)"
                for name, count in zip(names, counts, strict=True)
            )
            raise InputError(f"Unequal line counts: {sizes}. Realign the files, so that they match line by line.")


def read_aligned(files: list[PathLike]) -> list[list[str]]:
    """Each file's normalised lines, for a validation or test set, which is small and is never filtered."""
    rows = [list(map(normalize, row)) for row in zip_lines([read_lines(file) for file in files], list(files))]
    while rows and not any(rows[-1]):
        rows.pop()
    if not rows:
        raise InputError(f"{files[0]} is empty. Give a file with one sentence on each line.")
    return [list(column) for column in zip(*rows, strict=True)]
