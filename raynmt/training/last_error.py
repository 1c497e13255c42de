"""The last failure of a run or a sweep, kept for `raynmt status`. A job's own log is lost with its cluster."""

import contextlib
import datetime
from collections.abc import Iterator
from dataclasses import dataclass

from raynmt.errors import DamagedFile, Interrupted, RaynmtError
from raynmt.storage import records
from raynmt.storage.location import Location
from raynmt.storage.ownership import RECEIPTS


@dataclass(frozen=True)
class LastError:
    """`time` is in UTC, as ISO 8601."""

    message: str
    time: str


def _file(folder: Location) -> Location:
    """It is in raynmt's hidden folder, where it cannot collide with a user's file."""
    return folder / RECEIPTS / "last-error.json"


def read(folder: Location) -> LastError | None:
    try:
        return _file(folder).read_record(LastError)
    except DamagedFile:  # It is missing, or was being replaced.
        return None


def record(folder: Location, message: str) -> None:
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    printable = message.encode(errors="backslashreplace").decode()  # A path may hold undecodable bytes.
    with contextlib.suppress(OSError):  # The failure may be that the disk is full.
        _file(folder).write_json(records.to_json(LastError(printable, now)))


@contextlib.contextmanager
def recording(folder: Location) -> Iterator[None]:
    """Clear an earlier command's failure, and record this block's. An interruption is not a failure."""
    _file(folder).delete()
    try:
        yield
    except Interrupted:
        raise
    except Exception as error:
        record(folder, str(error) if isinstance(error, RaynmtError | OSError) else repr(error))
        raise
