"""The events that the leader sends to the driver, which is the command's own process, and the driver's stop request."""

from dataclasses import dataclass
from enum import Enum
from typing import Protocol

from raynmt.training.progress import Forecast
from raynmt.training.records import ActorInfo, Metric, MetricRow, RunSummary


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
