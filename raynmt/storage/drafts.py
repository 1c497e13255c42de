"""Replacing a local file whole or not at all, through a draft beside it."""

import contextlib
import errno
import os
import re
import signal
import stat
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

DRAFT_NAME = re.compile(r"\.[0-9a-f]{32}\.partial")
_READER_SECONDS = 10
_open_drafts: set[Path] = set()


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


def _delete_drafts_and_die(number: int, _: object) -> None:
    for draft in list(_open_drafts):
        with contextlib.suppress(OSError):
            draft.unlink()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # The first process of a container ignores that signal.


@contextlib.contextmanager
def _deleting_drafts_on_sigterm() -> Iterator[None]:
    """In a program without a handler of its own, SIGTERM would end the process without running any `finally`."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if is_main_thread and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _delete_drafts_and_die)
        try:
            yield
        finally:
            if signal.getsignal(signal.SIGTERM) is _delete_drafts_and_die:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
    else:
        yield


@contextlib.contextmanager
def draft_in(folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f".{uuid.uuid4().hex}.partial"
    with _deleting_drafts_on_sigterm():
        _open_drafts.add(draft)
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)
            _open_drafts.discard(draft)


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
