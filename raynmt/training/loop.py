"""The training loop: step, validate, log, save. Rank 0, the leader, runs it, and the others execute its commands."""

import dataclasses
import logging
import time
from collections.abc import Callable

from raynmt.data.curriculum.mixed_stream import MixedStream, open_stream
from raynmt.data.curriculum.stream import Draw, Reader
from raynmt.engine.mesh import Mesh
from raynmt.engine.step import StepResult
from raynmt.errors import TrainingError
from raynmt.training import checkpoints
from raynmt.training.base_check import checked_base_digest
from raynmt.training.best_model import BestModel, ValidationOutcome
from raynmt.training.direction_mix import DirectionMix
from raynmt.training.monitor import Channel, Ended, Logged, Progress, Started, Stop
from raynmt.training.progress import RunProgress, TrainingState
from raynmt.training.records import MIN_VALID_PAIRS, MetricRow, RunSummary
from raynmt.training.run_folder import Job
from raynmt.training.schedules import CurriculumSchedule, LossSchedule, learning_rate_at
from raynmt.training.validation import ValidationSchedule
from raynmt.training.worker import (
    DescribeActors,
    LoadCheckpoint,
    Probe,
    SaveCheckpoint,
    ScoreBestModel,
    Shutdown,
    TrainStep,
    Validate,
    Worker,
)

log = logging.getLogger(__name__)
_MAX_SKIPPED_STEPS = 10  # In a row.


def train(job: Job, mesh: Mesh, node: str, channel: Channel, read: Reader) -> None:
    """What every actor runs. Only the leader uses `channel`, to the driver, and `read`, for the corpus."""
    worker = Worker(job, mesh, node)
    if not mesh.is_leader:
        worker.serve()
        return
    leader = Leader(worker, channel, read)
    try:
        leader.run()
    finally:
        leader.stream.close()


@dataclasses.dataclass(frozen=True)
class _StartedStep:
    draw: Draw
    learning_rate: float
    wait: Callable[[], StepResult]


