"""The median rule, among trials whose curriculum has ended: a curriculum can lead early and end level."""

import statistics
from collections.abc import Iterator

from raynmt.errors import InputError
from raynmt.training.records import Metric, MetricRow, validation_score
from raynmt.training.sweeps.folder import SweepFolder
from raynmt.training.sweeps.scores import Validation
from raynmt.training.sweeps.trials import Trial

_MIN_OTHER_TRIALS = 3
_MIN_PAIRS_TO_PRUNE = 100  # On a smaller validation set, chance may put even the best trial below the median.


def _is_validated_alike(sweep: SweepFolder, trial: Trial, other: Trial, metric: Metric) -> bool:
    if trial.shares_corpus and other.shares_corpus:
        return True
    return Validation.of(sweep.corpus_of(trial)).is_comparable(Validation.of(sweep.corpus_of(other)), metric)


def _scores_of_other_trials(sweep: SweepFolder, trial: Trial, metric: Metric, step: int) -> Iterator[float]:
    for other in sweep.trials():
        if other.name == trial.name:
            continue
        try:
            for row in sweep.run(other).metric_rows():
                is_comparable = row.step == step and row.valid_bleu is not None and row.is_past_curriculum
                if is_comparable and _is_validated_alike(sweep, trial, other, metric):
                    yield validation_score(row, metric)
        except InputError:
            continue  # Another trial's damaged file must not end this one.


def falls_behind(sweep: SweepFolder, trial: Trial, metric: Metric, row: MetricRow) -> bool:
    """The median stopping rule: whether to prune the trial at this validated step.

    Only trials whose curriculum has ended are compared, since a curriculum can lead early and end level.
    """
    if not row.is_past_curriculum or sweep.corpus_of(trial).manifest.valid_pairs < _MIN_PAIRS_TO_PRUNE:
        return False
    scores = list(_scores_of_other_trials(sweep, trial, metric, row.step))
    return len(scores) >= _MIN_OTHER_TRIALS and validation_score(row, metric) < statistics.median(scores)
