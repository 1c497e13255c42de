"""How far a run has come: its clock, and the share of its limits that it has used."""

import time

from raynmt.config.schema import TrainConfig
from raynmt.training.events import Progress
from raynmt.training.outlook import Outlook, share_done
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
        self._clock_zero = time.perf_counter() - self._state.seconds

    def update_seconds(self) -> None:
        if self._clock_zero is not None:
            self._state.seconds = time.perf_counter() - self._clock_zero

    @property
    def epochs(self) -> float:
        return self._state.pairs / self._epoch_pairs

    def share_done(self, steps_ahead: int = 0) -> float | None:
        """By the nearest limit, now or after some more steps at this pace. None if the run has no limit."""
        state = self._state
        growth = 1 + steps_ahead / max(1, state.step)
        return share_done(self._config, state.step + steps_ahead, state.seconds * growth, self.epochs * growth)

    def event(self, loss: float, competence: float, tokens_per_second: float, kept_share: float | None) -> Progress:
        """What the progress line shows after the step that was just taken."""
        state = self._state
        outlook = Outlook.of(self._config, state.step, state.seconds, self.epochs)
        return Progress(
            state.step, self.share_done(), outlook, self.epochs, loss, competence, tokens_per_second, kept_share
        )

    @property
    def is_over(self) -> bool:
        patience = self._config.patience
        is_out_of_patience = patience is not None and self._state.validations_without_gain >= patience
        return is_out_of_patience or (self.share_done() or 0) >= 1
