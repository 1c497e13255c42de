"""Comparing a sweep's trials: pruning while it runs, and the winner at its end.

Only trials that were validated alike are compared.
"""

import hashlib
import itertools
import json
import logging
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from raynmt.config.schema import Config
from raynmt.data.corpus import PreparedCorpus
from raynmt.errors import InputError, TrainingError
from raynmt.evaluation.comparison import LOWEST_USEFUL_BLEU
from raynmt.evaluation.metrics import Metrics
from raynmt.storage.records import JsonObject
from raynmt.training.records import MIN_VALID_PAIRS, Metric, MetricRow, validation_score
from raynmt.training.resolution import resolve
from raynmt.training.sweeps.folder import SweepFolder
from raynmt.training.sweeps.trials import Trial

log = logging.getLogger(__name__)
_MIN_OTHER_TRIALS = 3
_MIN_PAIRS_TO_PRUNE = 100  # On a smaller validation set, chance may put even the best trial below the median.


@dataclass(frozen=True)
class ValidationSetup:
    """How a run was validated. `text` is a hash of the set and of BLEU's tokenizer, and `vocabulary` of the model's."""

    text: str
    vocabulary: str

    @classmethod
    def of(cls, corpus: PreparedCorpus) -> Self:
        sources, references = corpus.text("valid") or ([], [])
        scored = json.dumps([sorted(zip(sources, references, strict=True)), Metrics.for_corpus(corpus).signature()])
        return cls(hashlib.sha256(scored.encode()).hexdigest(), corpus.vocabularies.digest)

    def is_comparable(self, other: Self, metric: Metric) -> bool:
        """Perplexity is per token, so it also needs the same vocabulary."""
        return self.text == other.text and (metric != "perplexity" or self.vocabulary == other.vocabulary)


def _is_validated_alike(sweep: SweepFolder, trial: Trial, other: Trial, metric: Metric) -> bool:
    if trial.shares_corpus and other.shares_corpus:
        return True
    return ValidationSetup.of(sweep.corpus_of(trial)).is_comparable(ValidationSetup.of(sweep.corpus_of(other)), metric)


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


@dataclass(frozen=True)
class SweepSummary:
    """`best_trial` is None if the arms cannot be ranked. `notes` says what the ranking leaves out or cannot show."""

    best_trial: str | None
    best_overrides: JsonObject
    best_valid_bleu: float | None
    best_test_bleu: float | None
    trials: dict[str, str]
    ranked_by: Metric
    notes: list[str]


