"""`sweep` on Ray Tune with Optuna.

A trial's driver reserves no CPU, so trials cannot deadlock a small cluster. A pruned trial ends itself, in good order,
rather than being killed by a Tune scheduler.
"""

import contextlib
import dataclasses
import functools
import logging
import tempfile
import traceback
from typing import Any

import optuna
import ray
from ray import tune
from ray.tune.search.optuna import OptunaSearch

from raynmt.cluster import placement, running, runtime
from raynmt.cluster.paths import check_lasting
from raynmt.cluster.preparing import CorpusPlan
from raynmt.config.loading import load_config
from raynmt.config.schema import Config, Range
from raynmt.errors import Interrupted, RaynmtError
from raynmt.locking import locked
from raynmt.storage import Location
from raynmt.sweeping.folder import SweepFolder
from raynmt.sweeping.trials import Trial, fixed_trials, search_space
from raynmt.tracking.tracker import Tracker, tracking_uri
from raynmt.training.resolution import resolve
from raynmt.training.state import validation_score

log = logging.getLogger(__name__)
_RANDOM_TRIALS = 5  # Before Optuna's model of the space takes over.


def _distribution(values: list[Any] | Range) -> optuna.distributions.BaseDistribution:
    """A list is searched by index, since Optuna takes only scalars for choices."""
    if isinstance(values, list):
        return optuna.distributions.CategoricalDistribution(range(len(values)))
    if isinstance(values.low, int) and isinstance(values.high, int):
        return optuna.distributions.IntDistribution(values.low, values.high, values.log)
    return optuna.distributions.FloatDistribution(values.low, values.high, values.log)


class _Searcher(OptunaSearch):
    """Hands out the `waiting` trials, and then Optuna's choices. Optuna is first told of the trials that are over."""

    def __init__(self, sweep: SweepFolder, config: Config, waiting: list[Trial]) -> None:
        self._sweep, self._config, self._waiting, self._values = sweep, config, waiting, search_space(config)
        self._running: dict[str, Trial] = {}
        known = sweep.trials()
        sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=config.train.seed + len(known))
        space = {key: _distribution(values) for key, values in self._values.items()}
        super().__init__(space or {"none": _distribution([0])}, "validation_score", "max", sampler=sampler)
        for trial in known:
            self._learn_from(trial)

    def _learn_from(self, trial: Trial) -> None:
        if trial.point and trial.summary:
            self.add_evaluated_point(trial.point, validation_score(trial.summary, self._config.train.best_by))

    def suggest(self, trial_id: str) -> dict[str, Any]:
        if self._waiting:
            trial = self._waiting.pop(0)
        else:
            point, name = super().suggest(trial_id), f"trial-{len(self._sweep.trials()):03}"
            chosen = {key: v[point[key]] if isinstance(v, list) else point[key] for key, v in self._values.items()}
            trial = Trial(name, name, chosen, point)
            self._sweep.record(trial)
        self._running[trial_id] = trial
        log.info("Starting %s", trial.name)
        return {"trial": trial}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        """A trial reports once, when it is complete."""

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        name = self._running.pop(trial_id).name
        trial = next(each for each in self._sweep.trials() if each.name == name)
        if trial.status == "pending":
            self._sweep.record(trial := dataclasses.replace(trial, status="failed", error="Its process died."))
        if trial_id in self._ot_trials:
            super().on_trial_complete(trial_id, result if trial.summary else None, error=not trial.summary)
        else:
            self._learn_from(trial)
        if trial.summary:
            log.info("%s %s with validation BLEU %.2f", name, trial.status, trial.summary["valid_bleu"])
        else:
            log.warning("%s failed: %s", name, trial.error)
        self._sweep.write_table()

    def save(self, checkpoint_path: str) -> None:
        """The sweep folder holds the state."""


