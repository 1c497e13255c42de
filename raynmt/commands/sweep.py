"""`sweep` on Ray Tune.

A trial's driver reserves no CPU, so trials cannot deadlock a small cluster. A pruned trial ends itself, in good order,
rather than being killed by a Tune scheduler.
"""

import contextlib
import dataclasses
import functools
import logging
import os
import signal
import tempfile
import threading
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher

from raynmt.cluster import placement, runtime
from raynmt.cluster.paths import check_lasting
from raynmt.cluster.trial_resources import Share, share_cluster
from raynmt.commands import train
from raynmt.commands.prepare import CorpusPlan, plan_translations_of_arms, ray_pool, translate
from raynmt.config.loading import load_config
from raynmt.config.schema import Config
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.preparation import findings
from raynmt.errors import InputError, Interrupted, RaynmtError
from raynmt.storage import records
from raynmt.storage.location import Location
from raynmt.storage.records import JsonObject
from raynmt.training import last_error
from raynmt.training.records import Metric
from raynmt.training.resolution import resolve
from raynmt.training.sweeps.conclusion import conclude
from raynmt.training.sweeps.folder import SweepFolder
from raynmt.training.sweeps.pruning import falls_behind
from raynmt.training.sweeps.resuming import check_shared_corpus, check_sweep
from raynmt.training.sweeps.search import next_trial
from raynmt.training.sweeps.trials import Trial, fixed_trials, with_space_for
from raynmt.training.tracking.tracker import Tracker, tracking_environment, tracking_uri

log = logging.getLogger(__name__)
_STOPPED = "Stopped. The same command goes on with the sweep."


class _TrialSource(Searcher):
    """Hands Tune the `waiting` trials, and then the search's choices."""

    def __init__(self, sweep: SweepFolder, config: Config, waiting: list[Trial]) -> None:
        super().__init__()
        self._sweep, self._config, self._waiting = sweep, config, list(waiting)
        self._names: dict[str, str] = {}  # By Tune's id.

    def suggest(self, trial_id: str) -> dict[str, object] | str:
        trial = self._waiting.pop(0) if self._waiting else next_trial(self._config, self._sweep.trials())
        if trial is None:
            return str(Searcher.FINISHED)
        self._sweep.record(trial)
        self._names[trial_id] = trial.name
        log.info("Starting %s", trial.name)
        try:
            # Resolved here, since paths in the overrides are relative to the command's working folder.
            return {"trial": trial, "config": resolve(trial.config(self._config))}
        except InputError as error:
            return {"trial": dataclasses.replace(trial, status="failed", error=str(error)), "config": None}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        trial = self._sweep.read_trial(self._names.pop(trial_id))
        if trial.status == "pending":
            cause = last_error.read(self._sweep.run(trial).folder)  # A process that hangs leaves one, and ends itself.
            trial = dataclasses.replace(trial, status="failed", error=cause.message if cause else "Its process died.")
            self._sweep.record(trial)
        if trial.has_result:
            log.info("%s %s with validation BLEU %.2f", trial.name, trial.status, trial.result.valid_bleu)
        else:
            log.warning("%s failed: %s", trial.name, trial.error)
        self._sweep.write_table(self._config)

    def save(self, checkpoint_path: str) -> None:
        """The sweep folder holds the state."""


@dataclass(frozen=True)
class _Runner:
    """`in_process` lets a trial of one actor train in its driver, without Ray Train."""

    sweep: SweepFolder
    corpus: Location
    prune: bool
    metric: Metric
    share: Share
    in_process: bool

    def _train(self, trial: Trial, config: Config) -> Trial:
        keys: JsonObject = {}
        if trial.shares_corpus:
            keys |= {"data.prepared": str(self.corpus), "data.extra": []}
            keys |= dict.fromkeys(["data.train", "data.valid", "data.test", "data.scores"])
        keys |= self.share.overrides(config.parallel)
        may_prune = self.prune and trial.point is not None and config.curriculum.competence != "none"
        pruner = functools.partial(falls_behind, self.sweep, trial, self.metric) if may_prune else None
        models = tuple(self.sweep.run(each).model for each in self.sweep.trials() if each.has_result)
        uri = tracking_uri(self.sweep.folder)
        within = train.WithinSweep(self.sweep.folder, uri, self.in_process, pruner, models)
        summary = train.train(load_config(config, keys), self.sweep.run(trial).folder, within)
        return dataclasses.replace(trial, status="pruned" if summary.pruned else "finished", summary=summary.to_json())

    def run(self, trial: Trial, config: Config | None) -> None:
        """`config` is None for a trial that has already failed on its overrides."""
        try:
            if config is not None:
                trial = self._train(trial, config)
        except Exception as error:
            traceback.print_exc()
            message = str(error) if isinstance(error, RaynmtError) else repr(error)
            trial = dataclasses.replace(trial, status="failed", error=message)
        self.sweep.record(trial)


