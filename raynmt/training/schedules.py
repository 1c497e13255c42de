"""What changes over a run: the learning rate, the loss, the curriculum's competence, and the data selection."""

import dataclasses
import logging
import math
from collections.abc import Callable

import numpy as np

from raynmt.config.schema import Config, TrainConfig
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.curriculum.competence import deadline_floor, scheduled_competence
from raynmt.data.curriculum.data_selection import scheduled_selection
from raynmt.data.curriculum.stream import Draw, Stream
from raynmt.data.curriculum.word_alignment import WordAligner
from raynmt.engine.batching import Batch
from raynmt.engine.sampled_softmax import sample_candidates
from raynmt.models.alignment import Alignment
from raynmt.models.initialization import derive_seed
from raynmt.models.spec import ModelSpec
from raynmt.training.progress import RunProgress, TrainingState

log = logging.getLogger(__name__)
_DECAY_FRACTION = 0.7  # Of a run, under the `fitted` schedule.
_GUIDED_FRACTION = 0.7  # Of a run. Guided alignment fades out over it.
_SAMPLED_FRACTION = 0.9  # The whole softmax then calibrates the rare tokens.
_SAMPLE_PAIRS = 200_000
_FLOOR_MARGIN = 0.1  # The deadline's floor may exceed the scheduled competence by this much without a warning.
_EPOCHS_WITHOUT_LIMIT = 10  # The assumed length of a run that has no limit, so that it has a deadline.


def learning_rate_at(config: TrainConfig, step: int, done: float | None, epochs: float) -> float:
    """The learning rate after `step` steps, when the fraction `done` of the run is over."""
    assert config.learning_rate != "auto", "resolving the config turns that into a number"
    warmup = config.effective_warmup_steps
    if config.schedule == "halving":  # Sutskever et al. 2014, section 3.4.
        epochs_past = epochs - config.halve_after_epochs
        factor = 0.5 ** (1 + epochs_past // config.halve_every_epochs) if epochs_past >= 0 else 1.0
    elif config.schedule == "inverse_sqrt" or done is None:  # Vaswani et al. 2017, equation 3.
        factor = math.sqrt(warmup / (step + 1))
    else:
        factor = (1 - done) / _DECAY_FRACTION
    return config.learning_rate * min(1.0, (step + 1) / warmup, factor)


def _fraction_done(progress: RunProgress, steps_ahead: int = 0) -> float:
    done = progress.fraction_done(steps_ahead)
    return progress.epochs / _EPOCHS_WITHOUT_LIMIT if done is None else done


class LossSchedule:
    """Gives batches the targets of guided alignment, and the candidates of a sampled softmax, while those last.

    What it learns depends on the corpus alone, and what it draws on the seed and the step, so it needs no checkpoint.
    """

    def __init__(self, config: Config, corpus: PreparedCorpus, spec: ModelSpec, progress: RunProgress) -> None:
        self._config, self._spec, self._progress = config.train, spec, progress
        if self._guidance() > 0 or self._negatives():
            source, target = corpus.sample(_SAMPLE_PAIRS)
            self._counts = np.bincount(target.values, minlength=spec.target_vocab)
            if self._guidance() > 0:
                self._aligner = WordAligner.learn(source, target, spec.source_vocab, spec.target_vocab)

    def _guidance(self) -> float:
        first_weight = self._config.guided_alignment if self._spec.arch == "transformer" else 0
        return first_weight * (1 - _fraction_done(self._progress) / _GUIDED_FRACTION)

    def _negatives(self) -> int | None:
        return self._config.sampled_softmax if _fraction_done(self._progress) < _SAMPLED_FRACTION else None

    def complete(self, batch: Batch, step: int) -> Batch:
        if (weight := self._guidance()) > 0:
            alignment = Alignment(*self._aligner.align(batch.source, batch.target))
            batch = dataclasses.replace(batch, alignment=alignment.scaled(np.full(len(batch), weight)))
        if negatives := self._negatives():
            labels = np.append(batch.target.values, self._spec.tokens.eos)
            offset = np.random.default_rng(derive_seed(self._config.seed, step, "candidates")).random()
            batch = dataclasses.replace(batch, candidates=sample_candidates(labels, self._counts, negatives, offset))
        return batch


class CurriculumSchedule:
    """Draws batches under the current competence and data selection.

    The competence has a floor, which reaches 1 at `curriculum.deadline`. `embedding_norm` measures the source
    embedding, which norm-based competence follows (Liu et al. 2020).
    """

    def __init__(
        self, config: Config, state: TrainingState, progress: RunProgress, embedding_norm: Callable[[], float]
    ) -> None:
        self._config, self._quality_config = config.curriculum, config.quality
        self._state, self._progress, self._embedding_norm = state, progress, embedding_norm
        self._has_warned = False

    def draw(self, stream: Stream) -> Draw:
        """The next batch. Both schedules advance between windows, but a deadline cuts the current window short."""
        if stream.competence < 1 and deadline_floor(self._config, self._fraction_done(steps_ahead=1)) == 1:
            self._competence(steps_ahead=1)  # This warns if the schedule has missed the deadline.
            stream.skip_to(1.0, self._selection_progress(steps_ahead=0))
        if stream.selection_progress < 1 and self._selection_progress(steps_ahead=0) == 1:
            stream.skip_to(self._competence(steps_ahead=0), 1.0)
        return stream.draw(self._competence, self._selection_progress)

    def _selection_progress(self, steps_ahead: int) -> float:
        return scheduled_selection(self._quality_config, self._fraction_done(steps_ahead))

    def _fraction_done(self, steps_ahead: int) -> float:
        return _fraction_done(self._progress, steps_ahead)

    def _competence(self, steps_ahead: int) -> float:
        state, done = self._state, self._fraction_done(steps_ahead)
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
