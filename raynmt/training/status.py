"""A run's status, from its folder alone. It writes nothing, and needs neither torch nor Ray."""

from dataclasses import dataclass, field
from typing import Literal

from raynmt.config.schema import Config
from raynmt.errors import DamagedFile
from raynmt.storage import records
from raynmt.storage.locking import is_locked
from raynmt.training import last_error
from raynmt.training.last_error import LastError
from raynmt.training.progress import Forecast
from raynmt.training.records import Metric, MetricRow, Scores, ValidatedStep, metric_value
from raynmt.training.run_folder import RunFolder

State = Literal["running", "stopped", "done"]


@dataclass(frozen=True)
class RunStatus:
    """`best_score` is the kept model's `best_by` on the validation set. Most fields are unset before training."""

    state: State
    step: int = 0
    total_steps: int | None = None
    total_is_estimate: bool = False
    epochs: float = 0.0
    seconds: float = 0.0
    seconds_left: float | None = None
    best_by: Metric | None = None
    best_score: float | None = None
    best_step: int | None = None
    checkpoint_step: int | None = None
    layout: str | None = None
    last_error: LastError | None = None
    directions: dict[str, Scores] = field(default_factory=dict)
    """The kept model's validation scores in each direction."""
    shares: dict[str, float] = field(default_factory=dict)


def _kept_step(run: RunFolder) -> ValidatedStep | None:
    """The kept model's scores, from `model.json` alone, since its weights may be large and remote."""
    try:
        return records.parse(ValidatedStep, (run.model / "model.json").read_json().get("trained"), run.model)
    except DamagedFile:
        return None


def _layout(run: RunFolder, config: Config) -> str:
    """The layout of the latest attempt, or before the first the smallest that the config allows."""
    parallel = config.parallel
    if parallel.replicas != "auto":
        return str(parallel.layout(parallel.replicas))
    replicas = len(run.read_actors()) // parallel.layout(1).actors
    return str(parallel.layout(replicas or parallel.min_replicas))


def run_status(run: RunFolder, may_be_running: bool = True) -> RunStatus:
    """`may_be_running=False` skips checking the lock, which takes seconds on a remote store."""
    is_running = may_be_running and is_locked(run.folder)
    error = last_error.read(run.folder)
    if not run.exists():
        return RunStatus("running" if is_running else "stopped", last_error=error)

    config, kept, checkpoint = run.config(), _kept_step(run), run.newest_checkpoint()
    rows = [row for row in run.metric_rows() if row.seconds is not None]
    last = rows[-1] if rows else MetricRow(0)
    step, seconds, epochs = max(last.step, checkpoint), last.seconds or 0.0, last.epochs or 0.0
    state: State = "running" if is_running else "done" if run.summary.exists() else "stopped"
    if state == "done":
        summary = run.read_summary()
        step, seconds, forecast = summary.steps, summary.seconds, Forecast(summary.steps, seconds_left=0.0)
    else:
        forecast = Forecast.of(config.train, last.step, seconds, epochs)
    return RunStatus(
        state=state,
        step=step,
        total_steps=forecast.total_steps and max(step, forecast.total_steps),
        total_is_estimate=forecast.is_estimate,
        epochs=epochs,
        seconds=seconds,
        seconds_left=forecast.seconds_left,
        best_by=config.train.best_by,
        best_score=metric_value(kept, config.train.best_by) if kept else None,
        best_step=kept.step if kept else None,
        checkpoint_step=checkpoint or None,
        layout=_layout(run, config),
        last_error=error,
        directions=kept.directions if kept else {},
        shares=next((row.shares for row in reversed(rows) if row.shares), {}),
    )
