"""The channel from the leader to the driver, which is the command's own process.

The leader sends events, and polls for a request to stop. The driver's `Monitor` shows the progress, and is the only
writer of `metrics.jsonl`.
"""

import json
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from typing import Protocol

from raynmt.errors import TrainingError
from raynmt.evaluation.by_direction import on_one_line
from raynmt.training.progress import Forecast
from raynmt.training.records import ActorInfo, Metric, MetricRow, RunSummary, metric_value, validation_score
from raynmt.training.run_folder import RunFolder

log = logging.getLogger(__name__)
progress_log = logging.getLogger("raynmt.progress")
_UPLOAD_SECONDS = 3.0  # Between rewrites of a remote file, which cannot be appended to.

Pruner = Callable[[MetricRow], bool]
"""Decides from a validated step's row whether to stop the run early."""


@dataclass(frozen=True)
class Started:
    """Training continues after `step`. Any later steps that an earlier attempt logged are discarded."""

    step: int
    actors: list[ActorInfo]


@dataclass(frozen=True)
class BestScore:
    """The best validation so far. It `is_new` if it is the latest one."""

    metric: Metric
    value: float
    is_new: bool


@dataclass(frozen=True)
class Progress:
    """`done` is the fraction of the run that is over, and is None in a run without limits. The monitor adds `best`."""

    step: int
    done: float | None
    forecast: Forecast
    epochs: float
    loss: float
    competence: float
    tokens_per_second: float
    kept_share: float | None = None
    best: BestScore | None = None


@dataclass(frozen=True)
class Logged:
    """A line for `metrics.jsonl`."""

    row: MetricRow


@dataclass(frozen=True)
class Ended:
    """`summary` is None if the run only paused."""

    step: int
    summary: RunSummary | None


Event = Started | Progress | Logged | Ended


class Stop(Enum):
    PAUSE = "save a checkpoint, and exit"
    FINISH = "end the run here"


class Channel(Protocol):
    def send(self, event: Event) -> None: ...

    def flush(self) -> None:
        """Return once the driver has written all the events that were sent."""

    def stop_request(self) -> Stop | None: ...


class Monitor:
    def __init__(self, run: RunFolder, pruner: Pruner | None = None) -> None:
        self._run, self._pruner = run, pruner
        self._rows: list[MetricRow] = []
        self._rows_written: int | None = None  # None if the file must be rewritten.
        self._written_at = 0.0
        self._best_by: Metric = run.config().train.best_by
        self._best: BestScore | None = None
        self.stop: Stop | None = None
        self.started: Started | None = None
        self.ended: Ended | None = None

    def send(self, event: Event) -> None:
        match event:
            case Progress():
                progress_log.debug("step %d", event.step, extra={"progress": replace(event, best=self._best)})
            case Logged(row):
                self._add(row)
            case Started():
                self._start(event)
            case Ended():
                self.ended = event

    def _start(self, event: Started) -> None:
        self.started = event
        self._rows = [row for row in self._run.metric_rows() if row.step <= event.step]
        self._rows_written = None
        self._find_best()
        self.flush()
        self._run.write_actors(event.actors)
        if event.step:
            log.info("Resuming after step %d", event.step)

    def _add(self, row: MetricRow) -> None:
        if self._rows and self._rows[-1].step == row.step:
            row = self._rows.pop().updated(row)
            self._rows_written = None
        self._rows.append(row)
        if self._run.metrics.is_local or time.monotonic() - self._written_at > _UPLOAD_SECONDS:
            self.flush()
        if row.valid_bleu is not None:
            self._find_best()
            scores = f"validation BLEU {row.valid_bleu:.2f}, perplexity {row.valid_perplexity:.4g}"
            log.info("Step %d: %s%s", row.step, scores, "  * new best" if self._best and self._best.is_new else "")
            if row.directions:
                log.info("  BLEU by direction: %s", on_one_line({name: x.bleu for name, x in row.directions.items()}))
            if self._pruner and self._pruner(row):
                self.stop = self.stop or Stop.FINISH

    def _find_best(self) -> None:
        """Of equal scores the first counts, so that a BLEU which stays at 0 is not a new best each time."""
        validated = [row for row in self._rows if row.valid_bleu is not None]
        best = max(validated, key=lambda row: validation_score(row, self._best_by), default=None)
        self._best = None
        if best:
            self._best = BestScore(self._best_by, metric_value(best, self._best_by), best is validated[-1])

    def flush(self) -> None:
        if self.started is None or self._rows_written == len(self._rows):
            return
        file = self._run.metrics
        try:
            if file.is_local and self._rows_written is not None:
                with open(file.path, "ab") as stream:
                    stream.write(_lines(self._rows[self._rows_written :]).encode())
            else:
                file.write_text(_lines(self._rows))
        except OSError as error:
            raise TrainingError(f"Could not write {file}: {error}. Make room, and run this again.") from error
        self._rows_written, self._written_at = len(self._rows), time.monotonic()

    def stop_request(self) -> Stop | None:
        return self.stop


def _lines(rows: list[MetricRow]) -> str:
    return "".join(json.dumps(row.to_json()) + "\n" for row in rows)
