"""Lines of text from files, archives and pipes. A line ends at LF or CRLF, and nowhere else."""

import codecs
import contextlib
import io
import itertools
import lzma
import re
import shutil
import tempfile
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import IO, Any

import pyarrow as pa

from raynmt.errors import InputError, shell_quote
from raynmt.storage.full_disk import naming
from raynmt.storage.limits import MAX_EXPANSION, MAX_LINE
from raynmt.storage.location import Location, PathLike

_FREE_BYTES = 2**26  # An archive may always expand to this much.
_BUFFER_BYTES = 2**16

SET_ENCODING = "Set data.encoding to the file's encoding, or save it as UTF-8."
# zipfile raises RuntimeError for a password or an unknown method, and ValueError for a damaged name or offset.
ARCHIVE_ERRORS = (OSError, EOFError, RuntimeError, ValueError, lzma.LZMAError, zlib.error, zipfile.BadZipFile)

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd"}
COMPRESSIONS = (*_CODECS, ".xz", ".zip")
_BREAKS = re.compile("[\0\n\v\f\r\x1c-\x1e\x85\u2028\u2029]+")
_SURROGATE = re.compile("[\ud800-\udfff]")
_UNDECODED = "\udcff"
_UTF16_WITHOUT_MARK = re.compile("\0?([^\0]\0){8}")
_NOT_DATA = re.compile(r"(^|/)([._]|readme|licen[cs]e)", re.IGNORECASE)

# Marks bytes that do not decode with a lone surrogate, so that the error can name their line.
codecs.register_error("raynmt.mark", lambda error: (_UNDECODED, error.end))


def without_breaks(line: str) -> str:
    """With anything that some program takes for a line break made a space."""
    return line if line.isprintable() else _BREAKS.sub(" ", line)  # The test is much faster than the search.


def normalize(sentence: str) -> str:
    """NFC, on one line, and with no space at the ends."""
    return unicodedata.normalize("NFC", without_breaks(sentence)).lstrip("\ufeff").strip()


def check_expansion(file: object, size: int, expanded_size: int) -> None:
    """Refuse an archive of `size` bytes that expands out of all proportion."""
    if expanded_size > max(_FREE_BYTES, MAX_EXPANSION * size):
        raise InputError(f"{file} expands over {MAX_EXPANSION} times. If it is a corpus, unpack it first.")


class _CheckedStream(io.RawIOBase):
    """An unpacked or remote stream whose failures, and unbounded expansion, raise `InputError`."""

    def __init__(self, stream: IO[bytes], file: Location, is_packed: bool) -> None:
        self._stream, self._file, self._is_packed = stream, file, is_packed
        self._size = file.info().size or 0
        self._bytes_read = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return not self._is_packed

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._stream.read(len(buffer))
        except ARCHIVE_ERRORS as error:
            raise InputError(f"{self._file} is damaged, or is not what its ending says: {error}.") from error
        self._bytes_read += len(data)
        if self._is_packed:
            check_expansion(self._file, self._size, self._bytes_read)
        buffer[: len(data)] = data
        return len(data)


def _data_members(archive: zipfile.ZipFile) -> list[str]:
    return [name for name in archive.namelist() if not name.endswith("/") and not _NOT_DATA.search(name)]


def _choose_member(archive: zipfile.ZipFile, file: Location, member: str | None) -> str:
    names = [name for name in archive.namelist() if not name.endswith("/")]
    if member is None:
        candidates = _data_members(archive)
    elif member in names:
        candidates = [member]
    else:
        candidates = [name for name in names if name.rpartition("/")[2] == member]
    if len(candidates) == 1:
        return candidates[0]
    if not names:
        raise InputError(f"{file} holds nothing. Give an archive with a file in it.")
    example = shell_quote(str(file / (candidates or _data_members(archive) or names)[0]))
    raise InputError(f"{file} holds {', '.join(names[:8])}. Name one of them, as in {example}")


def split_archive(where: PathLike | Location) -> tuple[Location, str | None]:
    """`corpus.zip/train.en` -> the archive and its member. Any other path has no member."""
    file = Location.of(where)
    if match := re.fullmatch(r"(.*?\.zip)/(.*)", file.path, re.IGNORECASE):
        archive = Location(match[1], file.query)
        if not archive.is_folder():
            return archive, match[2]
    return file, None


def split_ending(name: str) -> tuple[str, str]:
    """`train.TSV` -> `train` and `.tsv`."""
    stem, dot, ending = name.rpartition(".")
    return (stem, dot + ending.lower()) if dot else (name, "")


def _open_file(file: Location) -> IO[bytes]:
    if not file.exists():
        raise InputError(f"{file} does not exist. Check the path.")
    if file.is_folder():
        raise InputError(f"{file} is a folder. Name a file.")
    return open(file.path, "rb", _BUFFER_BYTES) if file.is_local else file.open()


def zip_members(file: Location) -> list[str]:
    """The files in a zip, without READMEs, licences and hidden files."""
    try:
        with _open_file(file) as stream, zipfile.ZipFile(stream) as archive:
            return _data_members(archive)
    except ARCHIVE_ERRORS as error:
        raise InputError(f"Cannot read {file}: {error}.") from error


@contextlib.contextmanager
def open_bytes(where: PathLike | Location) -> Iterator[tuple[io.BufferedReader, str]]:
    """Yield a file's content, unpacked as its ending says, and the name of that content."""
    file, member = split_archive(where)
    name = file.name
    with contextlib.ExitStack() as stack:
        try:
            stream = stack.enter_context(_open_file(file))
            if split_ending(name)[1] == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(stream))
                name = _choose_member(archive, file, member)
                stream = archive.open(name)
            stem, ending = split_ending(name)
            if ending == ".xz":
                stream, name = stack.enter_context(lzma.open(stream)), stem
            elif ending in _CODECS:
                stream, name = pa.CompressedInputStream(stream, _CODECS[ending]), stem
        except ARCHIVE_ERRORS as error:
            raise InputError(f"Cannot read {file}: {error}.") from error
        if isinstance(stream, io.BufferedReader):
            yield stream, name
        else:
            is_packed = split_ending(file.name)[1] in COMPRESSIONS
            yield io.BufferedReader(_CheckedStream(stream, file, is_packed), _BUFFER_BYTES), name


@contextlib.contextmanager
def seekable(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    """The stream itself, or a temporary copy of one that can only be read forwards."""
    if stream.seekable():
        yield stream
        return
    with naming(tempfile.gettempdir()), tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        yield copy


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
        cure = "Save it as UTF-8."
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
