"""The command's handle on the process that mirrors a run into MLflow.

The mirror is a process of its own, so that MLflow's slow import, its chatter and its outages never hold training up.
"""

import contextlib
import json
import logging
import os
import subprocess
import sys
from pathlib import Path
from typing import IO, Any

from raynmt.storage import Location
from raynmt.training.run_folder import TRACKING_RECORD

log = logging.getLogger(__name__)
_LAST_WAIT_SECONDS = 900  # A large model may have far to go.


def tracking_uri(folder: Location) -> str:
    home = Path(folder.parent.path) if folder.is_local else Path.home() / ".raynmt"
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{home / 'mlflow.db'}"


def read_record(folder: Location, uri: str) -> dict[str, Any]:
    """What the mirror has noted of this folder in this store."""
    record = (folder / TRACKING_RECORD).read_json() if (folder / TRACKING_RECORD).exists() else {}
    return record if record.get("tracking_uri") == uri else {}


class Tracker:
    """`parent` is the folder of the sweep that this run nests under."""

    def __init__(self, folder: Location, uri: str, output: IO[str], parent: Location | None = None) -> None:
        self._folder, self.uri = folder, uri
        self._mirror = subprocess.Popen(
            [sys.executable, "-m", "raynmt.tracking.mirror", str(folder), uri, str(parent or "")],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            text=True,
            start_new_session=True,  # Ctrl-C is for the command, which then ends the mirror in good order.
        )

    def _tell(self, message: dict[str, Any]) -> None:
        assert self._mirror.stdin
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(message), file=self._mirror.stdin, flush=True)

    def begin(self) -> None:
        """Say that the folder now holds this run's config."""
        self._tell({"status": "RUNNING"})

    def end(self, status: str, summary: dict[str, Any] | None = None) -> str | None:
        """Wait for the last metrics to arrive, and return the run's id if it has one."""
        self._tell({"status": status, "summary": summary})
        try:
            self._mirror.communicate(timeout=_LAST_WAIT_SECONDS)
        except subprocess.TimeoutExpired:
            self.abandon()
        if self._mirror.returncode:
            log.warning("MLflow does not have all of this run; ray.log says why. The same command sends the rest.")
        return read_record(self._folder, self.uri).get("run_id")

    def abandon(self) -> None:
        if self._mirror.poll() is None:
            self._mirror.kill()
            self._mirror.wait()
