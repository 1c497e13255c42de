"""`train` from start to end: check the folder, prepare, run the actors, and write the summary."""

import contextlib
import dataclasses
import importlib
import logging
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO

from raynmt.cluster import placement, runtime
from raynmt.cluster.paths import check_lasting, check_shared
from raynmt.commands.background_preparation import HeadStart
from raynmt.commands.prepare import CorpusPlan
from raynmt.config.schema import Config, ParallelConfig
from raynmt.data import folder as corpus_folder
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.manifest import RankingIndex
from raynmt.data.preparation import findings
from raynmt.data.preparation.pipeline import Preparation
from raynmt.data.preparation.preview import describe_first_pairs, first_pairs
from raynmt.errors import Interrupted
from raynmt.storage.location import Location
from raynmt.storage.locking import locked
from raynmt.storage.ownership import LOG_FILE
from raynmt.training import last_error
from raynmt.training.events import Stop
from raynmt.training.monitor import Monitor, Pruner
from raynmt.training.records import RunSummary
from raynmt.training.run_folder import Job, RunFolder
from raynmt.training.sweeps.folder import SweepFolder
from raynmt.training.tracking.sending import remark_on_a_store_that_will_go
from raynmt.training.tracking.tracker import Tracker, tracking_uri

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WithinSweep:
    """What a sweep tells one of its runs."""

    sweep: Location
    tracking_uri: str
    in_process: bool
    pruner: Pruner | None
    earlier_models: tuple[Location, ...] = ()


