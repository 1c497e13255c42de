"""`mlflow.json`: the MLflow store and run id of a run or a sweep."""

from dataclasses import dataclass

from raynmt.errors import InputError
from raynmt.storage import records
from raynmt.storage.location import Location
from raynmt.training.run_folder import TRACKING_RECORD
from raynmt.training.tracking.uris import redact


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
