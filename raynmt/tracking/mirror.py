"""Follows a run folder and copies what MLflow lacks of it. `tracker` starts this, and speaks on its standard input."""

import json
import logging
import os
import queue
import sys
import threading
import time
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock

from raynmt.config.loading import flatten
from raynmt.storage import Location
from raynmt.tracking.tracker import read_record
from raynmt.training.run_folder import TRACKING_RECORD, RunFolder

log = logging.getLogger(__name__)
_PERIOD_SECONDS = 3.0
_LAST_TRIES = 3
_LIBRARIES = ("raynmt", "torch", "ray", "sentencepiece", "sacrebleu")


class Mirror:
    def __init__(self, folder: Location, uri: str, parent: Location | None) -> None:
        self._run, self._uri, self._parent = RunFolder(folder), uri, parent
        self._client: Any = None
        self._id, self._sent_step, self._sent_size = "", 0, None

    def connect(self) -> None:
        from mlflow import MlflowClient

        if self._client is not None:
            return
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "raynmt")

        def open_experiment(artifacts: str | None) -> None:
            client = MlflowClient(self._uri)
            found = client.get_experiment_by_name(name)
            self._experiment = found.experiment_id if found else client.create_experiment(name, artifacts)
            self._client = client

        if not self._uri.startswith("sqlite:///"):
            return open_experiment(None)
        database = Path(self._uri.removeprefix("sqlite:///")).absolute()
        database.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{database}.lock"):  # Two runs must not create one database at once.
            open_experiment((database.parent / "mlflow-artifacts").as_uri())

    def _open_run(self) -> None:
        """Find the folder's run or make it, and see how far it has got."""
        from mlflow.entities import Param
        from mlflow.exceptions import MlflowException

        client, folder = self._client, self._run.folder
        run = None
        if known := read_record(folder, self._uri).get("run_id"):
            try:
                run = client.get_run(known)
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
        if run is None or run.info.lifecycle_stage != "active":
            tags = {"raynmt.folder": folder.path, **{f"version.{name}": _version(name) for name in _LIBRARIES}}
            if self._parent:
                tags["mlflow.parentRunId"] = read_record(self._parent, self._uri)["run_id"]
            if self._run.exists():
                tags["corpus.fingerprint"] = self._run.origin()["fingerprint"]
            run = client.create_run(self._experiment, tags=tags, run_name=folder.name)
            (folder / TRACKING_RECORD).write_json({"tracking_uri": self._uri, "run_id": run.info.run_id})
        identifier = run.info.run_id
        client.update_run(identifier, "RUNNING")

        # MLflow refuses to change a parameter, so a key that changes on resuming becomes a tag.
        values = {key: str(value)[:6000] for key, value in flatten(self._run.config().model_dump(mode="json")).items()}
        client.log_batch(identifier, params=[Param(k, v) for k, v in values.items() if k not in run.data.params])
        for key, value in values.items():
            if run.data.params.get(key, value) != value:
                client.set_tag(identifier, f"changed.{key}", value)
        steps = (m.step for key in ("loss", "valid_bleu") for m in client.get_metric_history(identifier, key))
        self._id, self._sent_step = identifier, max(steps, default=0)

    def _send(self, records: list[dict[str, Any]]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        metrics = [Metric(key, x, now, r["step"]) for r in records for key, x in r.items() if key != "step"]
        self._client.log_batch(self._id, metrics)

    def catch_up(self) -> None:
        """Send the steps beyond MLflow's last. Those trained again after a restart thus stand there once."""
        self.connect()
        try:
            if not self._id:
                self._open_run()
            if (size := self._run.metrics.info().size) != self._sent_size:
                new = [record for record in self._run.records() if record["step"] > self._sent_step]
                for start in range(0, len(new), 50):
                    self._send(new[start : start + 50])
                self._sent_step, self._sent_size = new[-1]["step"] if new else self._sent_step, size
        except Exception:
            self._id = ""  # The store may have taken a batch whose answer was lost, so ask it again.
            raise

    def close(self, status: str, summary: dict[str, Any] | None) -> None:
        self.catch_up()
        client = self._client
        if summary:
            known = client.get_run(self._id).data
            finals = {key: value for key, value in summary.items() if key.startswith(("test_", "best_"))}
            finals = {key: x for key, x in finals.items() if isinstance(x, int | float) and known.metrics.get(key) != x}
            self._send([{"step": summary.get("steps", 0), **finals}])
            if "signature" in summary:
                client.set_tag(self._id, "sacrebleu.signature", summary["signature"])
            if "best_step" in summary and known.tags.get("model.step") != str(summary["best_step"]):
                from raynmt.tracking.model_logging import log_model

                log_model(self._run.model, self._uri, self._id)
                client.set_tag(self._id, "model.step", summary["best_step"])
        client.log_text(self._id, self._run.config_file.read_bytes().decode(), "config.yaml")
        client.set_terminated(self._id, status)


def _version(library: str) -> str:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return "not installed"


def _attempt(action: Any, *arguments: Any, with_traceback: bool = False) -> bool:
    try:
        action(*arguments)
    except Exception as error:
        log.warning("MLflow: %r", error, exc_info=with_traceback)
        return False
    return True


def main(folder: str, uri: str, parent: str) -> int:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
    messages: queue.Queue[dict[str, Any]] = queue.Queue()

    def listen() -> None:
        for line in sys.stdin:
            messages.put(message := json.loads(line))
            if message["status"] != "RUNNING":
                return
        os._exit(1)  # The command was killed, and its successor may already be starting a mirror.

    threading.Thread(target=listen, daemon=True).start()
    mirror = Mirror(Location.of(folder), uri, Location.of(parent) if parent else None)
    _attempt(mirror.connect)
    message = messages.get()
    while message["status"] == "RUNNING":
        _attempt(mirror.catch_up)
        try:
            message = messages.get(timeout=_PERIOD_SECONDS)
        except queue.Empty:
            continue
    for _ in range(_LAST_TRIES):
        if _attempt(mirror.close, message["status"], message["summary"], with_traceback=True):
            return 0
        time.sleep(_PERIOD_SECONDS)
    return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
