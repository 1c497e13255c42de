"""Replacing a local file whole or not at all, through a draft beside it."""

import contextlib
import errno
import os
import re
import stat
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

DRAFT_NAME = re.compile(r"\.[0-9a-f]{32}\.partial")
_READER_SECONDS = 10


def once_closed(change: Callable[[], object]) -> None:
    """Windows neither replaces nor deletes a file that is open, as in a virus scanner or `raynmt status`. So wait."""
    deadline = time.monotonic() + (_READER_SECONDS if sys.platform == "win32" else 0)
    while True:
        try:
            change()
            return
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.05)


@contextlib.contextmanager
def draft_in(folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f".{uuid.uuid4().hex}.partial"
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """Yield a draft that then takes the place of `file`, with its permissions and, if allowed, its owner."""
    before = file.stat() if file.exists() else None
    if before and not os.access(file, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(file))
    with draft_in(file.parent) as draft:
        if before:
            draft.touch(stat.S_IRUSR | stat.S_IWUSR)  # Private text is private while it is written, too.
        yield draft
        with draft.open("rb+") as stream:
            os.fsync(stream.fileno())
        if before:
            if hasattr(os, "chown"):
                with contextlib.suppress(PermissionError):
                    os.chown(draft, before.st_uid, before.st_gid)
            draft.chmod(stat.S_IMODE(before.st_mode))
        once_closed(lambda: draft.replace(file))
