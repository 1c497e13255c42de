"""`raynmt sweep`: prepare the shared corpus, run each trial as a `train`, and write the summary."""

import contextlib
import dataclasses
import functools
import logging
import os
import traceback
from dataclasses import dataclass

from raynmt.cluster import placement, runtime, tuning
from raynmt.cluster.paths import check_lasting
from raynmt.cluster.trial_resources import TrialResources, divide_cluster
from raynmt.commands import train
from raynmt.commands.backend import Backend, WithinSweep, tracking
from raynmt.commands.prepare import CorpusPlan, plan_translations_of_arms, ray_pool, translate
from raynmt.config.loading import load_config
from raynmt.config.schema import Config
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.quality.summary import log_quality
from raynmt.errors import InputError, Interrupted, RaynmtError
from raynmt.storage import records
from raynmt.storage.location import Location
from raynmt.storage.ownership import LOG_FILE
from raynmt.storage.records import JsonObject
from raynmt.training import last_error
from raynmt.training.records import Metric
from raynmt.training.resolution import resolve
from raynmt.training.sweeps.checks import check_shared_corpus, check_sweep
from raynmt.training.sweeps.folder import SweepFolder
from raynmt.training.sweeps.ranking import conclude, falls_behind
from raynmt.training.sweeps.search import next_trial
from raynmt.training.sweeps.trials import Trial, fixed_trials, with_space_for
from raynmt.training.tracking.tracker import tracking_environment
from raynmt.training.tracking.uris import tracking_uri

log = logging.getLogger(__name__)
_STOPPED = "Stopped. The same command goes on with the sweep."


@dataclass(frozen=True)
class _TrialTask:
    """`config` is None for a trial that has already failed on its overrides."""

    trial: Trial
    config: Config | None


class _TrialSource:
    """A `tuning.TaskSource` of the `waiting` trials, and then of those that the search chooses."""

    def __init__(self, sweep: SweepFolder, config: Config, waiting: list[Trial]) -> None:
        self._sweep, self._config, self._waiting = sweep, config, list(waiting)

    def next_task(self) -> _TrialTask | None:
        trial = self._waiting.pop(0) if self._waiting else next_trial(self._config, self._sweep.trials())
        if trial is None:
            return None
        self._sweep.record(trial)
        log.info("Starting %s", trial.name)
        try:
            # Resolved here, since paths in the overrides are relative to the driver's working folder.
            return _TrialTask(trial, resolve(trial.config(self._config)))
        except InputError as error:
            return _TrialTask(dataclasses.replace(trial, status="failed", error=str(error)), None)

    def on_end(self, task: _TrialTask) -> None:
        trial = self._sweep.read_trial(task.trial.name)
        if trial.status == "pending":
            cause = last_error.read(self._sweep.run(trial).folder)  # A hung process records one before it exits.
            trial = dataclasses.replace(trial, status="failed", error=cause.message if cause else "Its process died.")
            self._sweep.record(trial)
        if trial.has_result:
            log.info("%s %s with validation BLEU %.2f", trial.name, trial.status, trial.result.valid_bleu)
        else:
            log.warning("%s failed: %s", trial.name, trial.error)
        self._sweep.write_table(self._config)


@dataclass(frozen=True)
class _TrialRunner:
    """Runs trials in a Tune actor. With `in_process`, a trial of one actor trains right there, without Ray Train."""

    sweep: SweepFolder
    corpus: Location
    prune: bool
    metric: Metric
    resources: TrialResources
    in_process: bool
    mlflow_environment: dict[str, str] = dataclasses.field(repr=False)  # It may hold credentials.

    def _train(self, trial: Trial, config: Config) -> Trial:
        keys: JsonObject = {}
        if trial.shares_corpus:
            keys |= {"data.prepared": str(self.corpus), "data.extra": []}
            keys |= dict.fromkeys(["data.train", "data.valid", "data.test", "data.scores"])
        keys |= self.resources.overrides(config.parallel)
        may_prune = self.prune and trial.point is not None and config.curriculum.competence != "none"
        pruner = functools.partial(falls_behind, self.sweep, trial, self.metric) if may_prune else None
        models = tuple(self.sweep.run(each).model for each in self.sweep.trials() if each.has_result)
        uri = tracking_uri(self.sweep.folder)
        within = WithinSweep(self.sweep.folder, uri, self.in_process, pruner, models)
        summary = train.train(load_config(config, keys), self.sweep.run(trial).folder, within)
        return dataclasses.replace(trial, status="pruned" if summary.pruned else "finished", summary=summary.to_json())

    def __call__(self, task: _TrialTask) -> None:
        os.environ.update(self.mlflow_environment)
        trial = task.trial
        try:
            if task.config is not None:
                trial = self._train(trial, task.config)
        except Exception as error:
            traceback.print_exc()
            message = str(error) if isinstance(error, RaynmtError) else repr(error)
            trial = dataclasses.replace(trial, status="failed", error=message)
        self.sweep.record(trial)


