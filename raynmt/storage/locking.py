"""One command at a time in a folder. A killed command leaves nothing in the way."""

import contextlib
import logging
import re
import sys
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import filelock

from raynmt.errors import InputError
from raynmt.storage.location import Location

log = logging.getLogger(__name__)
LOCK_FILE = ".lock"
HEARTBEAT_SECONDS = 2.0
_MISSED_HEARTBEATS = 4
_LOOK_SECONDS = 0.5  # `is_locked` holds a free lock for an instant, which must not turn a command away.


def is_lock_file(file: Location) -> bool:
    """The lock itself, or the ticket of a command that is asking for it."""
    return bool(re.fullmatch(r"\.lock(\.[0-9a-f]{32})?", file.name))


def _remove_if_unused(folder: Path) -> None:
    with contextlib.suppress(OSError):
        if all(entry.name == LOCK_FILE for entry in folder.iterdir()):
            (folder / LOCK_FILE).unlink(missing_ok=True)
            folder.rmdir()


def _acquire_local(folder: Location, stack: contextlib.ExitStack) -> bool:
    path = Path(folder.path)
    try:
        if not path.exists():
            path.mkdir(parents=True, exist_ok=True)
            stack.callback(_remove_if_unused, path)
        if ((folder / LOCK_FILE).info().size or 0) > 0:  # raynmt's is always empty.
            raise InputError(f"{folder / LOCK_FILE} is in the way: raynmt needs that name. Move it, or change --out.")
        stack.enter_context(filelock.FileLock(path / LOCK_FILE, timeout=_LOOK_SECONDS))
    except filelock.Timeout:
        return False
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror or error}. Choose another folder.") from error
    return True


def _refresh(file: Location) -> None:
    file.write_text(uuid.uuid4().hex)


def _read_other_locks(ticket: Location) -> dict[Location, bytes]:
    contents = {}
    for file in ticket.parent.children():
        if is_lock_file(file) and file != ticket:
            try:
                contents[file] = file.read_bytes()
            except FileNotFoundError:
                contents[file] = b""  # It has just gone, perhaps to become the lock. The next listing will tell.
    return contents


def _outlast_other_locks(ticket: Location) -> bool:
    """Wait until no other lock or ticket is left. False if another command holds the lock, or goes first.

    Each command writes its ticket before it lists the others', so of any two at least one sees the other.
    If both do, the ticket that sorts first goes first. The lock's own name sorts before every ticket.
    """
    missed: Counter[Location] = Counter()
    _refresh(ticket)
    before = _read_other_locks(ticket)
    while before:
        time.sleep(HEARTBEAT_SECONDS)
        _refresh(ticket)
        now = _read_other_locks(ticket)
        for file in now.keys() & before.keys():
            is_alive = now[file] != before[file]
            if is_alive and file.name < ticket.name:
                return False
            missed[file] = 0 if is_alive else missed[file] + 1
            if missed[file] >= _MISSED_HEARTBEATS:
                file.delete()
                del now[file]
        before = now
    return True


def _acquire_remote(folder: Location, stack: contextlib.ExitStack) -> bool:
    """An object store has no locks, so the holder keeps refreshing a file.

    A lock file that is not refreshed belongs to a dead process.
    """
    lock, ticket = folder / LOCK_FILE, folder / f"{LOCK_FILE}.{uuid.uuid4().hex}"
    try:
        try:
            if not _outlast_other_locks(ticket):
                return False
            _refresh(lock)
        finally:
            ticket.delete()
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error}. Check the bucket and the credentials.") from error

    def keep_refreshing() -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError):
                _refresh(lock)

    def release() -> None:
        released.set()
        heartbeat.join()
        lock.delete()

    released = threading.Event()
    heartbeat = threading.Thread(target=keep_refreshing, daemon=True)
    heartbeat.start()
    stack.callback(release)
    return True


def _is_held_locally(lock: Location) -> bool:
    with open(lock.path, "rb") as file:  # Closing it releases the lock.
        if sys.platform == "win32":
            if is_free := filelock.lock_descriptor(file.fileno(), blocking=False):
                filelock.unlock_descriptor(file.fileno())
            return not is_free
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)  # Shared, so two who look do not see each other.
        except BlockingIOError:
            return True
        return False


def _is_refreshed(lock: Location) -> bool:
    """The content is watched rather than the file's time, since this machine's clock need not be the store's."""
    first, deadline = lock.read_bytes(), time.monotonic() + _MISSED_HEARTBEATS * HEARTBEAT_SECONDS
    while time.monotonic() < deadline:
        time.sleep(HEARTBEAT_SECONDS / 8)
        if lock.read_bytes() != first:
            return True
    return False


def is_locked(folder: Location) -> bool:
    """Whether a live command holds the folder. It writes nothing. A killed command's remote lock takes 8 s to tell."""
    try:
        return (_is_held_locally if folder.is_local else _is_refreshed)(folder / LOCK_FILE)
    except FileNotFoundError:
        return False


@contextlib.contextmanager
def locked(folder: Location, wait: bool = False) -> Iterator[None]:
    """Hold the folder. If another command does, refuse, or `wait` for it."""
    acquire = _acquire_local if folder.is_local else _acquire_remote
    with contextlib.ExitStack() as stack:
        if not acquire(folder, stack):
            if not wait:
                raise InputError(f"Another command is running in {folder}. Wait for it, stop it, or change --out.")
            log.info("Waiting for another command in %s", folder)
            while not acquire(folder, stack):
                time.sleep(1)
        yield
