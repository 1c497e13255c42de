"""Whether a validation shows a gain or a loss against the best one so far, as far as the size of its set allows.

The sentences that a small set happens to hold move its score by more than most checkpoints differ.
"""

import functools
from enum import Enum

import numpy as np

from raynmt.evaluation.bootstrap import Resampled
from raynmt.evaluation.metrics import perplexity
from raynmt.training.records import DECISIVE_PAIRS, FEWEST_PAIRS, validation_score
from raynmt.training.run_folder import Job
from raynmt.training.state import TrainingState
from raynmt.training.validation import Evaluation, metrics_of


class ValidationOutcome(Enum):
    GAIN = "the best score so far"
    UNCLEAR = "no better a score, but on too few pairs to rule out a gain"
    NO_GAIN = "shown to be no better"
    LOSS = "shown to be worse"


class Selection:
    def __init__(self, job: Job) -> None:
        self._config, self._pairs = job.config.train, job.corpus.manifest.valid_pairs
        self.metrics = metrics_of(job, "valid")

    def _statistics(self, evaluation: Evaluation) -> np.ndarray:
        """[sentences, counts], for `train.best_by`."""
        if self._config.best_by == "perplexity":
            return evaluation.log_probabilities_and_tokens
        return self.metrics.statistics(self._config.best_by, evaluation.translations)

    def _resampled(self, statistics: np.ndarray) -> Resampled:
        if self._config.best_by == "perplexity":
            return Resampled.of(statistics[None], lambda totals: -perplexity(*totals))
        return Resampled.of(statistics[None], functools.partial(self.metrics.score_of, self._config.best_by))

    def judge(self, state: TrainingState, evaluation: Evaluation) -> ValidationOutcome:
        score = validation_score(evaluation.at_step(state.step), self._config.best_by)
        if state.best_score is None or score > state.best_score:
            return ValidationOutcome.GAIN
        if self._pairs < FEWEST_PAIRS:
            return ValidationOutcome.UNCLEAR
        if state.best_statistics is None:
            return ValidationOutcome.LOSS if score < state.best_score else ValidationOutcome.NO_GAIN
        best = self._resampled(np.array(state.best_statistics))
        difference = self._resampled(self._statistics(evaluation)).against(best)
        if difference.high > 0:
            return ValidationOutcome.UNCLEAR
        return ValidationOutcome.LOSS if difference.is_significant else ValidationOutcome.NO_GAIN

    def note_gain(self, state: TrainingState, evaluation: Evaluation) -> None:
        state.best_score = validation_score(evaluation.at_step(state.step), self._config.best_by)
        is_tested = FEWEST_PAIRS <= self._pairs < DECISIVE_PAIRS
        state.best_statistics = self._statistics(evaluation).tolist() if is_tested else None
        state.validations_without_gain = 0

    def uses_up_patience(self, outcome: ValidationOutcome) -> bool:
        """An unclear outcome does so only in a run that nothing else would ever end."""
        config = self._config
        has_limit = config.max_steps or config.max_minutes or config.max_epochs
        return outcome in (ValidationOutcome.NO_GAIN, ValidationOutcome.LOSS) or (
            outcome is ValidationOutcome.UNCLEAR and not has_limit
        )
