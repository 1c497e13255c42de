"""How far a run has come: its clock, and the share of its limits that it has used."""

import time

from raynmt.config.schema import TrainConfig
from raynmt.training.state import TrainingState


class RunProgress:
    def __init__(self, config: TrainConfig, state: TrainingState, epoch_pairs: float) -> None:
        self._config, self._state, self._epoch_pairs = config, state, epoch_pairs
        self._clock_zero: float | None = None

    @property
    def clock_is_running(self) -> bool:
        return self._clock_zero is not None

    def start_clock(self) -> None:
        """The clock starts when the first batch is in hand, so that waiting for it does not use up `max_minutes`."""
        self._clock_zero = time.monotonic() - self._state.seconds

    def update_seconds(self) -> None:
        if self._clock_zero is not None:
            self._state.seconds = time.monotonic() - self._clock_zero

    @property
    def epochs(self) -> float:
        return self._state.pairs / self._epoch_pairs

    def share_done(self, steps_ahead: int = 0) -> float | None:
        """By the nearest limit, now or after some more steps at this pace. None if the run has no limit."""
        config, state = self._config, self._state
        growth = 1 + steps_ahead / max(1, state.step)
        used_and_limits = [
            (state.step + steps_ahead, config.max_steps),
            (state.seconds * growth / 60, config.max_minutes),
            (self.epochs * growth, config.max_epochs),
        ]
        return max((used / limit for used, limit in used_and_limits if limit), default=None)

    @property
    def seconds_left(self) -> float | None:
        done = self.share_done()
        return self._state.seconds * max(0.0, 1 - done) / done if done else None

    @property
    def is_over(self) -> bool:
        patience = self._config.patience
        is_out_of_patience = patience is not None and self._state.validations_without_gain >= patience
        return is_out_of_patience or (self.share_done() or 0) >= 1
