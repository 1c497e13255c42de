"""What the leader tells the command that started the run, and the one thing it hears back."""

from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol


@dataclass(frozen=True)
class Started:
    """Training goes on after `step`. Anything logged beyond it by an earlier try is void."""

    step: int
    actors: list[dict[str, Any]]


@dataclass(frozen=True)
class Progress:
    step: int
    done: float | None
    seconds_left: float | None
    loss: float
    competence: float
    tokens_per_second: float


@dataclass(frozen=True)
class Logged:
    """A line for `metrics.jsonl`."""

    record: dict[str, Any]


@dataclass(frozen=True)
class Ended:
    """`summary` is None if the run only paused."""

    step: int
    summary: dict[str, Any] | None


Event = Started | Progress | Logged | Ended


class Stop(Enum):
    PAUSE = "save, and leave the rest for later"
    FINISH = "end the run here"


class Channel(Protocol):
    def send(self, event: Event) -> None: ...

    def flush(self) -> None:
        """Return once all that was sent is written down."""

    def stop_request(self) -> Stop | None: ...
