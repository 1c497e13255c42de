"""Opening a user's file as bytes, through compression or from inside a zip, with a limit on how far it expands."""

import contextlib
import io
import lzma
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa

from raynmt.errors import InputError, shell_quote
from raynmt.storage.full_disk import naming
from raynmt.storage.limits import MAX_EXPANSION
from raynmt.storage.location import Location, PathLike

_ALWAYS_ALLOWED_BYTES = 2**26  # An archive may expand to this size whatever its compression ratio.
_BUFFER_BYTES = 2**16
# zipfile raises RuntimeError for a password or an unknown method, and ValueError for a damaged name or offset.
ARCHIVE_ERRORS = (OSError, EOFError, RuntimeError, ValueError, lzma.LZMAError, zlib.error, zipfile.BadZipFile)

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd"}
COMPRESSIONS = (*_CODECS, ".xz", ".zip")
_NOT_DATA = re.compile(r"(^|/)([._]|readme|licen[cs]e)", re.IGNORECASE)


def check_expansion(file: object, size: int, expanded_size: int) -> None:
    """Refuse an archive of `size` bytes whose compression ratio is over `MAX_EXPANSION`."""
    if expanded_size > max(_ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * size):
        raise InputError(f"{file} expands over {MAX_EXPANSION} times. If it is a corpus, unpack it first.")


class _CheckedStream(io.RawIOBase):
    """A decompressed or remote stream that raises `InputError` if a read fails or if it expands too far."""

    def __init__(self, stream: IO[bytes], file: Location, is_compressed: bool) -> None:
        self._stream, self._file, self._is_compressed = stream, file, is_compressed
        self._size = file.info().size or 0
        self._bytes_read = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return not self._is_compressed

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._stream.read(len(buffer))
        except ARCHIVE_ERRORS as error:
            raise InputError(f"{self._file} is damaged, or is not what its extension says: {error}.") from error
        self._bytes_read += len(data)
        if self._is_compressed:
            check_expansion(self._file, self._size, self._bytes_read)
        buffer[: len(data)] = data
        return len(data)


def _data_members(archive: zipfile.ZipFile) -> list[str]:
    return [name for name in archive.namelist() if not name.endswith("/") and not _NOT_DATA.search(name)]


def _choose_member(archive: zipfile.ZipFile, file: Location, member: str | None) -> str:
    """The full name of `member`, or if that is None, of the zip's only data file."""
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


def split_extension(name: str) -> tuple[str, str]:
    """`train.TSV` -> `train` and `.tsv`."""
    stem, dot, extension = name.rpartition(".")
    return (stem, dot + extension.lower()) if dot else (name, "")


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
    """Yield a stream of the file's content, decompressed as its extension says, and the name of that content."""
    file, member = split_archive(where)
    name = file.name
    with contextlib.ExitStack() as stack:
        try:
            stream = stack.enter_context(_open_file(file))
            if split_extension(name)[1] == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(stream))
                name = _choose_member(archive, file, member)
                stream = archive.open(name)
            stem, extension = split_extension(name)
            if extension == ".xz":
                stream, name = stack.enter_context(lzma.open(stream)), stem
            elif extension in _CODECS:
                stream, name = pa.CompressedInputStream(stream, _CODECS[extension]), stem
        except ARCHIVE_ERRORS as error:
            raise InputError(f"Cannot read {file}: {error}.") from error
        if isinstance(stream, io.BufferedReader):
            yield stream, name
        else:
            is_compressed = split_extension(file.name)[1] in COMPRESSIONS
            yield io.BufferedReader(_CheckedStream(stream, file, is_compressed), _BUFFER_BYTES), name


@contextlib.contextmanager
def seekable(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    """Yield the stream itself if it is seekable, and otherwise a temporary copy of it."""
    if stream.seekable():
        yield stream
        return
    with naming(tempfile.gettempdir()), tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        yield copy
