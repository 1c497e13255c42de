"""What the leader tells the command that started the run, and the one thing it hears back."""

from dataclasses import dataclass
from enum import Enum
from typing import Protocol

from raynmt.training.outlook import Outlook
from raynmt.training.records import ActorInfo, Metric, MetricRow, RunSummary


@dataclass(frozen=True)
class Started:
    """Training goes on after `step`. Anything logged beyond it by an earlier try is void."""

    step: int
    actors: list[ActorInfo]


@dataclass(frozen=True)
class BestScore:
    """The best validation so far. It is new if it is the last one."""

    metric: Metric
    value: float
    is_new: bool


@dataclass(frozen=True)
class Progress:
    """`done` is the share of the run behind it, and is None in a run without limits. The monitor adds `best`."""

    step: int
    done: float | None
    outlook: Outlook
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
    PAUSE = "save, and leave the rest for later"
    FINISH = "end the run here"


class Channel(Protocol):
    def send(self, event: Event) -> None: ...

    def flush(self) -> None:
        """Return once all that was sent is written down."""

    def stop_request(self) -> Stop | None: ...
