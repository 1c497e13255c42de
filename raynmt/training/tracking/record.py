"""`mlflow.json`, which ties a run or a sweep to its MLflow run, and telling a copy of the folder from the original.

Both refer to the same MLflow run, whose tags say where the original is. In doubt, a folder counts as a copy. That costs
only a second run in MLflow, which gets all of the folder's metrics.
"""

import os
import socket
from collections.abc import Mapping
from dataclasses import dataclass

from raynmt.errors import InputError
from raynmt.storage import records
from raynmt.storage.location import Location
from raynmt.training.run_folder import TRACKING_RECORD
from raynmt.training.tracking.uris import redact

_FOLDER, _HOST, _INODE = "raynmt.folder", "raynmt.host", "raynmt.inode"


@dataclass(frozen=True)
class TrackingRecord:
    tracking_uri: str
    run_id: str

    def is_in(self, uri: str) -> bool:
        """Whether the record refers to this store. The first release stored the URI with its credentials."""
        return redact(self.tracking_uri) == redact(uri)


def read_record(folder: Location) -> TrackingRecord | None:
    """None also for a damaged record. The folder then gets a new MLflow run, with all of its metrics."""
    file = folder / TRACKING_RECORD
    try:
        return records.parse(TrackingRecord, file.read_json(), file) if file.exists() else None
    except InputError:
        return None


def write_record(folder: Location, uri: str, run_id: str) -> None:
    (folder / TRACKING_RECORD).write_json(records.to_json(TrackingRecord(redact(uri), run_id)))


def run_id_in(folder: Location, uri: str) -> str | None:
    """The id of the folder's run in this store, once it has one."""
    record = read_record(folder)
    return record.run_id if record and record.is_in(uri) else None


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
