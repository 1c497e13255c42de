"""Lines of text from files, archives and pipes. A line ends at LF or CRLF, and nowhere else."""

import codecs
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import IO

from raynmt.errors import InputError
from raynmt.storage.archives import open_bytes
from raynmt.storage.limits import MAX_LINE
from raynmt.storage.location import Location, PathLike

_BUFFER_BYTES = 2**16

SET_ENCODING = "Set data.encoding to the file's encoding, or save it as UTF-8."
SAVE_AS_UTF8 = "Save it as UTF-8."
_BREAKS = re.compile("[\0\n\v\f\r\x1c-\x1e\x85\u2028\u2029]+")
_SURROGATE = re.compile("[\ud800-\udfff]")
_UNDECODED = "\udcff"
_UTF16_WITHOUT_MARK = re.compile("\0?([^\0]\0){8}")

# Marks bytes that do not decode with a lone surrogate, so that the error can name their line.
codecs.register_error("raynmt.mark", lambda error: (_UNDECODED, error.end))


def without_breaks(line: str) -> str:
    """With anything that some program takes for a line break made a space."""
    return line if line.isprintable() else _BREAKS.sub(" ", line)  # The test is much faster than the search.


def normalize(sentence: str) -> str:
    """NFC, on one line, and with no space at the ends."""
    return unicodedata.normalize("NFC", without_breaks(sentence)).lstrip("\ufeff").strip()


def _codec(encoding: str | None) -> str:
    try:
        codec = codecs.lookup(encoding or "utf-8").name
        b"text".decode(codec, "ignore")  # Codecs that do not give text, such as hex, fail here.
    except (LookupError, ValueError):
        raise InputError(f"data.encoding: Python knows no text encoding {encoding}. Try utf-16 or cp1252.") from None
    return codec


def _open_text(stream: IO[bytes], codec: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(stream, "utf-8-sig" if codec == "utf-8" else codec, "raynmt.mark", newline="\n")


def peek_text(stream: io.BufferedReader, encoding: str) -> str:
    """The start of the text, which stays unread. Bytes that do not decode are left out."""
    return stream.peek().decode(_codec(encoding), "ignore").lstrip("\ufeff")


def _check_first_line(line: str, name: object, cure: str) -> None:
    if "\n" not in line and line.count("\r") > 1:
        raise InputError(f"{name} ends its lines with CR alone, as old Macs did. Save it with LF or CRLF.")
    if _UTF16_WITHOUT_MARK.match(line):
        raise InputError(f"{name}, line 1: every other byte is zero, as in utf-16-le or utf-16-be. {cure}")


def decode_lines(
    stream: IO[bytes], name: object, encoding: str | None = None, cure: str = SET_ENCODING
) -> Iterator[str]:
    """Yield the lines without their endings. `encoding` is `data.encoding`, or None where only UTF-8 is read."""
    codec = _codec(encoding)
    text = _open_text(stream, codec)
    if encoding is None:
        cure = SAVE_AS_UTF8
    for number in itertools.count(1):
        try:
            line = text.readline(MAX_LINE + len("\r\n"))
        except UnicodeError as error:
            raise InputError(f"{name}, line {number}: not valid {codec} ({error}). {cure}") from error
        if not line:
            return
        # The search is slow, and UTF-8 can give no surrogate but the mark.
        if _UNDECODED in line or (codec != "utf-8" and _SURROGATE.search(line)):
            raise InputError(f"{name}, line {number}: not valid {codec}. {cure}")
        if number == 1 and encoding:
            _check_first_line(line, name, cure)
        line = line.removesuffix("\n").removesuffix("\r")
        if len(line) > MAX_LINE:
            raise InputError(f"{name}, line {number}: over {MAX_LINE:,} characters. Put one sentence on each line.")
        yield line


def decode_chunks(stream: IO[bytes], name: object, encoding: str, cure: str = SET_ENCODING) -> Iterator[str]:
    """Yield the text in pieces, for formats in which a whole file may be one line."""
    codec = _codec(encoding)
    text = _open_text(stream, codec)
    line_number = 1
    while True:
        try:
            chunk = text.read(_BUFFER_BYTES)
        except UnicodeError as error:
            raise InputError(f"{name}, line {line_number}: not valid {codec} ({error}). {cure}") from error
        if not chunk:
            return
        if undecoded := _SURROGATE.search(chunk):
            line_number += chunk.count("\n", 0, undecoded.start())
            raise InputError(f"{name}, line {line_number}: not valid {codec}. {cure}")
        line_number += chunk.count("\n")
        yield chunk


def read_lines(where: PathLike | Location, encoding: str | None = None) -> Iterator[str]:
    with open_bytes(where) as (stream, _):
        yield from decode_lines(stream, where, encoding)


def zip_lines(streams: Sequence[Iterator[str]], names: Sequence[object]) -> Iterator[tuple[str, ...]]:
    """Pair up the lines of aligned files. Blank lines at the end of the longer ones do not count."""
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
            raise InputError(f"Unequal line counts: {sizes}. Each line must face its translation; realign the files.")


def read_aligned(files: list[PathLike]) -> list[list[str]]:
    """Each file's normalised lines, for a set that is small and never filtered."""
    rows = [list(map(normalize, row)) for row in zip_lines([read_lines(file) for file in files], list(files))]
    while rows and not any(rows[-1]):
        rows.pop()
    if not rows:
        raise InputError(f"{files[0]} is empty. Give a file with one sentence on each line.")
    return [list(column) for column in zip(*rows, strict=True)]
