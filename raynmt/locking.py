"""One command at a time in a folder. A killed command leaves nothing in the way."""

import contextlib
import logging
import shutil
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from raynmt.errors import InputError
from raynmt.storage import Location

log = logging.getLogger(__name__)
LOCK_FILE = ".lock"
_BEAT_SECONDS = 2.0
_MISSED_BEATS = 4


def _remove_if_unused(folder: Path) -> None:
    if all(entry.name == LOCK_FILE for entry in folder.iterdir()):
        shutil.rmtree(folder)


def _hold_locally(file: Location, stack: contextlib.ExitStack) -> bool:
    try:
        if not (folder := Path(file.parent.path)).exists():
            folder.mkdir(parents=True, exist_ok=True)
            stack.callback(_remove_if_unused, folder)
        stack.enter_context(filelock.FileLock(file.path, blocking=False))
    except filelock.Timeout:
        return False
    except OSError as error:
        raise InputError(f"Cannot write to {file.parent}: {error.strerror}. Choose another folder.") from error
    return True


def _hold_remotely(file: Location, stack: contextlib.ExitStack) -> bool:
    """An object store has no locks, so the holder keeps rewriting a file, and a still file is a dead holder's."""

    def read() -> bytes | None:
        return file.read_bytes() if file.exists() else None

    def beat() -> None:
        while not released.wait(_BEAT_SECONDS):
            with contextlib.suppress(OSError):
                file.write_text(uuid.uuid4().hex)

    try:
        seen = read()
        for _ in range(_MISSED_BEATS if seen else 0):
            # A store that is slow to take the holder's writes must hold this count up too.
            (probe := file.parent / f"{LOCK_FILE}.probe").write_text("?")
            probe.delete()
            time.sleep(_BEAT_SECONDS)
            if read() not in (seen, None):
                return False
        file.write_text(uuid.uuid4().hex)
    except OSError as error:
        raise InputError(f"Cannot write to {file.parent}: {error}. Check the bucket and the credentials.") from error
    released = threading.Event()
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    for undo in (file.delete, heart.join, released.set):
        stack.callback(undo)
    return True


@contextlib.contextmanager
def locked(folder: Location, wait: bool = False) -> Iterator[None]:
    """Hold the folder. If another command does, refuse, or `wait` for it."""
    hold = _hold_locally if folder.is_local else _hold_remotely
    with contextlib.ExitStack() as stack:
        if not hold(folder / LOCK_FILE, stack):
            if not wait:
                raise InputError(f"Another command is running in {folder}. Wait for it, stop it, or change --out.")
            log.info("Waiting for another command in %s", folder)
            while not hold(folder / LOCK_FILE, stack):
                time.sleep(1)
        yield
