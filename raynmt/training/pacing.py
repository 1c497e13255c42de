"""A run's curriculum as it goes: the competence, with the deadline's floor under it, and the narrowing."""

import logging
from collections.abc import Callable

from raynmt.config.schema import Config
from raynmt.data.curriculum.competence import deadline_floor, scheduled_competence
from raynmt.data.curriculum.data_selection import scheduled_narrowing
from raynmt.data.curriculum.stream import Draw, Stream
from raynmt.training.progress import RunProgress
from raynmt.training.state import TrainingState

log = logging.getLogger(__name__)
_FLOOR_MARGIN = 0.1  # The floor may be ahead of a slow start by this much without a warning.
_EPOCHS_WITHOUT_LIMIT = 10  # These stand in for the length of a run that has no limit, so that it has a deadline.


class Pacing:
    """`embedding_norm` measures the source embedding, which norm-based competence follows."""

    def __init__(
        self, config: Config, state: TrainingState, progress: RunProgress, embedding_norm: Callable[[], float]
    ) -> None:
        self._config, self._quality = config.curriculum, config.quality
        self._state, self._progress, self._embedding_norm = state, progress, embedding_norm
        self._has_warned = False

    def draw(self, stream: Stream) -> Draw:
        """The next batch. Both schedules move between windows, but their deadlines do not wait for a window's end."""
        if stream.competence < 1 and deadline_floor(self._config, self._share_done(steps_ahead=1)) == 1:
            self._competence(steps_ahead=1)  # For its warning.
            stream.skip_to(1.0, self._narrowing(steps_ahead=0))
        if stream.narrowing < 1 and self._narrowing(steps_ahead=0) == 1:
            stream.skip_to(self._competence(steps_ahead=0), 1.0)
        return stream.draw(self._competence, self._narrowing)

    def _narrowing(self, steps_ahead: int) -> float:
        return scheduled_narrowing(self._quality, self._share_done(steps_ahead))

    def _share_done(self, steps_ahead: int) -> float:
        done = self._progress.share_done(steps_ahead)
        return self._progress.epochs / _EPOCHS_WITHOUT_LIMIT if done is None else done

    def _competence(self, steps_ahead: int) -> float:
        state, done = self._state, self._share_done(steps_ahead)
        state.highest_norm = max(state.highest_norm, self._embedding_norm())
        step = state.step + steps_ahead
        scheduled = scheduled_competence(self._config, step, done, state.highest_norm, state.first_norm)
        floor = deadline_floor(self._config, done)
        is_far_behind = state.step > 0 and floor > scheduled + _FLOOR_MARGIN
        misses_deadline = floor == 1 and scheduled < 1
        if (is_far_behind or misses_deadline) and not self._has_warned:
            self._has_warned = True
            log.warning(
                "The competence is only %.2f at step %d, so the floor of curriculum.deadline takes over. "
                "Lower curriculum.lambda_m towards the norm's growth so far, %.2g, "
                "for a curriculum that ends by itself.",
                scheduled,
                state.step,
                state.highest_norm / state.first_norm - 1,
            )
        return max(scheduled, floor)
