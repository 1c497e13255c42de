"""The leader's side of checkpoints: which one to resume, when to save, and when an old one may go."""

import logging

from raynmt.training.best_model import BestModel
from raynmt.training.commands import LoadCheckpoint, SaveCheckpoint, Validate
from raynmt.training.state import TrainingState
from raynmt.training.worker import Worker

log = logging.getLogger(__name__)


def _rebuild_best_model(worker: Worker, best: BestModel, steps: list[int]) -> None:
    """Validate the weights of each checkpoint again, oldest first, and keep the best."""
    for step in sorted(steps):
        if isinstance(state := worker.on_all_ranks(LoadCheckpoint(step)), TrainingState):
            evaluation = worker.on_all_ranks(Validate())
            if evaluation.is_finite:
                best.offer(state, evaluation)


def resume(worker: Worker, best: BestModel) -> TrainingState | None:
    """Load the newest checkpoint that is whole on every rank, and return its state. None if there is none yet."""
    folders = worker.job.run.checkpoints
    steps, damaged = folders.usable_steps(), dict[int, str]()
    for step in steps:
        outcome = worker.on_all_ranks(LoadCheckpoint(step))
        if isinstance(outcome, TrainingState):
            break
        log.warning("Skipping the damaged checkpoint %s: %s", folders.folder(step), outcome)
        damaged[step] = outcome
    else:
        if steps:
            raise folders.all_damaged()
        return None
    for damaged_step, reason in damaged.items():
        folders.set_aside(damaged_step, reason)

    if outcome.best_score is not None and best.kept is None:
        log.warning("%s is missing or damaged, so it is restored from the best checkpoint left.", worker.job.run.model)
        _rebuild_best_model(worker, best, folders.usable_steps())
        worker.on_all_ranks(LoadCheckpoint(step))
    best.rescore(outcome)
    return outcome


class Checkpointer:
    """An old checkpoint goes only once the newest has shown that it is good, by a finite step from its weights."""

    def __init__(self, worker: Worker, state: TrainingState) -> None:
        self._worker, self._state = worker, state
        self._config, self._folders = worker.job.config.train, worker.job.run.checkpoints
        self._saved_step, self._saved_seconds = state.step, state.seconds
        self._newest_is_unproven = False

    @property
    def is_due(self) -> bool:
        every, minutes = self._config.checkpoint_every, self._config.checkpoint_minutes
        is_due_by_steps = every is not None and self._state.step % every == 0
        is_due_by_time = minutes is not None and self._state.seconds - self._saved_seconds >= 60 * minutes
        return is_due_by_steps or is_due_by_time

    def save(self) -> None:
        if self._state.step > self._saved_step and self._worker.on_all_ranks(SaveCheckpoint(self._state)):
            self._saved_step, self._saved_seconds = self._state.step, self._state.seconds
            self._newest_is_unproven = True

    def delete_old(self) -> None:
        """Call this after a finite step, and when the run ends well."""
        if self._newest_is_unproven:
            self._folders.keep_newest(self._config.keep_checkpoints)
            self._newest_is_unproven = False

    def set_aside_unproven(self) -> None:
        """After a divergence: the run must not resume from weights that never gave a finite step."""
        if self._newest_is_unproven:
            self._folders.set_aside(self._saved_step, "Its weights gave no finite loss.")
