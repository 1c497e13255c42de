"""Sends to MLflow whatever it still lacks of a run folder or a sweep folder: parameters, metrics and the model."""

import hashlib
import re
import time
from collections.abc import Mapping, Sequence
from importlib import metadata

from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from raynmt.config.loading import settings_of
from raynmt.storage.location import Location
from raynmt.storage.ownership import MODEL_FILES
from raynmt.training.run_folder import RunFolder
from raynmt.training.tracking.record import folder_tags, has_moved, is_original, read_record, run_id_in, write_record
from raynmt.training.tracking.store import Store, recognizing_refusals

_LIBRARIES = ("raynmt", "torch", "ray", "sentencepiece", "sacrebleu")
_MAX_PARAMETER_LENGTH = 6000  # MLflow's limit. The logged config.yaml has every value whole.
_ROWS_PER_BATCH = 50
_NO_STEP = -1  # Step 0 has a row if the run validates before it trains.


class ParentNotReady(Exception):
    """The sweep's own run is not in MLflow yet."""


def _version(library: str) -> str:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return "not installed"


def _with_allowed_names(metrics: Mapping[str, float]) -> dict[str, float]:
    """MLflow allows no `>` in a name, so `valid_bleu/en>de` becomes `valid_bleu/en-to-de`."""
    return {re.sub(r"[^\w./-]", "_", name.replace(">", "-to-")): value for name, value in metrics.items()}


def _final_metrics(summary: Mapping[str, object]) -> dict[str, float]:
    flat, directions = dict(summary), summary.get("directions")
    for direction, scores in directions.items() if isinstance(directions, dict) else ():
        flat |= {f"{key}/{direction}": value for key, value in scores.items()}
    finals = {key: value for key, value in flat.items() if key.startswith(("test_", "best_"))}
    return _with_allowed_names({key: value for key, value in finals.items() if isinstance(value, int | float)})


def _hash_of_model(model: Location) -> str:
    """The step does not identify a model, since a folder may have been restored from a backup and trained again."""
    digest = hashlib.sha256()
    for file in model.children():
        if MODEL_FILES.fullmatch(file.name):
            with file.open() as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()


