"""Running a sweep's trials on Ray Tune. The sweep itself chooses them, and keeps their state in its folder.

A trial's driver reserves no CPU, so trials cannot deadlock a small cluster. A pruned trial ends itself cleanly, rather
than being killed by a Tune scheduler.
"""

import contextlib
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from typing import Any, Generic, Protocol, TypeVar

import ray
from ray import tune
from ray.tune.search import Searcher

from raynmt.cluster import signals

Task = TypeVar("Task")


class TaskSource(Protocol[Task]):
    """The driver's side of a sweep. A task is all that one trial needs. Tune writes it to a file."""

    def next_task(self) -> Task | None:
        """None ends the search."""

    def on_end(self, task: Task) -> None:
        """Called when the task has returned, or its process has died."""


class _SourceSearcher(Searcher, Generic[Task]):
    def __init__(self, source: TaskSource[Task]) -> None:
        super().__init__()
        self._source = source
        self._running: dict[str, Task] = {}  # By Tune's trial id.

    def suggest(self, trial_id: str) -> dict[str, Task] | str:
        task = self._source.next_task()
        if task is None:
            return str(Searcher.FINISHED)
        self._running[trial_id] = task
        return {"task": task}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        self._source.on_end(self._running.pop(trial_id))

    def save(self, checkpoint_path: str) -> None:
        """The sweep folder holds the state."""


def _run_trial(parameters: dict[str, Task], run: Callable[[Task], None]) -> None:
    run(parameters["task"])


@contextlib.contextmanager
def _stopping_on_signals() -> Iterator[None]:
    """Tune stops cleanly on SIGINT and SIGUSR1, and leaves its handlers installed. Add SIGTERM, and restore all."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = filter(None, (signal.SIGINT, signal.SIGTERM, signals.WARNING)) if is_main_thread else ()
    before = {number: signal.getsignal(number) for number in numbers}
    if is_main_thread:
        signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def run_tasks(source: TaskSource[Task], run: Callable[[Task], None], count: int, concurrency: int) -> None:
    """Call `run` on up to `count` tasks, in actors on the driver's node. A signal makes this return early.

    `run` may hold credentials: it passes through the object store only, while Tune writes tasks to files.
    """
    on_driver_node = tune.PlacementGroupFactory([{f"node:{ray.util.get_node_ip_address()}": 0.001}])
    with tempfile.TemporaryDirectory() as scratch, _stopping_on_signals():
        tune.Tuner(
            tune.with_resources(tune.with_parameters(_run_trial, run=run), on_driver_node),
            tune_config=tune.TuneConfig(
                search_alg=_SourceSearcher(source),
                num_samples=count,
                max_concurrent_trials=concurrency,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(storage_path=scratch, verbose=0),
        ).fit()
