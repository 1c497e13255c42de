"""Naming the path when a disk is full. The error of a failed `write` names none."""

import contextlib
import errno
import io
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any


def is_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def failed_path(error: OSError) -> str | None:
    """Where the error says that it arose. A failed copy names its source first, and then its destination."""
    path = error.filename2 or error.filename
    return None if path is None else str(path)


@contextlib.contextmanager
def naming(place: object) -> Iterator[None]:
    """Blame a full disk on `place`, unless the error has a path already."""
    try:
        yield
    except OSError as error:
        if error.errno and is_full_disk(error) and failed_path(error) is None:
            raise OSError(error.errno, os.strerror(error.errno), str(place)) from error
        raise


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder that no other user can enter."""
    with tempfile.TemporaryDirectory(prefix="raynmt-", ignore_cleanup_errors=True) as folder, naming(folder):
        yield Path(folder)


class NamedWriter(io.BufferedIOBase):
    """Names its place at once, so that an error is not blamed on another file that is being written meanwhile.

    It shows no descriptor, with which numpy would write by itself and lose the error's cause.
    """

    def __init__(self, stream: IO[bytes], place: object) -> None:
        self._stream, self._place = stream, place

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        with naming(self._place):
            return self._stream.write(data)

    def flush(self) -> None:
        with naming(self._place):
            self._stream.flush()