class Leader:
    def __init__(self, worker: Worker, channel: Channel, read: Reader) -> None:
        self.worker, self.channel, self.job, self.config = worker, channel, worker.job, worker.job.config.train
        self.best_model = BestModel(worker)
        self.state = state = self._initial_state()
        self.stream = open_stream(self.job.corpus, self.job.config, read, state.position)
        state.position = self.stream.position
        self.progress = RunProgress(self.config, state, self.stream.epoch_pairs)
        self.curriculum = CurriculumSchedule(self.job.config, state, self.progress, worker.engine.embedding_norm)
        self.losses = LossSchedule(self.job.config, self.job.corpus, worker.spec, self.progress)
        self.checkpointer = checkpoints.Checkpointer(
            self.config, self.job.run.checkpoints, state, lambda state: worker.on_all_ranks(SaveCheckpoint(state))
        )
        self.validations = ValidationSchedule(self.job.config, self.job.corpus.manifest)
        self.mix: DirectionMix | None = None
        if isinstance(self.stream, MixedStream):
            self.mix = DirectionMix(self.job, state, self.stream, lambda: worker.on_all_ranks(Probe()))
        self._tokens_since_log, self._seconds_since_log = 0, 0.0
        self._skipped_in_a_row = 0
        self._started: _StartedStep | None = None

    def run(self) -> None:
        state, progress = self.state, self.progress
        self._start()
        while not progress.is_over and not self.channel.stop_request():
            self._step()
            validates = progress.is_over or self.validations.is_due(state.step, state.seconds, progress.epochs)
            probes = self.mix is not None and self.mix.is_probe_due
            is_due = validates or probes or state.step % self.config.log_every == 0 or self.checkpointer.is_due
            if self.worker.engine.runs_ahead and not is_due:
                continue  # The next step is packed and queued while the GPU computes this one.
            if (row := self._collect_result()) is None:
                continue
            if self.mix and probes:
                self.mix.probe()
            if validates:
                row = row.updated(self._validate())
            if state.validated_step == state.step or state.step % self.config.log_every == 0:
                self._log(row)
            if self.checkpointer.is_due:  # Last, so that the checkpoint includes this step's validation.
                self._save()
        self._finish()

    def _initial_state(self) -> TrainingState:
        """That of the newest checkpoint, whose weights are then loaded, or else that of a new run."""
        worker = self.worker
        if self.job.run.has_results():  # The driver has checked this, but an actor may start hours later.
            checked_base_digest(self.job.run, self.job.config)
        state = checkpoints.resume(self.job.run.checkpoints, lambda step: worker.on_all_ranks(LoadCheckpoint(step)))
        if state is None:
            norm = worker.engine.embedding_norm()
            return TrainingState(first_norm=norm, highest_norm=norm)
        self.best_model.resume(state)
        state.resumed_from.append(state.step)
        return state

    def _start(self) -> None:
        self.channel.send(Started(self.state.step, self.worker.on_all_ranks(DescribeActors())))
        if (pairs := self.job.corpus.manifest.valid_pairs) < MIN_VALID_PAIRS:
            log.info("The validation set has too few pairs to choose a model (%d), so the last one is kept.", pairs)
        if self.config.validate_first and self.state.validated_step is None:
            self.channel.send(Logged(self._validate()))

    def _finish(self) -> None:
        """Save, and unless the run is only pausing, validate the last step and score the test set."""
        self._collect_result()
        state = self.state
        is_pausing = self.channel.stop_request() is Stop.PAUSE and not self.progress.is_over
        if not is_pausing and (state.validated_step != state.step or self.best_model.kept is None):
            self.channel.send(Logged(self._validate()))
        # After a skipped step, only a validation shows that the weights have not diverged.
        if not self._skipped_in_a_row or not is_pausing:
            self._save()
            self.checkpointer.delete_old()
        self.channel.send(Ended(state.step, None if is_pausing else self._summarize()))
        self.channel.flush()
        self.worker.on_all_ranks(Shutdown())

    def _step(self) -> None:
        """Start training on one global batch. Only then wait for the step before, so that a GPU is never idle."""
        state, progress, began = self.state, self.progress, time.perf_counter()
        draw = self.curriculum.draw(self.stream)
        if not progress.clock_is_running:
            progress.start_clock()
            began = time.perf_counter()
        learning_rate = learning_rate_at(self.config, state.step, progress.fraction_done(), progress.epochs)
        batch = self.worker.directions.add_tokens(self.losses.complete(draw.batch, state.step))
        wait = self.worker.on_all_ranks(TrainStep(batch, state.step, learning_rate))
        self._seconds_since_log += time.perf_counter() - began
        self._collect_result()

        self._started = _StartedStep(draw, learning_rate, wait)
        state.step += 1
        state.pairs += len(draw.batch)
        state.tokens += draw.batch.tokens
        progress.update_seconds()
        self._tokens_since_log += draw.batch.tokens

    def _collect_result(self) -> MetricRow | None:
        """Wait for the step that has started. Returns None if there is none, or if it was not finite and so skipped."""
        started, self._started = self._started, None
        if started is None:
            return None
        state, progress, began = self.state, self.progress, time.perf_counter()
        draw, learning_rate, result = started.draw, started.learning_rate, started.wait()
        self._seconds_since_log += time.perf_counter() - began
        speed = self._tokens_since_log / self._seconds_since_log
        done, forecast, epochs = progress.fraction_done(), progress.forecast, progress.epochs
        self.channel.send(
            Progress(state.step, done, forecast, epochs, result.loss, draw.competence, speed, draw.kept_share)
        )
        if not result.applied:
            self._skip_step()
            return None
        self._skipped_in_a_row = 0
        self.checkpointer.delete_old()
        row = MetricRow(
            state.step, result.loss, draw.competence, draw.max_difficulty, speed, learning_rate, result.gradient_norm
        )
        return dataclasses.replace(row, narrowing=draw.narrowing, kept_share=draw.kept_share)

    def _skip_step(self) -> None:
        self._skipped_in_a_row += 1
        if self._skipped_in_a_row == 1:
            log.warning("Step %d is skipped, since its loss or its gradient is not finite.", self.state.step)
        if self._skipped_in_a_row == _MAX_SKIPPED_STEPS:
            raise self._divergence()

    def _divergence(self) -> TrainingError:
        self.checkpointer.reject_unverified()
        last_update, folders = self.state.step - self._skipped_in_a_row, self.job.run.checkpoints
        message = (
            f"The loss has been non-finite since step {last_update + 1}. Lower train.learning_rate, or set "
            "train.precision=float32, and run this again to resume from the last good checkpoint."
        )
        if last_update in folders.usable_steps():
            message += f" If that does not help, move {folders.folder(last_update)} away, to go back further."
        return TrainingError(message)

    def _validate(self) -> MetricRow:
        state, began = self.state, self.state.seconds
        evaluation = self.worker.on_all_ranks(Validate())
        if not evaluation.is_finite:
            raise self._divergence()
        outcome, selection = self.best_model.consider(state, evaluation), self.best_model.selection
        scores = evaluation.at_step(state.step)
        if outcome is ValidationOutcome.IMPROVED:
            selection.record_improvement(state, evaluation)
        elif selection.uses_up_patience(outcome) and self.stream.is_past_curriculum:
            state.validations_without_gain += 1
        state.validated_step = state.step
        if state.step == 0:
            state.initial_scores = scores
        self.progress.update_seconds()
        self.validations.record(began, state.seconds)
        return scores.as_row()

    def _log(self, row: MetricRow) -> None:
        state, norm = self.state, self.worker.engine.embedding_norm()
        row = dataclasses.replace(
            row, embedding_norm=norm, seconds=state.seconds, epochs=self.progress.epochs, tokens=state.tokens
        )
        self.channel.send(Logged(self.mix.with_shares(row) if self.mix else row))
        self._tokens_since_log, self._seconds_since_log = 0, 0.0

    def _save(self) -> None:
        self.channel.flush()  # A resumed run does not repeat the steps before its checkpoint, so write their metrics.
        self.checkpointer.save()
        self.progress.update_seconds()

    def _summarize(self) -> RunSummary:
        state, best, run = self.state, self.best_model.kept, self.job.run
        assert best is not None
        if state.initial_scores:
            self.best_model.warn_of_regressions(state.initial_scores)
        if tokenizer_note := self.best_model.selection.metrics.tokenizer_note:
            log.warning("%s", tokenizer_note)
        if not run.has_translations("valid"):
            run.write_translations("valid", self.worker.on_all_ranks(ScoreBestModel("valid")).translations)
        test = None
        if self.job.corpus.manifest.test_pairs:
            test = self.worker.on_all_ranks(ScoreBestModel("test"))
            run.write_translations("test", test.translations)
        return RunSummary(
            steps=state.step,
            seconds=state.seconds,
            resumed_from=state.resumed_from,
            best_step=best.step,
            signature=best.valid_signature,
            valid_bleu=best.valid_bleu,
            valid_chrf=best.valid_chrf,
            valid_perplexity=best.valid_perplexity,
            pruned=not self.progress.is_over,
            actors=self.worker.on_all_ranks(DescribeActors()),
            test_bleu=test.bleu if test else None,
            test_chrf=test.chrf if test else None,
            test_perplexity=test.perplexity if test else None,
            valid_sets=best.valid_sets,
            initial=state.initial_scores,
            tokenizer_note=tokenizer_note,
            directions=self.mix.summarize(best, test, self.best_model.selection.metrics) if self.mix else {},
        )
