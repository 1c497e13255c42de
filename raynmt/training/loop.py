"""The training loop. One rank, the leader, reads the clock and decides; the others do as it says."""

import logging
import math
import time
from typing import Any

from raynmt.curriculum.competence import deadline_floor, scheduled_competence
from raynmt.decoding.model_folder import ModelFolder
from raynmt.errors import TrainingError
from raynmt.parallel.mesh import Mesh
from raynmt.training.events import Channel, Ended, Logged, Progress, Started, Stop
from raynmt.training.run_folder import Job, committed, step_of
from raynmt.training.state import TrainingState, learning_rate, progress, validation_score
from raynmt.training.stream import Reader, Stream
from raynmt.training.worker import Worker

log = logging.getLogger(__name__)
_MOST_BAD_STEPS = 10
_FLOOR_MARGIN = 0.1  # The floor may be ahead of a slow start by this much without a warning.


def train(job: Job, mesh: Mesh, node: str, channel: Channel, read: Reader) -> None:
    """What every actor runs. Only the leader uses `channel` and `read`."""
    worker = Worker(job, mesh, node)
    stored = worker.resume()
    if mesh.is_leader:
        leader = Leader(worker, channel, read, stored)
        try:
            leader.run()
        finally:
            leader.stream.close()
        return
    worker.follow()


