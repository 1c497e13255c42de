"""Telling a copy of a run folder or a sweep folder from the original. Both name one run in MLflow.

The MLflow run's tags say where the original folder is. In doubt, a folder counts as a copy. That costs only a second
run in MLflow, which gets all of the folder's metrics.
"""

import os
import socket
from collections.abc import Mapping

from raynmt.storage.location import Location
from raynmt.training.tracking.record import read_record

_FOLDER, _HOST, _INODE = "raynmt.folder", "raynmt.host", "raynmt.inode"


def folder_tags(folder: Location) -> dict[str, str]:
    if not folder.is_local:
        return {_FOLDER: folder.path}
    return {_FOLDER: folder.path, _HOST: socket.gethostname(), _INODE: str(os.stat(folder.path).st_ino)}


def _is_on_the_same_disk(folder: Location, tags: Mapping[str, str]) -> bool:
    """Whether the original's path means the same on this host. Hosts that share a disk see the same inodes."""
    own = folder_tags(folder)
    return any(tags.get(name, own[name]) == own[name] for name in (_HOST, _INODE))


def is_original(folder: Location, tags: Mapping[str, str]) -> bool:
    """Whether the run with these tags was logged from this very folder, perhaps through a link."""
    original = Location(tags.get(_FOLDER, folder.path))
    if not (folder.is_local and original.is_local):
        return folder.path == original.path
    return os.path.realpath(folder.path) == os.path.realpath(original.path) and _is_on_the_same_disk(folder, tags)


def has_moved(folder: Location, tags: Mapping[str, str], run_id: str) -> bool:
    """Whether the original folder's place is visible from here, and no longer holds that run."""
    original = Location(tags.get(_FOLDER, folder.path))
    if not (folder.is_local and original.is_local and _is_on_the_same_disk(folder, tags)):
        return False
    try:
        os.listdir(original.path)
    except (FileNotFoundError, NotADirectoryError):
        return True
    except OSError:  # Another user's folder may be closed to this one.
        return False
    record = read_record(original)
    return record is None or record.run_id != run_id