@dataclasses.dataclass(frozen=True)
class _Runner:
    """A one-actor trial on CPUs gets `threads`. `in_process` lets it train in its driver, without Ray Train."""

    sweep: SweepFolder
    config: Config
    corpus: Location
    uri: str
    threads: int | None
    in_process: bool

    def _train(self, trial: Trial) -> dict[str, Any]:
        config = trial.config(self.config)
        keys: dict[str, Any] = {"data.prepared": str(self.corpus)} if trial.shares_corpus else {}
        if self.threads and config.parallel.layout(config.parallel.fewest_replicas).actors == 1:
            keys["parallel.cpus_per_actor"] = config.parallel.cpus_per_actor or self.threads
        may_prune = self.config.sweep.prune and trial.point and config.curriculum.competence != "none"
        pruner = functools.partial(self.sweep.falls_behind, trial, config.train.best_by) if may_prune else None
        within = running.WithinSweep(self.sweep.folder, self.uri, self.in_process, pruner)
        return running.train(resolve(load_config(config, keys)), self.sweep.run(trial).folder, within)

    def run(self, parameters: dict[str, Any]) -> dict[str, float]:
        trial, score = parameters["trial"], float("nan")
        try:
            trial.summary = self._train(trial)
            trial.status = "pruned" if trial.summary["pruned"] else "finished"
            score = validation_score(trial.summary, self.config.train.best_by)
        except Exception as error:
            traceback.print_exc()
            trial.status, trial.error = "failed", str(error) if isinstance(error, RaynmtError) else repr(error)
        self.sweep.record(trial)
        return {"validation_score": score}


def _concurrency(config: Config, trials: list[Trial]) -> int:
    """As many trials as have room at once. On CPUs that is a core each, unless their actors would share the cores."""
    parallel, resources = config.parallel, ray.cluster_resources()
    actors = parallel.layout(parallel.fewest_replicas).actors
    if placement.uses_gpus(parallel):
        return max(1, int(resources.get("GPU", 0) * parallel.actors_per_gpu // actors))
    varied = [*search_space(config), *(key for trial in trials for key in trial.overrides)]
    if any(key.startswith("parallel.") for key in varied) or (actors > 1 and not parallel.cpus_per_actor):
        return 1
    return max(1, int(resources.get("CPU", 0) // (actors * (parallel.cpus_per_actor or 1))))


def _tune(sweep: SweepFolder, config: Config, corpus: Location, uri: str, private: bool) -> None:
    known = {trial.name: trial for trial in sweep.trials()}
    for trial in fixed_trials(config):
        if trial.name not in known:
            sweep.record(known.setdefault(trial.name, trial))
    order = [trial.name for trial in fixed_trials(config)]
    waiting = [known[name] for name in dict.fromkeys([*order, *known]) if known[name].status == "pending"]
    count = len(waiting) + (0 if config.sweep.arms else max(0, config.sweep.trials - len(known)))
    if not count:
        return
    concurrency = min(count, config.sweep.concurrency or _concurrency(config, waiting))
    on_cpus = not placement.uses_gpus(config.parallel)
    threads = max(1, int(ray.cluster_resources().get("CPU", 0) // concurrency)) if on_cpus else None
    runner = _Runner(sweep, config, corpus, uri, threads, private and on_cpus)
    beside_the_driver = tune.PlacementGroupFactory([{f"node:{ray.util.get_node_ip_address()}": 0.001}])
    with tempfile.TemporaryDirectory() as scratch:
        tune.Tuner(
            tune.with_resources(lambda parameters: runner.run(parameters), beside_the_driver),
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(sweep, config, waiting),
                num_samples=count,
                max_concurrent_trials=concurrency,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(storage_path=scratch, verbose=0),
        ).fit()


def sweep(config: Config, folder: Location) -> dict[str, Any]:
    """`config` is resolved. Returns the summary."""
    check_lasting(folder)
    search_space(config)
    measures = [trial.config(config).curriculum.measure for trial in fixed_trials(config) if trial.shares_corpus]
    place = SweepFolder(folder)
    with locked(folder), contextlib.ExitStack() as stack:
        place.check_config(config)
        plan = CorpusPlan.make(config, place.corpus, replaceable=not place.trials())
        output = stack.enter_context(runtime.chatter_to(folder / "ray.log"))
        tracker = Tracker(folder, tracking_uri(folder), output)
        stack.callback(tracker.abandon)
        session = stack.enter_context(runtime.connected(output))
        placement.check_feasible(config.parallel)
        corpus, _ = running.complete(plan, "random")
        for measure in measures:
            running.complete(CorpusPlan(corpus), measure)
        place.begin(config)
        tracker.begin()
        _tune(place, config, corpus.folder, tracker.uri, session.private)
        place.write_table()
        trials = place.trials()
        if any(t.status == "pending" for t in trials) or (not config.sweep.arms and len(trials) < config.sweep.trials):
            tracker.end("KILLED")
            raise Interrupted("Stopped. The same command goes on with the sweep.")
        return running.write_summary(folder, tracker, place.conclude(config))