class Leader:
    def __init__(self, worker: Worker, channel: Channel, read: Reader, stored: dict[str, Any] | None) -> None:
        self.worker, self.channel, self.job, self.config = worker, channel, worker.job, worker.job.config
        if stored:
            self.state = TrainingState.from_json(stored)
            self.state.resumed_from.append(self.state.step)
        else:
            norm = worker.engine.embedding_norm()
            self.state = TrainingState(first_norm=norm, highest_norm=norm)
        self.stream = Stream(self.job.corpus, self.config, read, self.state.position)
        self.state.position = self.stream.position
        self._clock_zero: float | None = None
        self._saved = self.state.step, self.state.seconds
        self._unlogged_tokens, self._unlogged_seconds = 0, 0.0
        self._bad_steps, self._warned = 0, False

    def run(self) -> None:
        state, train = self.state, self.config.train
        self.channel.send(Started(state.step, self.worker.everyone(self.worker.describe)))
        while not (self._is_over() or self.channel.stop_request()):
            record = self._step()
            if self._bad_steps:
                continue
            if self._is_over() or _is_due(state.step, train.validate_every):
                record |= self._validate()
            if state.validated_step == state.step or _is_due(state.step, train.log_every):
                self._log(record)
            overdue = train.checkpoint_minutes and state.seconds - self._saved[1] >= 60 * train.checkpoint_minutes
            if overdue or _is_due(state.step, train.checkpoint_every):
                self._save()

        pausing = self.channel.stop_request() is Stop.PAUSE and not self._is_over()
        if self._bad_steps and not pausing:
            raise self._divergence()
        if not pausing and state.validated_step != state.step:
            self.channel.send(Logged({"step": state.step, **self._validate()}))
        if state.step > self._saved[0] and not self._bad_steps:
            self._save()
        self.channel.send(Ended(state.step, None if pausing else self._summarize()))
        self.channel.flush()
        self.worker.dismiss()

    def _done(self, steps_ahead: int = 0) -> float | None:
        """The share of the run behind us, or as it will be at this pace."""
        state = self.state
        growth = 1 + steps_ahead / max(1, state.step)
        return progress(self.config.train, state.step + steps_ahead, state.seconds * growth, self._epochs * growth)

    @property
    def _epochs(self) -> float:
        return self.state.pairs / self.job.corpus.epoch_pairs

    def _is_over(self) -> bool:
        patience = self.config.train.patience
        return (self._done() or 0) >= 1 or (patience is not None and self.state.validations_without_gain >= patience)

    def _tick(self) -> None:
        """The clock starts with the first batch in hand."""
        if self._clock_zero is None:
            self._clock_zero = time.monotonic() - self.state.seconds
        self.state.seconds = time.monotonic() - self._clock_zero

    def _deadline_progress(self, steps_ahead: int) -> float:
        """A run without limits still has a deadline: ten epochs stand in for its length."""
        done = self._done(steps_ahead)
        return self._epochs / 10 if done is None else done

    def _competence_in(self, steps: int) -> float:
        state, curriculum = self.state, self.config.curriculum
        state.highest_norm = max(state.highest_norm, self.worker.engine.embedding_norm())
        done = self._deadline_progress(steps)
        own = scheduled_competence(curriculum, state.step + steps, done, state.highest_norm, state.first_norm)
        floor = deadline_floor(curriculum, done)
        if (state.step and floor > own + _FLOOR_MARGIN) or floor == 1 > own:
            self._warn_of_floor(own)
        return max(own, floor)

    def _warn_of_floor(self, competence: float) -> None:
        if not self._warned:
            state = self.state
            log.warning(
                "The competence is only %.2f at step %d, so the floor of curriculum.deadline takes over. "
                "Lower curriculum.lambda_m towards the norm's growth so far, %.2g, "
                "for a curriculum that ends by itself.",
                *(competence, state.step, state.highest_norm / state.first_norm - 1),
            )
        self._warned = True

    def _step(self) -> dict[str, Any]:
        state, config, began = self.state, self.config, time.monotonic()
        if self.stream.competence < 1 and deadline_floor(config.curriculum, self._deadline_progress(1)) == 1:
            self._competence_in(1)
            self.stream.open_fully()
        draw = self.stream.draw(self._competence_in)
        if self._clock_zero is None:
            began = time.monotonic()
            self._tick()
        rate = learning_rate(config.train, state.step, self._done(), self._epochs)
        result = self.worker.everyone(self.worker.step, draw.batch, state.step, rate)

        state.step += 1
        state.pairs += len(draw.batch)
        state.tokens += draw.batch.tokens
        self._tick()
        self._unlogged_tokens += draw.batch.tokens
        self._unlogged_seconds += time.monotonic() - began
        self._bad_steps = 0 if result.applied else self._bad_steps + 1
        if self._bad_steps == _MOST_BAD_STEPS:
            raise self._divergence()
        if self._bad_steps == 1:
            log.warning("Step %d is skipped, since its loss or its gradient is not finite.", state.step)

        done, speed = self._done(), self._unlogged_tokens / self._unlogged_seconds
        left = state.seconds * max(0.0, 1 - done) / done if done else None
        self.channel.send(Progress(state.step, done, left, result.loss, draw.competence, speed))
        return {
            "step": state.step,
            "loss": result.loss,
            "competence": draw.competence,
            "max_difficulty": draw.max_difficulty,
            "tokens_per_second": speed,
            "learning_rate": rate,
            "gradient_norm": result.gradient_norm,
        }

    def _divergence(self) -> TrainingError:
        last_good = self.state.step - self._bad_steps
        for folder in committed(self.job.run.checkpoints):
            if step_of(folder) >= last_good:  # Its weights never gave a finite step.
                folder.delete()
        return TrainingError(
            f"The loss has been non-finite since step {last_good + 1}. Lower train.learning_rate, or set "
            "train.precision=float32, and run this again to go on from the last good checkpoint."
        )

    def _log(self, record: dict[str, Any]) -> None:
        state, norm = self.state, self.worker.engine.embedding_norm()
        totals = {"embedding_norm": norm, "seconds": state.seconds, "epochs": self._epochs, "tokens": state.tokens}
        self.channel.send(Logged(record | totals))
        self._unlogged_tokens, self._unlogged_seconds = 0, 0.0

    def _validate(self) -> dict[str, Any]:
        state, best_by = self.state, self.config.train.best_by
        evaluation = self.worker.everyone(self.worker.validate)
        scores = {f"valid_{name}": evaluation.scores[name] for name in ("bleu", "chrf", "perplexity")}
        score = validation_score(scores, best_by)
        gained = state.best_score is None or score > state.best_score
        # A later model wins a tie, such as a BLEU that is still 0.
        if gained or score == state.best_score or not ModelFolder.exists(self.job.run.model):
            self.worker.keep(evaluation, state.step)
            state.best_score = score
        waited = state.validations_without_gain + (self.stream.competence == 1)
        state.validations_without_gain, state.validated_step = 0 if gained else waited, state.step
        self._tick()
        return scores

    def _save(self) -> None:
        if not math.isfinite(self.worker.engine.embedding_norm()):
            return
        self.channel.flush()  # Steps before a checkpoint are never logged again.
        self.worker.everyone(self.worker.save, self.state.to_json())
        self._tick()
        self._saved = self.state.step, self.state.seconds

    def _summarize(self) -> dict[str, Any]:
        state, trained = self.state, dict(ModelFolder.open(self.job.run.model).trained)
        summary = {"steps": state.step, "seconds": state.seconds, "resumed_from": state.resumed_from}
        summary |= {"best_step": trained.pop("step"), "signature": trained.pop("valid_signature"), **trained}
        summary |= {"pruned": not self._is_over(), "test_bleu": None}
        if self.job.corpus.manifest["test_pairs"]:
            evaluation = self.worker.everyone(self.worker.test)
            self.job.run.write_translations("test", evaluation.translations)
            summary |= {f"test_{name}": evaluation.scores[name] for name in ("bleu", "chrf", "perplexity")}
        return summary | {"actors": self.worker.everyone(self.worker.describe)}


def _is_due(step: int, every: int | None) -> bool:
    return every is not None and step % every == 0
