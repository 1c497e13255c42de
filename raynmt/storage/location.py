"""Paths on a local disk or in an object store, through pyarrow.fs.

Every write is atomic, and an object store is never asked to rename or to append.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import posixpath
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from raynmt.errors import DamagedFile, InputError
from raynmt.storage import records
from raynmt.storage.atomic import PARTIAL_NAME, partial_file_in, replacing, retry_while_open
from raynmt.storage.full_disk import failed_path, naming, scratch_folder
from raynmt.storage.records import Record

PathLike = str | os.PathLike[str]
_CREDENTIALS = re.compile(
    r"(?<=://)[^/@:]*:(?!\d+/)[^@]*(?=@)|(?<=[?&])(sig|token|session_token|secret_key|password)=[^&]*", re.IGNORECASE
)


@functools.lru_cache(maxsize=16)
def _filesystem(root: str, query: str) -> tuple[fs.FileSystem, str]:
    try:
        return fs.FileSystem.from_uri(f"{root}?{query}" if query else root)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot open {root}: {error}. Check the address and the credentials.") from error


@dataclass(frozen=True)
class Location:
    """A file or a folder. It is plain data, so it can be sent to another node.

    `path` has forward slashes on every system. Windows accepts them too, as in `C:/runs/first`.
    """

    path: str
    query: str = ""

    def __post_init__(self) -> None:
        if os.path.sep != "/" and self.is_local:
            object.__setattr__(self, "path", self.path.replace(os.path.sep, "/"))

    @classmethod
    def of(cls, where: PathLike | Location) -> Location:
        if isinstance(where, Location):
            return where
        text = os.fspath(where)
        if text.startswith("file://"):
            text = text.removeprefix("file://")
            if os.path.splitdrive(text[1:])[0].endswith(":"):  # As in `file:///C:/runs`.
                text = text[1:]
        if "://" not in text:
            return cls(os.path.abspath(os.path.expanduser(text)))
        if _CREDENTIALS.search(text):
            # URIs are printed, logged and stored in config.yaml.
            raise InputError(
                f"{_CREDENTIALS.sub('***', text)} holds a secret, which would end up in files and logs. "
                "Take it out, and give it in the environment, as in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        path, _, query = text.partition("?")
        return cls(path.rstrip("/"), query)

    def __str__(self) -> str:
        return f"{self.path}?{self.query}" if self.query else self.path

    def __truediv__(self, name: str) -> Location:
        return Location(posixpath.join(self.path, name), self.query)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Location:
        paths = os.path if self.is_local else posixpath  # The parent of `C:/runs` is `C:/`, and not `C:`.
        return Location(paths.dirname(self.path), self.query)

    @property
    def is_local(self) -> bool:
        return "://" not in self.path

    @property
    def is_partial(self) -> bool:
        """Whether this is the temporary file of an atomic write."""
        return bool(PARTIAL_NAME.fullmatch(self.name))

    def _resolve(self) -> tuple[fs.FileSystem, str]:
        if self.is_local:
            return fs.LocalFileSystem(), self.path
        scheme, _, rest = self.path.partition("://")
        bucket, _, key = rest.partition("/")
        filesystem, root = _filesystem(f"{scheme}://{bucket}", self.query)
        return filesystem, posixpath.join(root, key).rstrip("/")

    def info(self) -> fs.FileInfo:
        filesystem, path = self._resolve()
        return filesystem.get_file_info(path)

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    def is_folder(self) -> bool:
        return bool(self.info().type == fs.FileType.Directory)

    def children(self) -> list[Location]:
        """The folder's entries by name, without files that are still being written."""
        filesystem, path = self._resolve()
        entries = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True))
        return [
            self / name for name in sorted(entry.base_name for entry in entries) if not PARTIAL_NAME.fullmatch(name)
        ]

    def files_below(self) -> list[Location]:
        """Every file in the folder and its subfolders. A link to another folder is not followed."""
        if self.is_local:
            return [Location(f"{folder}/{name}") for folder, _, names in os.walk(self.path) for name in names]
        filesystem, path = self._resolve()
        entries = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
        return [self / posixpath.relpath(entry.path, path) for entry in entries if entry.is_file]

    def delete(self) -> None:
        """Delete this file, if it exists. `ownership` decides what may be deleted."""
        filesystem, path = self._resolve()
        if self.exists():
            with contextlib.suppress(FileNotFoundError):
                retry_while_open(lambda: filesystem.delete_file(path))

    def delete_empty_folders(self) -> None:
        """Delete this folder and its subfolders, except those that hold files."""
        if self.is_local:
            for folder, _, _ in os.walk(self.path, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(folder)
        elif self.is_folder() and not self.files_below():
            filesystem, path = self._resolve()
            # On Google Cloud Storage, a folder that has no marker object is gone with its last file.
            with contextlib.suppress(FileNotFoundError):
                filesystem.delete_dir(path)

    @property
    def parallel_reads(self) -> int:
        """How many small reads to run at once. An object store has a high latency for each."""
        return 1 if self.is_local else 16

    def open(self) -> pa.NativeFile:
        filesystem, path = self._resolve()
        return filesystem.open_input_file(path)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return bytes(file.read())

    def read_json(self) -> records.JsonObject:
        try:
            content = json.loads(self.read_bytes())
        except FileNotFoundError as error:
            raise DamagedFile(f"{self} is missing. Restore it from a copy.") from error
        except (ValueError, RecursionError) as error:
            raise DamagedFile(f"{self} is damaged: {error}. Restore it from a copy.") from error
        return records.parse(records.JsonObject, content, self)

    def read_record(self, kind: type[Record]) -> Record:
        return records.parse(kind, self.read_json(), self)

    def write_bytes(self, data: bytes) -> None:
        with self.writing() as path:
            path.write_bytes(data)

    def write_text(self, text: str) -> None:
        self.write_bytes(text.encode())

    def write_json(self, value: object) -> None:
        self.write_text(json_text(value))

    @contextlib.contextmanager
    def reading(self) -> Iterator[Path]:
        """Yield the file as a local path. A remote file is downloaded first."""
        if self.is_local:
            yield Path(self.path)
            return
        filesystem, path = self._resolve()
        # Windows cannot delete a file that a tensor is still mapped from.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            local = Path(folder, self.name)
            with naming(local):
                fs.copy_files(path, str(local), source_filesystem=filesystem)
            yield local

    @contextlib.contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a local path to fill. It replaces this file only if the block succeeds."""
        if not self.is_local:
            with scratch_folder() as scratch, partial_file_in(scratch) as partial:
                yield partial
                filesystem, path = self._resolve()
                with self._named_in_errors():
                    fs.copy_files(str(partial), path, destination_filesystem=filesystem)
            return
        with self._named_in_errors():
            if os.path.exists(self.path) and not os.path.isfile(self.path):
                yield Path(self.path)  # A device or a pipe, such as /dev/null, is written to and never replaced.
            else:
                with replacing(Path(os.path.realpath(self.path))) as partial:
                    yield partial

    @contextlib.contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        """Put this path in the error of a failed write, which names no file or only the partial one."""
        try:
            yield
        except OSError as error:
            path = failed_path(error)
            if error.errno and (path is None or Location(path).is_partial):
                raise OSError(error.errno, os.strerror(error.errno), str(self)) from error
            raise


def hash_file(file: Location) -> str:
    """The SHA-256 of the content. It is read in large chunks, since each is a request to an object store."""
    digest = hashlib.sha256()
    with file.open() as stream:
        while chunk := stream.read(2**24):
            digest.update(chunk)
    return digest.hexdigest()


def json_text(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


def as_list(paths: PathLike | Sequence[PathLike]) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def read_versioned(manifest: Location, newest: int) -> records.JsonObject:
    """Read the JSON manifest of a stored format, and refuse a `format_version` above `newest`."""
    content = manifest.read_json()
    version = content.get("format_version")
    if not isinstance(version, int):
        raise InputError(f"{manifest} has no format_version, so raynmt did not write it. Check the path.")
    if version > newest:
        raise InputError(f"{manifest} has format_version {version}; this raynmt reads up to {newest}. Upgrade raynmt.")
    return content
