"""How far a run has come: the leader's state, the run's clock, and the time that is left."""

import time
from dataclasses import dataclass, field

from raynmt.config.schema import TrainConfig
from raynmt.data.curriculum.stream import Position
from raynmt.training.direction_competence import DirectionGains
from raynmt.training.records import ValidatedStep


@dataclass
class TrainingState:
    """What the leader needs to resume. Every checkpoint holds it.

    The two norms are the source embedding's: at the start, and the highest since.
    """

    first_norm: float
    highest_norm: float
    step: int = 0
    seconds: float = 0.0
    pairs: int = 0
    tokens: int = 0
    position: Position | None = None
    best_score: float | None = None
    validated_step: int | None = None
    validations_without_gain: int = 0
    resumed_from: list[int] = field(default_factory=list)
    initial_scores: ValidatedStep | None = None
    best_statistics: list[list[float]] | None = None
    """The sufficient statistics of `best_score` for each sentence, if the set is small enough to need a bootstrap."""
    direction_gains: DirectionGains | None = None


def fraction_done(config: TrainConfig, steps: int, seconds: float, epochs: float) -> float | None:
    """The fraction of the run that is done, by the nearest of its limits. None if it has no limit."""
    used_and_limits = [(steps, config.max_steps), (seconds / 60, config.max_minutes), (epochs, config.max_epochs)]
    return max((used / limit for used, limit in used_and_limits if limit), default=None)


@dataclass(frozen=True)
class Forecast:
    """The run's length at its speed so far. `total_steps` is exact only if `train.max_steps` will end the run."""

    total_steps: int | None = None
    is_estimate: bool = False
    seconds_left: float | None = None

    @classmethod
    def of(cls, config: TrainConfig, steps: int, seconds: float, epochs: float) -> "Forecast":
        done = fraction_done(config, steps, seconds, epochs)
        if not done or not steps:
            return cls(config.max_steps)
        total = max(steps, round(steps / done))
        return cls(total, total != config.max_steps, seconds * max(0.0, 1 - done) / done)


class RunProgress:
    """The leader's view of `state`: it keeps the clock, and knows when the run is over."""

    def __init__(self, config: TrainConfig, state: TrainingState, epoch_pairs: float) -> None:
        self._config, self._state, self._epoch_pairs = config, state, epoch_pairs
        self._clock_zero: float | None = None

    @property
    def clock_is_running(self) -> bool:
        return self._clock_zero is not None

    def start_clock(self) -> None:
        """The clock starts when the first batch has arrived, so that waiting for it does not use up `max_minutes`."""
        self._clock_zero = time.perf_counter() - self._state.seconds

    def update_seconds(self) -> None:
        if self._clock_zero is not None:
            self._state.seconds = time.perf_counter() - self._clock_zero

    @property
    def epochs(self) -> float:
        return self._state.pairs / self._epoch_pairs

    def fraction_done(self, steps_ahead: int = 0) -> float | None:
        """Now, or after `steps_ahead` more steps at this speed. None if the run has no limit."""
        state = self._state
        growth = 1 + steps_ahead / max(1, state.step)
        return fraction_done(self._config, state.step + steps_ahead, state.seconds * growth, self.epochs * growth)

    @property
    def forecast(self) -> Forecast:
        return Forecast.of(self._config, self._state.step, self._state.seconds, self.epochs)

    @property
    def is_over(self) -> bool:
        patience = self._config.patience
        is_out_of_patience = patience is not None and self._state.validations_without_gain >= patience
        return is_out_of_patience or (self.fraction_done() or 0) >= 1
