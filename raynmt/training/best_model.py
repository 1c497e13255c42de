"""Model selection: the run's `model/` folder holds the best weights that were validated.

On a small validation set, sampling noise exceeds the difference between most checkpoints. So a lower score counts there
only if a paired bootstrap shows it to be significant.
"""

import dataclasses
import logging
from enum import Enum

import numpy as np

from raynmt.errors import InputError
from raynmt.evaluation.bootstrap import Resampled
from raynmt.evaluation.by_direction import on_one_line
from raynmt.evaluation.metrics import Metrics, perplexity
from raynmt.model_io.model_folder import ModelFolder
from raynmt.storage import records
from raynmt.storage.location import Location
from raynmt.training.progress import TrainingState
from raynmt.training.records import METRIC_NAMES, MIN_VALID_PAIRS, RELIABLE_VALID_PAIRS, ValidatedStep, validation_score
from raynmt.training.run_folder import Job
from raynmt.training.validation import Evaluation
from raynmt.training.worker import LoadCheckpoint, SaveModel, Validate, Worker

log = logging.getLogger(__name__)
_NOTICEABLE_BLEU = 1.0
_MAX_TESTED_DIRECTIONS = 10  # The statistics that a checkpoint holds for the bootstrap grow with their number.


class ValidationOutcome(Enum):
    IMPROVED = "the best score so far"
    INCONCLUSIVE = "no higher a score, but on too few pairs to rule out an improvement"
    NOT_IMPROVED = "no better, and not significantly worse"
    WORSE = "significantly worse"


class ModelSelection:
    """Compares each validation with the best so far, by `train.best_by`."""

    def __init__(self, job: Job) -> None:
        self._config, self._pairs = job.config.train, job.corpus.manifest.valid_pairs
        self.metrics, self._directions = Metrics.for_corpus(job.corpus), len(job.corpus.manifest.directions)

    def _statistics(self, evaluation: Evaluation) -> np.ndarray:
        """[sentences, counts]: the sufficient statistics of `train.best_by`."""
        if self._config.best_by == "perplexity":
            return evaluation.log_probabilities_and_tokens
        return self.metrics.statistics(self._config.best_by, evaluation.translations)

    def _resampled(self, statistics: np.ndarray) -> Resampled:
        if self._config.best_by == "perplexity":
            return Resampled.of(statistics[None], lambda totals: -perplexity(*totals))
        return self.metrics.resample(self._config.best_by, statistics[None])

    def compare(self, state: TrainingState, evaluation: Evaluation) -> ValidationOutcome:
        score = validation_score(evaluation.at_step(state.step), self._config.best_by)
        if state.best_score is None or score > state.best_score:
            return ValidationOutcome.IMPROVED
        if self._pairs < MIN_VALID_PAIRS:
            return ValidationOutcome.INCONCLUSIVE
        if state.best_statistics is None:
            return ValidationOutcome.WORSE if score < state.best_score else ValidationOutcome.NOT_IMPROVED
        best = self._resampled(np.array(state.best_statistics))
        difference = self._resampled(self._statistics(evaluation)).against(best)
        if difference.high > 0:
            return ValidationOutcome.INCONCLUSIVE
        return ValidationOutcome.WORSE if difference.is_significant else ValidationOutcome.NOT_IMPROVED

    def record_improvement(self, state: TrainingState, evaluation: Evaluation) -> None:
        state.best_score = validation_score(evaluation.at_step(state.step), self._config.best_by)
        is_tested = MIN_VALID_PAIRS <= self._pairs < RELIABLE_VALID_PAIRS and self._directions <= _MAX_TESTED_DIRECTIONS
        state.best_statistics = self._statistics(evaluation).tolist() if is_tested else None
        state.validations_without_gain = 0

    def uses_up_patience(self, outcome: ValidationOutcome) -> bool:
        """Whether the outcome counts towards early stopping. An inconclusive one does only in a run without limits."""
        if outcome is ValidationOutcome.INCONCLUSIVE:
            return not self._config.has_limit
        return outcome is not ValidationOutcome.IMPROVED


def read_best_step(folder: Location) -> ValidatedStep | None:
    """None if the model is missing or damaged."""
    try:
        model = ModelFolder.open(folder)
        model.verify()
        return records.parse(ValidatedStep, dict(model.trained), folder)
    except InputError:
        return None


