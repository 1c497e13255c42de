"""Adds the path to the error for a full disk, since the `OSError` of a failed `write` has none."""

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
    """The path in an error. A failed copy names both its source and its destination, and this is the destination."""
    path = error.filename2 or error.filename
    return None if path is None else str(path)


@contextlib.contextmanager
def naming(place: object) -> Iterator[None]:
    """Give a full-disk error the path `place`, unless it has a path already."""
    try:
        yield
    except OSError as error:
        if error.errno and is_full_disk(error) and failed_path(error) is None:
            raise OSError(error.errno, os.strerror(error.errno), str(place)) from error
        raise


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder that is private to this user, and that is named in a full-disk error."""
    with tempfile.TemporaryDirectory(prefix="raynmt-", ignore_cleanup_errors=True) as folder, naming(folder):
        yield Path(folder)


class NamedWriter(io.BufferedIOBase):
    """A stream that puts its own path in a full-disk error, so that another open file is not blamed for it.

    It has no file descriptor. With one, numpy would write to it directly and lose the error's cause.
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
