"""Lines of text from files, archives and pipes. A line ends at LF or CRLF, and nowhere else."""

import codecs
import contextlib
import io
import itertools
import lzma
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa

from raynmt.errors import InputError
from raynmt.limits import MAX_EXPANSION, MAX_LINE
from raynmt.storage import Location, PathLike

_FREE_BYTES = 2**26  # An archive may always expand to this much.

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd"}
COMPRESSIONS = (*_CODECS, ".xz", ".zip")
_BREAKS = re.compile("[\0\n\v\f\r\x1c-\x1e\x85\u2028\u2029]+")
_UNDECODED = re.compile("[\ud800-\udfff]")

# Marks bytes that do not decode with a lone surrogate, so that the error can name their line.
codecs.register_error("raynmt.mark", lambda error: ("\udcff", error.end))


def normalize(sentence: str) -> str:
    """NFC, with anything that some program takes for a line break made a space, and no space at the ends."""
    unbroken = sentence if sentence.isprintable() else _BREAKS.sub(" ", sentence)  # The search is the slower.
    return unicodedata.normalize("NFC", unbroken).lstrip("\ufeff").strip()


class _Bounded(io.RawIOBase):
    """Refuses an archive that expands out of all proportion, or is damaged."""

    def __init__(self, stream: Any, file: Location) -> None:
        self._stream, self._file = stream, file
        self._left = max(_FREE_BYTES, MAX_EXPANSION * file.info().size)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._stream.read(len(buffer))
        except (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile) as error:
            raise InputError(f"{self._file} is damaged, or is not what its ending says: {error}.") from error
        self._left -= len(data)
        if self._left < 0:
            raise InputError(f"{self._file} expands over {MAX_EXPANSION} times. If it is a corpus, unpack it first.")
        buffer[: len(data)] = data
        return len(data)


def _choose_member(archive: zipfile.ZipFile, file: Location, member: str | None) -> str:
    names = [name for name in archive.namelist() if not name.endswith("/")]
    if member is None:
        beside = re.compile(r"(^|/)([._]|readme|licen[cs]e)", re.IGNORECASE)
        candidates = [name for name in names if not beside.search(name)]
    else:
        candidates = [name for name in names if member in (name, name.rpartition("/")[2])]
    if len(candidates) != 1:
        raise InputError(f"{file} holds {', '.join(names[:8]) or 'nothing'}. Name one of them, as in {file}/NAME.")
    return candidates[0]


def split_archive(where: PathLike | Location) -> tuple[Location, str | None]:
    """`corpus.zip/train.en` -> the archive and its member. Any other path has no member."""
    file = Location.of(where)
    archive, separator, member = file.path.partition(".zip/")
    holder = Location(archive + ".zip", file.query)
    return (holder, member) if separator and not holder.is_folder() else (file, None)


@contextlib.contextmanager
def open_bytes(where: PathLike | Location) -> Iterator[tuple[IO[bytes], str]]:
    """Yield a file's content, unpacked as its ending says, and the name of that content."""
    file, member = split_archive(where)
    if not file.exists():
        raise InputError(f"{file} does not exist. Check the path.")
    if file.is_folder():
        raise InputError(f"{file} is a folder. Name a file.")
    stem, dot, ending = file.name.rpartition(".")
    ending = dot + ending.lower()
    with contextlib.ExitStack() as stack:
        try:
            raw: Any = stack.enter_context(open(file.path, "rb")) if file.is_local else stack.enter_context(file.open())
            if ending == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(raw))
                stem = _choose_member(archive, file, member)
                raw = archive.open(stem)
        except (OSError, RuntimeError, zipfile.BadZipFile) as error:
            raise InputError(f"Cannot read {file}: {error}.") from error
        if ending == ".xz":
            raw = stack.enter_context(lzma.open(raw))
        elif ending in _CODECS:
            raw = pa.CompressedInputStream(raw, _CODECS[ending])
        if ending in COMPRESSIONS:
            yield io.BufferedReader(_Bounded(raw, file), 2**16), stem
        else:
            yield raw, file.name


def decode_lines(stream: IO[bytes], name: object, encoding: str | None = None) -> Iterator[str]:
    """Yield the lines without their endings. `encoding` is `data.encoding`, or None where only UTF-8 is read."""
    try:
        codec = codecs.lookup(encoding or "utf-8").name
        text = io.TextIOWrapper(stream, "utf-8-sig" if codec == "utf-8" else codec, "raynmt.mark", newline="\n")
    except LookupError:
        raise InputError(f"data.encoding: Python knows no text encoding {encoding}. Try utf-16 or cp1252.") from None
    cure = "Set data.encoding to the file's encoding, or save it as UTF-8." if encoding else "Save it as UTF-8."
    for number in itertools.count(1):
        try:
            line = text.readline(MAX_LINE + 1)
        except UnicodeError as error:
            raise InputError(f"{name}, line {number}: not valid {codec} ({error}). {cure}") from error
        if not line:
            return
        if len(line) > MAX_LINE:
            raise InputError(f"{name}, line {number}: over {MAX_LINE:,} characters. Put one sentence on each line.")
        if encoding and number == 1 and "\n" not in line and line.count("\r") > 1:
            raise InputError(f"{name} ends its lines with CR alone, as old Macs did. Save it with LF or CRLF.")
        if not line.isascii() and _UNDECODED.search(line):
            raise InputError(f"{name}, line {number}: not valid {codec}. {cure}")
        yield line.removesuffix("\n").removesuffix("\r")


def read_lines(where: PathLike | Location, encoding: str | None = None) -> Iterator[str]:
    with open_bytes(where) as (stream, _):
        yield from decode_lines(stream, where, encoding)


def zip_lines(streams: list[Iterator[str]], names: list[object]) -> Iterator[tuple[str, ...]]:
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