def _run_trial(parameters: dict[str, Any], runner: _Runner, environment: dict[str, str]) -> None:
    os.environ.update(environment)
    runner.run(parameters["trial"], parameters["config"])


def _waiting_trials(sweep: SweepFolder, config: Config) -> list[Trial]:
    """Record the fixed trials that are new, and return all that have yet to end. Each seed's arms come together."""
    recorded = {trial.name: trial for trial in sweep.trials()}
    fixed = {trial.name: trial for trial in fixed_trials(config, list(recorded.values()))}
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


@contextlib.contextmanager
def _stopping_on_signals() -> Iterator[None]:
    """Tune stops in good order on SIGINT, and leaves its handler behind. This has SIGTERM do the same, and tidies."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.getsignal(number) for number in numbers}
    if numbers:
        signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _tune(sweep: SweepFolder, config: Config, corpus: Location, on_private_ray: bool) -> None:
    waiting = _waiting_trials(sweep, config)
    count = len(waiting) + _unchosen_trials(sweep, config)
    if not count:
        return
    share = share_cluster(config, waiting, count)
    runner = _Runner(
        sweep, corpus, config.sweep.prune, config.train.best_by, share, on_private_ray and not share.on_gpus
    )
    # Tune writes the function and each trial's parameters to files. What `with_parameters` passes stays in the object
    # store, so MLflow's credentials go that way.
    trainable = tune.with_parameters(_run_trial, runner=runner, environment=tracking_environment(sweep.folder))
    beside_the_driver = tune.PlacementGroupFactory([{f"node:{ray.util.get_node_ip_address()}": 0.001}])
    with tempfile.TemporaryDirectory() as scratch, _stopping_on_signals():
        tune.Tuner(
            tune.with_resources(trainable, beside_the_driver),
            tune_config=tune.TuneConfig(
                search_alg=_TrialSource(sweep, config, waiting),
                num_samples=count,
                max_concurrent_trials=share.concurrency,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(storage_path=scratch, verbose=0),
        ).fit()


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
    corpus, _ = train.complete(plan, "random")
    check_shared_corpus(sweep, corpus)
    sharing = [trial for trial in fixed_trials(config) if trial.shares_corpus]
    for measure in dict.fromkeys(trial.config(config).curriculum.measure for trial in sharing):
        train.complete(CorpusPlan(corpus), measure)
    return corpus


def sweep(config: Config, folder: Location, inspect_command: str | None = None) -> JsonObject:
    """`config` is resolved. Returns the summary."""
    check_lasting(folder)
    sweep = SweepFolder(folder)
    with sweep.claimed(), contextlib.ExitStack() as stack:
        check_sweep(sweep, config)
        translations_of_arms = plan_translations_of_arms(sweep, config)
        plan = CorpusPlan.make(config, sweep.corpus, sweep.may_replace_corpus(), sweep.files)
        if isinstance(plan.corpus, PreparedCorpus):
            check_shared_corpus(sweep, plan.corpus)
        output = stack.enter_context(runtime.redirect_library_output(sweep.reserve_log()))
        stack.enter_context(last_error.recording(folder))
        tracker = Tracker(folder, tracking_uri(folder), output)
        stack.callback(tracker.abandon)

        session = stack.enter_context(runtime.connected(output))
        placement.check_feasible(config.parallel)
        corpus = _complete_corpus(sweep, config, plan)
        findings.report(corpus.manifest, config.quality, inspect_command)
        for translations in translations_of_arms:
            translate(translations, sweep.files, ray_pool(config.parallel))
        sweep.begin(config)
        tracker.begin()
        try:
            _run_trials(sweep, with_space_for(config, corpus.manifest), corpus.folder, session.private)
            summary = records.to_json(conclude(sweep, config))
        except BaseException as error:
            tracker.end("KILLED" if isinstance(error, Interrupted | KeyboardInterrupt) else "FAILED")
            raise
        summary |= {"mlflow_tracking_uri": tracker.uri, "mlflow_run_id": tracker.end("FINISHED", summary)}
        sweep.write_summary(summary)
        return summary