class BestModel:
    """`kept` has the scores of the model on disk, which may be newer than the checkpoint that was resumed."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self._job = worker, worker.job
        self.selection = ModelSelection(worker.job)
        self.kept = read_best_step(worker.job.run.model)

    def resume(self, state: TrainingState) -> None:
        """Bring the kept model in line with the checkpoint that has just been loaded."""
        if state.best_score is not None and self.kept is None:
            log.warning(
                "%s is missing or damaged, so it is restored from the best checkpoint left.", self._job.run.model
            )
            self._restore_from_checkpoints()
            self._worker.on_all_ranks(LoadCheckpoint(self._job.run.newest_checkpoint()))
        self._rescore(state)

    def _restore_from_checkpoints(self) -> None:
        """Validate the weights of each checkpoint again, oldest first, and keep the best."""
        for step in sorted(self._job.run.checkpoints.usable_steps()):
            if isinstance(state := self._worker.on_all_ranks(LoadCheckpoint(step)), TrainingState):
                evaluation = self._worker.on_all_ranks(Validate())
                if evaluation.is_finite:
                    self.consider(state, evaluation)

    def _rescore(self, state: TrainingState) -> None:
        """Score the kept model's translations again, if the run resumes with another tokenizer for BLEU."""
        run, metrics, kept = self._job.run, self.selection.metrics, self.kept
        if kept is None or kept.valid_signature == metrics.signature() or not run.has_translations("valid"):
            return
        translations = run.translations("valid")
        if len(translations) != self._job.corpus.manifest.valid_pairs:
            return
        bleu = metrics.score("bleu", translations)
        directions = {
            name: dataclasses.replace(kept.directions[name], bleu=score)
            for name, score in metrics.by_direction("bleu", translations).items()
        }
        self.kept = dataclasses.replace(
            kept, valid_bleu=bleu, valid_signature=metrics.signature(), directions=directions
        )
        if self._job.config.train.best_by == "bleu" and bleu != kept.valid_bleu:
            state.best_score, state.best_statistics = bleu, None

    def consider(self, state: TrainingState, evaluation: Evaluation) -> ValidationOutcome:
        """Keep the weights just validated, unless the kept ones are significantly better, or are better and newer.

        So later weights win a tie, such as a BLEU of 0, and any difference that a small validation set cannot resolve.
        """
        job, candidate = self._job, evaluation.at_step(state.step)
        best_by, outcome = job.config.train.best_by, self.selection.compare(state, evaluation)
        scores_lower = self.kept and validation_score(candidate, best_by) < validation_score(self.kept, best_by)
        if self.kept and scores_lower and (outcome is ValidationOutcome.WORSE or self.kept.step > candidate.step):
            return outcome
        job.run.write_translations("valid", evaluation.translations)
        self._worker.on_all_ranks(SaveModel(candidate, has_base=self.kept is not None))
        self.kept = candidate
        return outcome

    def warn_of_regressions(self, initial: ValidatedStep) -> None:
        """Warn where the kept model is no better than the one that the run was initialised from."""
        assert self.kept is not None
        best_by, pairs = self._job.config.train.best_by, self._job.corpus.manifest.valid_pairs
        if self.kept.step == 0:
            log.warning(
                "Training never improved on the model that it started from, so the run keeps that model's weights. "
                "Check the corpus, or lower train.learning_rate."
            )
        elif validation_score(self.kept, best_by) < validation_score(initial, best_by):
            caveat = (
                f" On {pairs} pairs that may be chance, so check it on more." if pairs < RELIABLE_VALID_PAIRS else ""
            )
            log.warning(
                "The kept model has a worse validation %s than the model that it started from.%s",
                METRIC_NAMES[best_by],
                caveat,
            )
        for name, scores in self.kept.valid_sets.items():
            if (lost := initial.valid_sets[name].bleu - scores.bleu) > _NOTICEABLE_BLEU:
                log.warning(
                    "The model has lost %.1f BLEU on %s. To keep it, mix such text in as data.extra.", lost, name
                )
        losses = {name: initial.directions[name].bleu - each.bleu for name, each in self.kept.directions.items()}
        if noticeable := {name: lost for name, lost in losses.items() if lost > _NOTICEABLE_BLEU}:
            log.warning("The model has lost BLEU in some directions: %s.", on_one_line(noticeable))
