"""Preparing and training a small model, with plain processes and calls in place of Ray."""

import contextlib
from pathlib import Path

import pytest

from raynmt.commands import train as train_command
from raynmt.commands.prepare import CorpusPlan
from raynmt.config.inactive import inactive_keys
from raynmt.config.loading import load_config
from raynmt.data.corpus import read_window
from raynmt.data.parts import in_turn
from raynmt.errors import InputError, Interrupted
from raynmt.storage.location import Location
from raynmt.training import loop
from raynmt.training.monitor import Monitor, Progress, Stop
from raynmt.training.resolution import resolve
from raynmt.training.run_folder import RunFolder
from tests.support.ranks import on_ranks

DATA = Path(__file__).parents[3] / "shared" / "data"
needs_corpora = pytest.mark.skipif(not DATA.is_dir(), reason="the public corpora are not beside the checkout")

# Overrides that make the demo recipe train in under a second, in float64 so that layouts can be compared.
SMALL = {
    "parallel.stages": 1,
    "parallel.softmax_shards": 0,
    "model.width": 16,
    "model.inner": 32,
    "model.heads": 2,
    "curriculum.difficulty": "rarity",
    "train.batch_tokens": 100,
    "train.max_steps": 12,
    "train.log_every": 1,
    "train.checkpoint_every": 4,
    "train.precision": "float64",
    "decode.beam": 1,
}


def small(overrides):
    """`SMALL` with `overrides`, less those of its keys that they leave without effect, which a command would refuse."""
    try:
        inactive = inactive_keys(load_config("demo", SMALL | overrides))
    except InputError:  # The test is about this mistake.
        inactive = {}
    return {key: value for key, value in SMALL.items() if key not in inactive} | overrides


def configure(overrides, recipe="demo"):
    return resolve(load_config(recipe, SMALL | overrides if recipe == "demo" else overrides))


def prepare(folder, overrides):
    config = configure(overrides)
    return CorpusPlan.make(config, Location.of(folder)).complete(config.curriculum.measure, in_turn)[0]


class _PausingChannel:
    """Passes the leader's events on to the monitor, and asks for a pause as Ctrl-C would."""

    def __init__(self, monitor, pause_at):
        self._monitor = monitor
        self._should_pause = pause_at if callable(pause_at) else lambda progress: progress.step == pause_at
        self.flush, self.stop_request = monitor.flush, monitor.stop_request

    def send(self, event):
        self._monitor.send(event)
        if isinstance(event, Progress) and self._should_pause(event):
            self._monitor.stop = Stop.PAUSE


def _train(mesh, job, pause_at):
    monitor = Monitor(job.run)
    loop.train(job, mesh, "here", _PausingChannel(monitor, pause_at), read_window)
    return monitor.ended


class _NoTracker:
    """Replaces the MLflow mirror, whose process takes seconds to start."""

    uri = None

    def begin(self): ...
    def end(self, status, summary=None): ...
    def abandon(self): ...


class _BackendWithoutRay(train_command.Backend):
    """Prepares the corpus in this process, and trains on gloo ranks."""

    def __init__(self, pause_at):
        super().__init__()
        self._pause_at = pause_at

    def start_tracker(self, folder, output):
        return _NoTracker()

    @contextlib.contextmanager
    def started(self, plan, config, folder, output):
        yield plan.complete(config.curriculum.measure, in_turn)[0]

    def run_actors(self, job, monitor):
        layout = job.config.parallel.layout(job.config.parallel.fewest_replicas)
        device = "cuda:0" if job.config.parallel.device == "cuda" else "cpu"
        monitor.ended = on_ranks(layout, _train, job, self._pause_at, device=device)[0]


def train(folder, overrides, pause_at=None, recipe="demo"):
    """The real `train`, without Ray or MLflow. Returns the run folder and the summary, which is None after a pause.

    `pause_at` is a step, or a predicate of the run's `Progress`.
    """
    return train_with(configure(overrides, recipe), folder, pause_at, recipe)


def train_with(config, folder, pause_at=None, recipe=None):
    """`train`, for a config that is resolved already."""
    run, backend = RunFolder(Location.of(folder)), _BackendWithoutRay(pause_at)
    try:
        return run, train_command.train(config, run.folder, backend=backend, recipe=recipe).to_json()
    except Interrupted:
        if pause_at is None:  # Someone pressed Ctrl-C.
            raise
        return run, None


def metrics(run):
    """The lines of a run's `metrics.jsonl`."""
    return [row.to_json() for row in run.metric_rows()]


def write_pairs(folder, pairs, name="train", endings=("en", "fr")):
    """Two aligned files, as a value for `data.train`."""
    files = [folder / f"{name}.{ending}" for ending in endings]
    for file, side in zip(files, zip(*pairs, strict=True), strict=True):
        file.write_bytes("".join(f"{line}\n" for line in side).encode())
    return files
