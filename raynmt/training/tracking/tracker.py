"""The driver's handle on the process that mirrors a run into MLflow, during training or afterwards.

The mirror is a process of its own, so that MLflow's slow import, its log output and its outages never delay training.
A run's folder holds everything that raynmt logs, so it can be sent again to any store.
"""

import contextlib
import io
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Mapping
from typing import IO

from raynmt.errors import RaynmtError, shell_command
from raynmt.storage.location import Location
from raynmt.storage.locking import locked
from raynmt.storage.records import JsonObject
from raynmt.training import last_error
from raynmt.training.tracking.messages import NOTICE_PREFIX, Notice, Start, Status
from raynmt.training.tracking.record import run_id_in
from raynmt.training.tracking.uris import check_database, mask_secrets, redact, sqlite_file, tracking_uri

log = logging.getLogger(__name__)

_FINAL_UPLOAD_SECONDS = 900  # Uploading a large model may take minutes.
_FINAL_OUTPUT_SECONDS = 5


def tracking_environment(folder: Location) -> dict[str, str]:
    """The variables with which another process reaches this folder's store. They may hold credentials."""
    variables = {name: value for name, value in os.environ.items() if name.startswith(("MLFLOW_", "DATABRICKS_"))}
    return variables | {"MLFLOW_TRACKING_URI": tracking_uri(folder)}


class Tracker:
    """`parent` is the folder of the sweep that this run nests under. The attribute `uri` holds no credentials."""

    def __init__(
        self, folder: Location, uri: str, output: IO[str], parent: Location | None = None, is_training: bool = True
    ) -> None:
        """Unless a run `is_training`, failures are not warned of: the caller reports the last `failure` itself."""
        check_database(uri)
        self._is_training = is_training
        self.uri = redact(uri)
        self._folder, self._full_uri, self._output = folder, uri, output
        self.failure: Notice | None = None
        self._mirror = subprocess.Popen(
            [sys.executable, "-m", "raynmt.training.tracking.mirror_process"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | {"PYTHONIOENCODING": "utf-8"},
            encoding="utf-8",
            errors="replace",
            start_new_session=True,  # Ctrl-C goes to the driver, which then shuts the mirror down cleanly.
        )
        self._relay = threading.Thread(target=self._relay_output, daemon=True)
        self._relay.start()
        self._send(Start(folder=str(folder), uri=uri, parent=str(parent) if parent else None))

    def _send(self, message: Start | Status) -> None:
        assert self._mirror.stdin
        with contextlib.suppress(OSError):  # The mirror has ended. Windows reports that as EINVAL, and not as EPIPE.
            print(message.model_dump_json(), file=self._mirror.stdin, flush=True)

    def _relay_output(self) -> None:
        """Copy what the mirror prints to the log. MLflow's errors quote the URI, so credentials are masked."""
        assert self._mirror.stdout
        with self._mirror.stdout as lines:
            for line in lines:
                output, _, notice = line.partition(NOTICE_PREFIX)
                if notice:
                    self._tell_user(Notice.model_validate_json(notice))
                with contextlib.suppress(OSError, ValueError):  # A full or closed log must not block the mirror.
                    self._output.write(mask_secrets(output, self._full_uri))

    def _tell_user(self, notice: Notice) -> None:
        """Warn once of each kind of failure, as soon as it is known."""
        notice.text = mask_secrets(notice.text, self._full_uri)
        if notice.kind == "remark":
            log.warning("%s", notice.text)
            return
        is_new = self.failure is None or self.failure.kind != notice.kind
        self.failure = notice
        if not self._is_training:
            return
        if is_new and notice.kind == "refused":
            log.warning("MLflow at %s refuses this run, which goes on without it. %s", self.uri, notice.text)
        elif is_new:
            log.warning("MLflow at %s is failing. The run goes on, and keeps trying it. %s", self.uri, notice.text)

    def begin(self) -> None:
        """Tell the mirror that the folder now holds this run's config."""
        self._send(Status(status="RUNNING"))

    def finish(self, status: str, summary: Mapping[str, object] | None = None) -> bool:
        """Wait for the last metrics to arrive. Returns whether MLflow has all of the run."""
        self._send(Status.model_validate({"status": status, "summary": summary}))
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._mirror.wait(timeout=_FINAL_UPLOAD_SECONDS)
        self.abandon()
        return self._mirror.returncode == 0

    def end(self, status: str, summary: Mapping[str, object] | None = None) -> str | None:
        """`finish`, with a warning if that fails. Returns the run's id if it has one."""
        has_all = self.finish(status, summary)
        if not has_all and self.failure and self.failure.kind == "refused":
            log.warning(
                "MLflow does not have all of this run, and refuses it. %s After that, run the same command to send it.",
                self.failure.text,
            )
        elif not has_all:
            log.warning(
                "MLflow does not have all of this run; ray.log says why. "
                "Once MLflow works, the same command sends the rest."
            )
        return run_id_in(self._folder, self.uri)

    def abandon(self) -> None:
        """End the mirror at once, if it still runs."""
        if self._mirror.poll() is None:
            self._mirror.kill()
            self._mirror.wait()
        assert self._mirror.stdin
        with contextlib.suppress(OSError):
            self._mirror.stdin.close()
        self._relay.join(_FINAL_OUTPUT_SECONDS)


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


def log_if_store_is_ephemeral(folder: Location) -> None:
    """On a cluster, the store of a remote folder is by default a file on the node that runs the command."""
    if not folder.is_local and not os.environ.get("MLFLOW_TRACKING_URI"):
        log.info(
            "MLflow's store is %s on this node, and is lost with the cluster. To send the run elsewhere, run: %s",
            sqlite_file(tracking_uri(folder)),
            shell_command("track", folder),
        )