def _waiting_trials(sweep: SweepFolder, config: Config) -> list[Trial]:
    """Record any new fixed trials, and return all that are pending. The arms of each seed are adjacent."""
    recorded = {trial.name: trial for trial in sweep.trials()}
    fixed = {trial.name: trial for trial in fixed_trials(config)}
    for name, trial in fixed.items():
        if name not in recorded:
            sweep.record(trial)
    return [trial for trial in (fixed | recorded).values() if trial.status == "pending"]


def _unchosen_trials(sweep: SweepFolder, config: Config) -> int:
    """How many more points a search may choose."""
    trials = sweep.trials()
    if config.sweep.arms or len(trials) >= config.sweep.trials or next_trial(config, trials) is None:
        return 0
    return config.sweep.trials - len(trials)


def _tune(sweep: SweepFolder, config: Config, corpus: Location, on_private_ray: bool) -> None:
    waiting = _waiting_trials(sweep, config)
    count = len(waiting) + _unchosen_trials(sweep, config)
    if not count:
        return
    resources = divide_cluster(config, waiting, count)
    in_process, environment = on_private_ray and not resources.on_gpus, tracking_environment(sweep.folder)
    runner = _TrialRunner(sweep, corpus, config.sweep.prune, config.train.best_by, resources, in_process, environment)
    tuning.run_tasks(_TrialSource(sweep, config, waiting), runner, count, resources.concurrency)


def _run_trials(sweep: SweepFolder, config: Config, corpus: Location, on_private_ray: bool) -> None:
    """Run until every trial has ended, or raise `Interrupted`."""
    try:
        _tune(sweep, config, corpus, on_private_ray)
    except KeyboardInterrupt:
        raise Interrupted(_STOPPED) from None
    sweep.write_table(config)
    trials = sweep.trials()
    if any(trial.status == "pending" for trial in trials) or _unchosen_trials(sweep, config):
        raise Interrupted(_STOPPED)
    if not config.sweep.arms and len(trials) < config.sweep.trials:
        log.warning("The search ends after %d trials, since any other point would repeat one of them.", len(trials))


def _complete_corpus(sweep: SweepFolder, config: Config, plan: CorpusPlan) -> PreparedCorpus:
    """Finish the shared corpus, with the rankings that the fixed trials read."""
    corpus, _ = plan.complete_on_ray("random")
    check_shared_corpus(sweep, corpus)
    sharing = [trial for trial in fixed_trials(config) if trial.shares_corpus]
    for measure in dict.fromkeys(trial.config(config).curriculum.measure for trial in sharing):
        CorpusPlan(corpus).complete_on_ray(measure)
    return corpus


def sweep(
    config: Config, folder: Location, inspect_command: str | None = None, recipe: str | None = None
) -> JsonObject:
    """`config` is resolved. Returns the summary."""
    check_lasting(folder)
    sweep = SweepFolder(folder)
    with sweep.claimed(), contextlib.ExitStack() as stack:
        check_sweep(sweep, config)
        translations_of_arms = plan_translations_of_arms(sweep, config)
        plan = CorpusPlan.make(config, sweep.corpus, sweep.may_replace_corpus(), sweep.files)
        if isinstance(plan.corpus, PreparedCorpus):
            check_shared_corpus(sweep, plan.corpus)
        output = stack.enter_context(runtime.redirect_library_output(sweep.files.reserve(LOG_FILE)))
        stack.enter_context(last_error.recording(folder))
        tracker = Backend().start_tracker(folder, output)
        stack.callback(tracker.abandon)

        session = stack.enter_context(runtime.connected(output))
        placement.check_feasible(config.parallel)
        corpus = _complete_corpus(sweep, config, plan)
        log_quality(corpus.manifest, config.quality, inspect_command)
        for translations in translations_of_arms:
            translate(translations, sweep.files, ray_pool(config.parallel))
        sweep.begin(config, recipe)
        with tracking(tracker):
            _run_trials(sweep, with_space_for(config, corpus.manifest), corpus.folder, session.private)
            summary = records.to_json(conclude(sweep, config))
        summary |= {"mlflow_tracking_uri": tracker.uri, "mlflow_run_id": tracker.end("FINISHED", summary)}
        sweep.write_summary(summary)
        return summary