class Mirror:
    """`parent` is the folder of the sweep that this run nests under."""

    def __init__(self, folder: Location, store: Store, parent: Location | None) -> None:
        self._run, self._store, self._client, self._parent = RunFolder(folder), store, store.client, parent
        self._run_id: str | None = None
        self._sent_step = _NO_STEP
        self._sent_bytes: int | None = None

    def _recorded_run(self) -> Run | None:
        """The run that the folder refers to, if the store has it. A store may move, so its URI need not match."""
        record = read_record(self._run.folder)
        if record is None:
            return None
        try:
            run = self._client.get_run(record.run_id)
        except MlflowException as error:
            is_foreign = error.error_code == "PERMISSION_DENIED" and not record.is_in(self._store.uri)
            if error.error_code == "RESOURCE_DOES_NOT_EXIST" or is_foreign:
                return None
            raise
        return run if run.info.lifecycle_stage == "active" else None

    def _has_all_losses_of(self, run: Run) -> bool:
        own = {row.step: row.loss for row in self._run.metric_rows()}
        sent = self._client.get_metric_history(run.info.run_id, "loss")
        return all(own.get(metric.step) == metric.value for metric in sent)

    def _find_or_create_run(self) -> Run:
        """A copy of a folder refers to the original's run, and must not write to it. A moved folder keeps its run."""
        run, folder = self._recorded_run(), self._run.folder
        if run is None:
            return self._create_run({})
        if is_original(folder, run.data.tags):
            return run
        if has_moved(folder, run.data.tags, run.info.run_id) and self._has_all_losses_of(run):
            self._client.log_batch(run.info.run_id, tags=[RunTag(*tag) for tag in folder_tags(folder).items()])
            return run
        return self._create_run({"raynmt.copied_from": run.info.run_id})

    def _parent_id(self, parent: Location) -> str:
        """A sweep that was copied refers to the original's run, until its own mirror has given it one."""
        parent_id = run_id_in(parent, self._store.uri)
        if parent_id is None or not is_original(parent, self._client.get_run(parent_id).data.tags):
            raise ParentNotReady(f"MLflow has no run for {parent.path} yet")
        return parent_id

    def _create_run(self, tags: dict[str, str]) -> Run:
        folder, experiment_id = self._run.folder, self._store.open_experiment()
        tags = tags | folder_tags(folder) | {f"version.{name}": _version(name) for name in _LIBRARIES}
        if self._parent:
            tags["mlflow.parentRunId"] = self._parent_id(self._parent)
        if self._run.exists():
            tags["corpus.fingerprint"] = self._run.origin().fingerprint
        return self._client.create_run(experiment_id, tags=tags, run_name=folder.name)

    def _log_config(self, run: Run) -> None:
        """MLflow refuses to change a parameter, so a key that changes on resuming becomes a tag."""
        config = settings_of(self._run.config())
        values = {key: str(value)[:_MAX_PARAMETER_LENGTH] for key, value in config.items()}
        new = [Param(key, value) for key, value in values.items() if key not in run.data.params]
        self._client.log_batch(run.info.run_id, params=new)
        for key, value in values.items():
            if run.data.params.get(key, value) != value:
                self._client.set_tag(run.info.run_id, f"changed.{key}", value)

    def _open_run(self) -> None:
        """Find or create the folder's run, and find the last step that it has."""
        with recognizing_refusals():
            run = self._find_or_create_run()
            run_id = run.info.run_id
            write_record(self._run.folder, self._store.uri, run_id)
            self._client.update_run(run_id, "RUNNING")
            self._log_config(run)
        sent = [metric for key in ("loss", "valid_bleu") for metric in self._client.get_metric_history(run_id, key)]
        self._sent_step = max((metric.step for metric in sent), default=_NO_STEP)
        self._sent_bytes = None
        self._run_id = run_id

    def _send(self, steps: Sequence[tuple[int, Mapping[str, float]]]) -> None:
        now = int(time.time() * 1000)
        metrics = [Metric(name, value, now, step) for step, values in steps for name, value in values.items()]
        self._client.log_batch(self._run_id, metrics)

    def _send_new_rows(self) -> None:
        size = self._run.metrics.info().size
        if size == self._sent_bytes:
            return
        rows = [row for row in self._run.metric_rows() if row.step > self._sent_step]
        steps = [(row.step, _with_allowed_names(row.numbers())) for row in rows]
        for start in range(0, len(steps), _ROWS_PER_BATCH):
            batch = steps[start : start + _ROWS_PER_BATCH]
            self._send(batch)
            self._sent_step = batch[-1][0]
        self._sent_bytes = size

    def catch_up(self) -> None:
        """Send the steps after MLflow's last, so a step that is repeated after a restart is logged only once."""
        try:
            if self._run_id is None:
                self._open_run()
            self._send_new_rows()
        except Exception:
            self._run_id = None  # The store may have accepted a batch whose response was lost, so ask it again.
            raise

    def _log_summary(self, run_id: str, summary: Mapping[str, object]) -> None:
        logged = self._client.get_run(run_id).data
        finals = {key: value for key, value in _final_metrics(summary).items() if logged.metrics.get(key) != value}
        last_step = summary.get("steps")
        self._send([(last_step if isinstance(last_step, int) else 0, finals)])
        if "signature" in summary:
            self._client.set_tag(run_id, "sacrebleu.signature", summary["signature"])
        if "best_step" not in summary or not self._run.model.children():
            return
        if (model_hash := _hash_of_model(self._run.model)) != logged.tags.get("model.sha256"):
            from raynmt.training.tracking.model_logging import log_model  # Slow to import, and a sweep has no model.

            log_model(self._run.model, self._store.uri, run_id)
            self._client.set_tag(run_id, "model.step", summary["best_step"])
            self._client.set_tag(run_id, "model.sha256", model_hash)

    def close(self, status: str, summary: Mapping[str, object] | None) -> None:
        """Send the rest, with the final scores and the model if there is a summary, and end the run."""
        self.catch_up()
        run_id = self._run_id
        assert run_id is not None
        try:
            if summary:
                self._log_summary(run_id, summary)
            self._client.log_text(run_id, self._run.config_file.read_bytes().decode(), "config.yaml")
            self._client.set_terminated(run_id, status)
        except Exception:
            self._run_id = None  # The run may have been deleted meanwhile.
            raise
