"""Sending a run or a sweep to MLflow afterwards. Its folder holds all that raynmt logs, so it outlives any store."""

import io
import logging
import os

from raynmt.errors import RaynmtError, shell_command
from raynmt.storage.location import Location
from raynmt.storage.locking import locked
from raynmt.storage.records import JsonObject
from raynmt.training import last_error
from raynmt.training.tracking.record import run_id_in
from raynmt.training.tracking.tracker import Tracker
from raynmt.training.tracking.uris import sqlite_file, tracking_uri

log = logging.getLogger(__name__)


def send(folder: Location, uri: str, summary: JsonObject | None, parent: Location | None = None) -> str | None:
    """Send what the store lacks of the folder, and return its run id. A run without a `summary` is unfinished."""
    status = "FINISHED" if summary else "FAILED" if last_error.read(folder) else "KILLED"
    log.info("Sending %s", folder.path)
    with locked(folder):
        tracker = Tracker(folder, uri, output := io.StringIO(), parent, is_training=False)
        try:
            has_all = tracker.finish(status, summary)
        finally:
            tracker.abandon()
    if not has_all:
        cause = tracker.failure.text if tracker.failure else output.getvalue().strip().rpartition("\n")[2]
        raise RaynmtError(f"MLflow at {tracker.uri} did not take all of {folder.path}. {cause}")
    return run_id_in(folder, uri)


def remark_on_a_store_that_will_go(folder: Location) -> None:
    """On a cluster, the store of a remote folder is by default a file on the node that runs the command."""
    if not folder.is_local and not os.environ.get("MLFLOW_TRACKING_URI"):
        log.info(
            "MLflow's store is %s on this node, and goes with the cluster. To get this run into another store, run: %s",
            sqlite_file(tracking_uri(folder)),
            shell_command("track", folder),
        )
