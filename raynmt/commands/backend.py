"""What `train` and `sweep` need from Ray and MLflow."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO

from raynmt.cluster import placement, runtime, signals
from raynmt.commands.background_preparation import MAX_PAIRS, BackgroundPreparation
from raynmt.commands.prepare import CorpusPlan
from raynmt.config.schema import Config, ParallelConfig
from raynmt.data.corpus import PreparedCorpus, read_window
from raynmt.data.curriculum.stream import Reader
from raynmt.errors import Interrupted
from raynmt.storage.location import Location
from raynmt.training.monitor import Monitor, Pruner
from raynmt.training.run_folder import Job
from raynmt.training.tracking.tracker import Tracker, log_if_store_is_ephemeral
from raynmt.training.tracking.uris import tracking_uri


@dataclass(frozen=True)
class WithinSweep:
    """What a sweep passes to a trial's run. With `in_process`, a single actor needs no Ray Train worker."""

    sweep: Location
    tracking_uri: str
    in_process: bool
    pruner: Pruner | None
    earlier_models: tuple[Location, ...] = ()


@contextlib.contextmanager
def tracking(tracker: Tracker) -> Iterator[None]:
    """Mirror the run during the block. If that raises, end the run in MLflow as killed or as failed."""
    tracker.begin()
    try:
        yield
    except BaseException as error:
        tracker.end("KILLED" if isinstance(error, Interrupted | KeyboardInterrupt) else "FAILED")
        raise


def _is_ready_and_small(plan: CorpusPlan, measure: str) -> bool:
    corpus = plan.corpus
    return isinstance(corpus, PreparedCorpus) and plan.is_ready(measure) and corpus.manifest.pairs_read <= MAX_PAIRS


class Backend:
    """The tests subclass this, to run the same `train` on plain processes."""

    _run_actors: Callable[[Job, Monitor], None]

    def __init__(self, trial: WithinSweep | None = None) -> None:
        self._trial = trial

    def start_tracker(self, folder: Location, output: IO[str]) -> Tracker:
        uri, sweep = (self._trial.tracking_uri, self._trial.sweep) if self._trial else (tracking_uri(folder), None)
        with signals.shielding_children():  # The mirror must outlast the last checkpoint.
            return Tracker(folder, uri, output, sweep)

    @contextlib.contextmanager
    def started(self, plan: CorpusPlan, config: Config, folder: Location, output: IO[str]) -> Iterator[PreparedCorpus]:
        """Connect to Ray for the length of the block, and yield the corpus once it is prepared."""
        measure, parallel = config.curriculum.measure, config.parallel
        with contextlib.ExitStack() as stack:
            background = stack.enter_context(contextlib.closing(BackgroundPreparation(plan, measure)))
            is_small = background.takes_corpus or _is_ready_and_small(plan, measure)
            needs_workers = not is_small or parallel.replicas != 1 or parallel.layout(1).actors > 1
            session = stack.enter_context(runtime.connected(output, background.begin, needs_workers))
            placement.check_feasible(parallel)
            if self._trial is None and not session.private:
                log_if_store_is_ephemeral(folder)
            may_train_in_process = self._trial.in_process if self._trial else session.private
            self._run_actors = self._choose_runner(parallel, may_train_in_process, is_small, stack)
            corpus, _ = background.outcome.result() if background.outcome else plan.complete_on_ray(measure)
            yield corpus

    def _choose_runner(
        self, parallel: ParallelConfig, may_train_in_process: bool, is_small: bool, stack: contextlib.ExitStack
    ) -> Callable[[Job, Monitor], None]:
        """Train a single actor in this process, and anything else on Ray Train.

        Either takes seconds to import, which overlap with the preparation of a small corpus in the background.
        If the corpus `is_small`, this process reads it too, since Ray Data's workers would compete for its cores.
        """
        demand = placement.lone_actor_demand(parallel) if may_train_in_process else None
        if demand is None:
            from raynmt.cluster.supervisor import supervise

            return supervise

        read = read_window if is_small else self._reader_on_ray_data(stack)
        from raynmt.cluster.actor import train_here

        return lambda job, monitor: train_here(job, demand, monitor, read)

    def _reader_on_ray_data(self, stack: contextlib.ExitStack) -> Reader:
        from raynmt.cluster.data import WindowReader, start_reader

        if self._trial is None:
            # If this fails, so will the first read on Ray Data, which then reports the cause.
            stack.enter_context(ThreadPoolExecutor(1, thread_name_prefix="warm-up")).submit(start_reader)
        return WindowReader()

    def run_actors(self, job: Job, monitor: Monitor) -> None:
        """Train, inside the block of `started`, until the run ends or pauses. `monitor.ended` then says which."""
        self._run_actors(job, monitor)