@contextlib.contextmanager
def _saving_on_signals(monitor: Monitor) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM saves and stops. A second one stops at once."""

    def handle(number: int, _: object) -> None:
        if monitor.stop is Stop.PAUSE:
            raise KeyboardInterrupt
        monitor.stop = Stop.PAUSE

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def _warming_up(parallel: ParallelConfig) -> Iterator[None]:
    """Begin, on a private Ray, what `Backend.run_actors` would otherwise wait for one thing after another."""
    with ThreadPoolExecutor(1, thread_name_prefix="warm-up") as thread:
        if placement.lone_actor_demand(parallel):
            from raynmt.cluster.data import start_reader

            thread.submit(start_reader)  # If that fails, so will reading a window, which then says why.
            importlib.import_module("raynmt.cluster.actor")
        else:  # Ray Train's workers have an environment of their own, so they could not use this process's reader.
            importlib.import_module("raynmt.cluster.supervisor")
        yield


def complete(plan: CorpusPlan, measure: str) -> tuple[PreparedCorpus, RankingIndex]:
    """Finish the corpus and its ranking on Ray Data, which is imported only if there is something to do."""

    def mapper(task: Callable[[int], None], indices: Sequence[int]) -> None:
        from raynmt.cluster.data import map_tasks

        check_shared(plan.corpus.folder.children()[-1:])
        map_tasks(task, indices)

    return plan.complete(measure, mapper, plan.pool_on_ray())


class Backend:
    """All that `train` asks of Ray and MLflow. The tests subclass it to run the same `train` on plain processes."""

    def __init__(self, trial: WithinSweep | None = None) -> None:
        self._trial = trial
        self._may_train_in_process = False

    def start_tracker(self, folder: Location, output: IO[str]) -> Tracker:
        if self._trial:
            return Tracker(folder, self._trial.tracking_uri, output, self._trial.sweep)
        return Tracker(folder, tracking_uri(folder), output)

    @contextlib.contextmanager
    def started(self, plan: CorpusPlan, config: Config, folder: Location, output: IO[str]) -> Iterator[PreparedCorpus]:
        """Connect to Ray for the length of the block, and yield the corpus once it is prepared."""
        with contextlib.ExitStack() as stack:
            head_start = stack.enter_context(contextlib.closing(HeadStart(plan, config.curriculum.measure)))
            session = stack.enter_context(runtime.connected(output, on_starting=head_start.begin))
            placement.check_feasible(config.parallel)
            self._may_train_in_process = self._trial.in_process if self._trial else session.private
            if self._trial is None and not session.private:
                remark_on_a_store_that_will_go(folder)
            if self._trial is None and session.private:
                stack.enter_context(_warming_up(config.parallel))
            corpus, _ = head_start.outcome.result() if head_start.outcome else complete(plan, config.curriculum.measure)
            yield corpus

    def run_actors(self, job: Job, monitor: Monitor) -> None:
        """Train until the run ends or pauses. `monitor.ended` then says which."""
        if self._may_train_in_process and (demand := placement.lone_actor_demand(job.config.parallel)):
            from raynmt.cluster.actor import train_here

            train_here(job, demand, monitor)
        else:
            from raynmt.cluster.supervisor import supervise

            supervise(job, monitor)


def _train_to_end(backend: Backend, job: Job, monitor: Monitor) -> RunSummary:
    with _saving_on_signals(monitor):
        backend.run_actors(job, monitor)
    if monitor.ended is None or monitor.ended.summary is None:
        raise Interrupted(f"Stopped, with step {job.run.newest_checkpoint()} saved. The same command goes on.")
    return monitor.ended.summary


def _conclude(run: RunFolder, tracker: Tracker, summary: RunSummary) -> RunSummary:
    run_id = tracker.end("FINISHED", summary.to_json())
    summary = dataclasses.replace(summary, mlflow_tracking_uri=tracker.uri, mlflow_run_id=run_id)
    run.write_summary(summary)
    return summary


def is_finished(run: RunFolder, config: Config) -> bool:
    """Whether the run has ended under this config, and has nothing to restore from a checkpoint."""
    if not (run.summary.exists() and run.config() == config):
        return False
    from raynmt.training.best_model import read_best_step  # This brings torch.

    can_restore = bool(run.checkpoints.usable_steps())
    if read_best_step(run.model) is None:
        if not can_restore:
            log.warning("%s is missing or damaged, and no checkpoint is left. Training starts again.", run.model)
        return False
    datasets = ["valid"] if run.read_summary().test_bleu is None else ["valid", "test"]
    return all(map(run.has_translations, datasets)) or not can_restore


def train(
    config: Config,
    folder: Location,
    trial: WithinSweep | None = None,
    inspect_command: str | None = None,
    backend: Backend | None = None,
    recipe: str | None = None,
) -> RunSummary:
    """`config` is resolved, and builds on `recipe`. A warning of bad pairs advises `inspect_command`."""
    check_lasting(folder)
    run, backend = RunFolder(folder), backend or Backend(trial)
    with run.claimed(config), contextlib.ExitStack() as stack:
        keeper = SweepFolder(trial.sweep).files if trial else None
        plan = CorpusPlan.make(config, run.corpus, run.may_replace_corpus(), keeper)
        if isinstance(plan.corpus, PreparedCorpus):
            run.check_corpus(plan.corpus)
        elif isinstance(plan.corpus, Preparation):
            pairs = first_pairs(run.corpus, config.data)
            log.info("%s", describe_first_pairs(pairs, config.data.source_lang, config.data.target_lang))
        output = stack.enter_context(runtime.redirect_library_output(run.files.reserve(LOG_FILE)))
        stack.enter_context(last_error.recording(folder))
        tracker = backend.start_tracker(folder, output)
        stack.callback(tracker.abandon)
        if isinstance(plan.corpus, PreparedCorpus) and is_finished(run, config):
            log.info("This run has finished. Raise its limit, such as train.max_steps, to go on.")
            return _conclude(run, tracker, run.read_summary())

        corpus = stack.enter_context(backend.started(plan, config, folder, output))
        run.check_corpus(corpus)
        if not isinstance(plan.corpus, PreparedCorpus) and is_finished(run, config):
            return _conclude(run, tracker, run.read_summary())  # Only its corpus was missing.
        if trial is None:
            findings.report(corpus.manifest, config.quality, inspect_command)
        run.begin(config, corpus, recipe)
        tracker.begin()
        monitor = Monitor(run, trial.pruner if trial else None)
        job = Job(config, corpus, run, trial.earlier_models if trial else ())
        try:
            summary = _train_to_end(backend, job, monitor)
        except BaseException as error:
            tracker.end("KILLED" if isinstance(error, Interrupted | KeyboardInterrupt) else "FAILED")
            raise
        return _conclude(run, tracker, summary)


def prepare(
    config: Config, folder: Location, inspect_command: str | None = None
) -> tuple[PreparedCorpus, RankingIndex]:
    check_lasting(folder)
    measure = config.curriculum.measure
    with locked(folder), contextlib.ExitStack() as stack:
        plan = CorpusPlan.make(config, folder)
        if not plan.is_ready(measure):
            files = corpus_folder.owned(folder)
            stack.enter_context(files.tidied())
            output = stack.enter_context(runtime.redirect_library_output(files.reserve(LOG_FILE)))
            stack.enter_context(runtime.connected(output))
        corpus, index = complete(plan, measure)
        findings.report(corpus.manifest, config.quality, inspect_command)
        return corpus, index
