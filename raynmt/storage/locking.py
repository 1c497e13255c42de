"""Folder locks, so that only one command writes to a folder at a time. A killed command leaves no stale lock.

A local folder is locked with `flock` on an empty file. Object stores have no locks, and nor have some cluster file
systems, such as Lustre without its `flock` option. There the holder keeps rewriting the file, as a heartbeat.
"""

import contextlib
import errno
import logging
import os
import re
import sys
import tempfile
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
_ACQUIRE_SECONDS = 0.5  # `is_locked` holds a free lock for an instant, which must not make a command fail.
_HEARTBEAT = re.compile(rb"[0-9a-f]{32}")
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)


def is_lock_file(file: Location) -> bool:
    """Whether this is the lock itself, or the ticket of a command that is waiting to acquire it."""
    return bool(re.fullmatch(r"\.lock(\.[0-9a-f]{32})?", file.name))


def _remove_if_unused(folder: Path) -> None:
    with contextlib.suppress(OSError):
        if all(entry.name == LOCK_FILE for entry in folder.iterdir()):
            (folder / LOCK_FILE).unlink(missing_ok=True)
            folder.rmdir()


def _supports_flock(folder: Path) -> bool:
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            filelock.lock_descriptor(probe.fileno(), blocking=False)
    except OSError as error:
        return error.errno not in _NO_FLOCK  # Taking the real lock reports any other error.
    return True


def _holds_heartbeat(lock: Location) -> bool:
    """Refuse a user's own file of that name. raynmt's is empty, or holds a heartbeat."""
    try:
        with open(lock.path, "rb") as file:
            content = file.read(64) if os.fstat(file.fileno()).st_size else b""
    except FileNotFoundError:
        return False
    if content and not _HEARTBEAT.fullmatch(content):
        raise InputError(f"{lock} is in the way: raynmt needs that name. Move it, or change --out.")
    return bool(content)


def _acquire_local(folder: Location, stack: contextlib.ExitStack) -> bool:
    path = Path(folder.path)
    try:
        if not path.exists():
            path.mkdir(parents=True, exist_ok=True)
            stack.callback(_remove_if_unused, path)
        # A heartbeat may come from a node that mounts this folder without `flock`, even if this one has it.
        if _holds_heartbeat(folder / LOCK_FILE) or not _supports_flock(path):
            return _acquire_by_heartbeat(folder, stack)
        stack.enter_context(filelock.FileLock(path / LOCK_FILE, timeout=_ACQUIRE_SECONDS))
    except filelock.Timeout:
        return False
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror or error}. Choose another folder.") from error
    return True


def _refresh(file: Location) -> None:
    if file.is_local:  # It is overwritten in place, so that it is never seen empty, and a kill leaves no draft.
        with open(os.open(file.path, os.O_WRONLY | os.O_CREAT, 0o666), "w") as stream:
            stream.write(uuid.uuid4().hex)
    else:
        file.write_text(uuid.uuid4().hex)


def _read_other_locks(ticket: Location) -> dict[Location, bytes]:
    contents = {}
    for file in ticket.parent.children():
        if is_lock_file(file) and file != ticket:
            try:
                contents[file] = file.read_bytes()
            except FileNotFoundError:
                contents[file] = b""  # Its owner may be taking the lock, which the next listing will show.
    return contents


def _wait_for_other_locks(ticket: Location) -> bool:
    """Wait until no other lock or ticket is left. Return False if another command holds the lock or has priority.

    Each command writes its ticket before it lists the others, so of any two commands at least one sees the other.
    If both do, the ticket whose name sorts first has priority. The lock's own name sorts before every ticket.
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


def _acquire_by_heartbeat(folder: Location, stack: contextlib.ExitStack) -> bool:
    """The holder keeps refreshing the lock file. One that is not refreshed belongs to a dead process."""
    lock, ticket = folder / LOCK_FILE, folder / f"{LOCK_FILE}.{uuid.uuid4().hex}"
    try:
        if not _wait_for_other_locks(ticket):
            return False
        _refresh(lock)
    finally:
        ticket.delete()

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


def _acquire_remote(folder: Location, stack: contextlib.ExitStack) -> bool:
    try:
        return _acquire_by_heartbeat(folder, stack)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error}. Check the bucket and the credentials.") from error


def _is_flocked(lock: Location) -> bool:
    with open(lock.path, "rb") as file:  # Closing it releases the lock.
        if sys.platform == "win32":
            if is_free := filelock.lock_descriptor(file.fileno(), blocking=False):
                filelock.unlock_descriptor(file.fileno())
            return not is_free
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)  # A shared lock, so that two probes do not collide.
        except BlockingIOError:
            return True
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
        return False


def _is_refreshed(lock: Location) -> bool:
    """Watch for a heartbeat in the file's content. Its time is no use, since the store's clock may differ from ours."""
    first, deadline = lock.read_bytes(), time.monotonic() + _MISSED_HEARTBEATS * HEARTBEAT_SECONDS
    while time.monotonic() < deadline:
        time.sleep(HEARTBEAT_SECONDS / 8)
        if lock.read_bytes() != first:
            return True
    return False


def is_locked(folder: Location) -> bool:
    """Whether a live command holds the folder. It writes nothing. A killed command's heartbeat takes 8 s to tell."""
    lock = folder / LOCK_FILE
    try:
        return _is_flocked(lock) if folder.is_local and not lock.info().size else _is_refreshed(lock)
    except FileNotFoundError:
        return False


@contextlib.contextmanager
def locked(folder: Location, wait: bool = False) -> Iterator[None]:
    """Lock the folder. If another command holds it, raise `InputError`, or with `wait`, wait for it."""
    acquire = _acquire_local if folder.is_local else _acquire_remote
    with contextlib.ExitStack() as stack:
        if not acquire(folder, stack):
            if not wait:
                raise InputError(f"Another command is running in {folder}. Wait for it, stop it, or change --out.")
            log.info("Waiting for another command in %s", folder)
            while not acquire(folder, stack):
                time.sleep(1)
        yield
