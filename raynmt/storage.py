"""Paths on a local disk or in an object store, through pyarrow.fs.

A file appears whole or not at all, and a remote store is never asked to rename or append.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import posixpath
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import fs

from raynmt.errors import InputError

PathLike = str | os.PathLike[str]
_UNFINISHED = ".partial"


@functools.lru_cache(maxsize=16)
def _filesystem(root: str, query: str) -> tuple[fs.FileSystem, str]:
    try:
        return fs.FileSystem.from_uri(f"{root}?{query}" if query else root)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot open {root}: {error}. Check the address and the credentials.") from error


@dataclass(frozen=True)
class Location:
    """A file or folder. It is plain data, so it can be sent to another node."""

    path: str
    query: str = ""

    @classmethod
    def of(cls, where: PathLike | Location) -> Location:
        if isinstance(where, Location):
            return where
        text = os.fspath(where).removeprefix("file://")
        if "://" not in text:
            return cls(os.path.abspath(os.path.expanduser(text)))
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
        return Location(posixpath.dirname(self.path), self.query)

    @property
    def is_local(self) -> bool:
        return "://" not in self.path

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
        names = sorted(entry.base_name for entry in entries)
        return [self / name for name in names if not name.endswith(_UNFINISHED)]

    def delete(self) -> None:
        filesystem, path = self._resolve()
        if self.is_folder():
            filesystem.delete_dir(path)
        elif self.exists():
            filesystem.delete_file(path)

    @property
    def parallel_reads(self) -> int:
        """How many small reads to have under way at once. A remote store is slow to answer each."""
        return 1 if self.is_local else 16

    def open(self) -> pa.NativeFile:
        filesystem, path = self._resolve()
        return filesystem.open_input_file(path)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return bytes(file.read())

    def read_json(self) -> Any:
        try:
            return json.loads(self.read_bytes())
        except ValueError as error:
            raise InputError(f"{self} is damaged: {error}. Restore it from a copy.") from error

    def write_bytes(self, data: bytes) -> None:
        with self.writing() as path:
            path.write_bytes(data)

    def write_text(self, text: str) -> None:
        self.write_bytes(text.encode())

    def write_json(self, value: Any) -> None:
        self.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n")

    @contextlib.contextmanager
    def reading(self) -> Iterator[Path]:
        """Yield the file as a local path, downloaded if need be."""
        if self.is_local:
            yield Path(self.path)
            return
        filesystem, path = self._resolve()
        with tempfile.TemporaryDirectory() as folder:
            local = Path(folder, self.name)
            fs.copy_files(path, str(local), source_filesystem=filesystem)
            yield local

    @contextlib.contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a local path to fill. It replaces this file only if the block succeeds."""
        if self.is_local and os.path.exists(self.path) and not os.path.isfile(self.path):
            yield Path(self.path)  # A device or a pipe, such as /dev/null, is written to and never replaced.
            return
        final = Path(os.path.realpath(self.path))
        folder = final.parent if self.is_local else Path(tempfile.gettempdir())
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / f".{uuid.uuid4().hex}{_UNFINISHED}"
        try:
            yield draft
            if self.is_local:
                with draft.open("rb") as file:
                    os.fsync(file.fileno())
                draft.replace(final)
            else:
                filesystem, path = self._resolve()
                fs.copy_files(str(draft), path, destination_filesystem=filesystem)
        finally:
            draft.unlink(missing_ok=True)


def as_list(paths: PathLike | Sequence[PathLike]) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def read_versioned(manifest: Location, newest: int) -> dict[str, Any]:
    """Read the JSON that heads a stored format, and refuse a version from the future."""
    content = manifest.read_json()
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{manifest} has no format_version, so raynmt did not write it. Check the path.")
    if version > newest:
        raise InputError(f"{manifest} has format_version {version}; this raynmt reads up to {newest}. Upgrade raynmt.")
    return dict(content)