def _grouped(trials: Sequence[Trial], key: Callable[[Trial], str]) -> dict[str, list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[key(trial)].append(trial)
    return dict(groups)


def _arm_names(trials: Sequence[Trial]) -> list[str]:
    return sorted({trial.arm for trial in trials})


class _TrialRanking:
    """Filters the finished trials down to those that can be compared, and adds a note for each exclusion."""

    def __init__(self, sweep: SweepFolder, trials: Sequence[Trial], metric: Metric) -> None:
        self._sweep, self.metric = sweep, metric
        self.notes: list[str] = []
        self._trials = [trial for trial in trials if trial.status == "finished"]
        self._validations = {trial.name: ValidationSetup.of(sweep.corpus_of(trial)) for trial in self._trials}

    def _exclude(self, kept: list[Trial], reason: str) -> None:
        if excluded := [trial for trial in self._trials if trial not in kept]:
            self.notes.append(f"Not ranked, {reason}: {', '.join(_arm_names(excluded))}.")
        self._trials = kept

    def note_identical_runs(self) -> None:
        """Some keys change nothing on a given corpus, such as a length limit that no pair reaches."""
        for first, second in itertools.combinations(self._trials, 2):
            are_equal = first.result.valid_perplexity == second.result.valid_perplexity
            note = f"{first.arm} and {second.arm} scored exactly the same, so what they vary changed nothing."
            if are_equal and first.arm != second.arm and note not in self.notes:
                self.notes.append(note)

    def keep_one_validation_set(self) -> bool:
        """Keep the set that most arms share. Returns False if there are several sets, and no arms share one."""
        groups = _grouped(self._trials, lambda trial: self._validations[trial.name].text)
        largest = max(groups.values(), key=lambda trials: len(_arm_names(trials)))
        if len(groups) > 1 and len(_arm_names(largest)) == 1:
            self.notes.append(
                "There is no winner, since each arm was validated on a set of its own. "
                "Give them all the same data.valid, or the same data.test for `raynmt report`."
            )
            return False
        self._exclude(largest, "as validated on another set")
        return True

    def may_choose_winner(self) -> bool:
        """A sweep that has stored a winner goes on naming one, so that its `best.yaml` is never lost."""
        pairs = self._sweep.corpus_of(self._trials[0]).manifest.valid_pairs
        if pairs >= MIN_VALID_PAIRS:
            return True
        has_winner = self._sweep.has_winner()
        conclusion = "The winner may be chance" if has_winner else "There is no winner"
        self.notes.append(
            f"{conclusion}, since the validation set has too few pairs to choose one ({pairs}). "
            "Give a data.valid of several hundred."
        )
        return has_winner

    def keep_complete_arms(self) -> None:
        """Exclude arms with missing seeds, whose mean would be biased upwards by the absence of a diverged run."""
        arms = _grouped(self._trials, lambda trial: trial.arm)
        most_seeds = max(map(len, arms.values()))
        complete = [trial for trial in self._trials if len(arms[trial.arm]) == most_seeds]
        self._exclude(complete, "as fewer of their seeds finished")

    def choose_metric(self) -> None:
        vocabularies = {self._validations[trial.name].vocabulary for trial in self._trials}
        if self.metric == "perplexity" and len(vocabularies) > 1:
            self.metric = "bleu"
            self.notes.append("Ranked by BLEU, since perplexities over different vocabularies cannot be compared.")

    def _note_close_lead(self, first: list[Trial], second: list[Trial]) -> None:
        """Test the two best arms' stored translations as `report` would. Runs store no sentence-level perplexities."""
        corpus, runs = self._sweep.corpus_of(first[0]), [list(map(self._sweep.run, arm)) for arm in (first, second)]
        if self.metric == "perplexity" or self._sweep.corpus_of(second[0]).text("valid") != corpus.text("valid"):
            return
        stored = [[run.translations("valid") if run.has_translations("valid") else [] for run in arm] for arm in runs]
        pairs, metrics, metric = corpus.manifest.valid_pairs, Metrics.for_corpus(corpus), self.metric
        if any(len(lines) != pairs for arm in stored for lines in arm):
            return
        statistics_of_arms = ([metrics.statistics(metric, lines) for lines in arm] for arm in stored)
        leader, runner_up = (metrics.resample(metric, each) for each in statistics_of_arms)
        if not (lead := leader.against(runner_up)).is_significant:
            self.notes.append(
                f"The lead of {first[0].arm} over {second[0].arm} may be chance "
                f"(p = {lead.p_value:.2f}, on {pairs:,} validation pairs)."
            )

    def winner(self) -> Trial:
        """The best seed of the arm with the best mean."""

        def score(trial: Trial) -> float:
            return validation_score(trial.result, self.metric)

        arms = _grouped(self._trials, lambda trial: trial.arm)
        means = {name: statistics.mean(map(score, seeds)) for name, seeds in arms.items()}
        tied = [name for name, mean in means.items() if mean == max(means.values())]
        if all(trial.result.valid_bleu < LOWEST_USEFUL_BLEU for trial in self._trials):
            self.notes.append("No trial has learnt to translate, so their order says little. Train them for longer.")
        elif len(tied) > 1:
            self.notes.append(f"Tied for the best score: {', '.join(tied)}.")
        elif others := sorted(means.keys() - tied):
            self._note_close_lead(arms[tied[0]], arms[max(others, key=means.__getitem__)])
        if note := Metrics.for_corpus(self._sweep.corpus_of(self._trials[0])).tokenizer_note:
            self.notes.append(note)
        return max(arms[tied[0]], key=score)


def conclude(sweep: SweepFolder, config: Config) -> SweepSummary:
    """Write the winner's config to `best.yaml`, and warn of each note. A pruned trial cannot win."""
    trials = sweep.trials()
    if not any(trial.status == "finished" for trial in trials):
        failed = next(trial for trial in trials if trial.status != "finished")
        raise TrainingError(f"Every trial failed. The first: {failed.error}")
    ranking, best = _TrialRanking(sweep, trials, config.train.best_by), None
    ranking.note_identical_runs()
    if ranking.keep_one_validation_set() and ranking.may_choose_winner():
        ranking.keep_complete_arms()
        ranking.choose_metric()
        best = ranking.winner()
    sweep.write_best(resolve(best.config(config)) if best else None)
    for note in ranking.notes:
        log.warning("%s", note)
    return SweepSummary(
        best_trial=best.name if best else None,
        best_overrides=best.effective_overrides(config) if best else {},
        best_valid_bleu=best.result.valid_bleu if best else None,
        best_test_bleu=best.result.test_bleu if best else None,
        trials={trial.name: trial.status for trial in trials},
        ranked_by=ranking.metric,
        notes=ranking.notes,
    )
