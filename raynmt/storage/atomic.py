"""Atomic writes of local files: the content goes to a partial file in the same folder, which is then renamed."""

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

PARTIAL_NAME = re.compile(r"\.[0-9a-f]{32}\.partial")
_WINDOWS_RETRY_SECONDS = 10
_open_partial_files: set[Path] = set()


def retry_while_open(change: Callable[[], object]) -> None:
    """Rename or delete a file. Windows refuses while a virus scanner or `raynmt status` has it open, so retry there."""
    deadline = time.monotonic() + (_WINDOWS_RETRY_SECONDS if sys.platform == "win32" else 0)
    while True:
        try:
            change()
            return
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.05)


def _clean_up_and_exit(number: int, _: object) -> None:
    for partial in list(_open_partial_files):
        with contextlib.suppress(OSError):
            partial.unlink()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # PID 1 in a container ignores a signal that has no handler.


@contextlib.contextmanager
def _cleaning_up_on_sigterm() -> Iterator[None]:
    """Delete the partial files on SIGTERM. Without a handler, that signal ends the process and runs no `finally`."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if is_main_thread and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _clean_up_and_exit)
        try:
            yield
        finally:
            if signal.getsignal(signal.SIGTERM) is _clean_up_and_exit:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
    else:
        yield


@contextlib.contextmanager
def partial_file_in(folder: Path) -> Iterator[Path]:
    """Yield the path of a new partial file. Whatever is still at that path afterwards is deleted."""
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f".{uuid.uuid4().hex}.partial"
    with _cleaning_up_on_sigterm():
        _open_partial_files.add(partial)
        try:
            yield partial
        finally:
            partial.unlink(missing_ok=True)
            _open_partial_files.discard(partial)


@contextlib.contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """Yield a partial file that then replaces `file`, and keeps its permissions and, where allowed, its owner."""
    before = file.stat() if file.exists() else None
    if before and not os.access(file, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(file))
    with partial_file_in(file.parent) as partial:
        if before:
            partial.touch(stat.S_IRUSR | stat.S_IWUSR)  # A private file must not be readable while it is written.
        yield partial
        with partial.open("rb+") as stream:
            os.fsync(stream.fileno())
        if before:
            if hasattr(os, "chown"):
                with contextlib.suppress(PermissionError):
                    os.chown(partial, before.st_uid, before.st_gid)
            partial.chmod(stat.S_IMODE(before.st_mode))
        retry_while_open(lambda: partial.replace(file))
