"""Preparing and training as the commands do, with plain processes and calls in place of Ray."""

from pathlib import Path

import pytest

from raynmt.commands.config import as_begun
from raynmt.commands.prepare import CorpusPlan
from raynmt.config.loading import load_config
from raynmt.data.corpus import read_window
from raynmt.data.parts import in_turn
from raynmt.storage.location import Location
from raynmt.training import loop
from raynmt.training.events import Progress, Stop
from raynmt.training.monitor import Monitor
from raynmt.training.resolution import resolve
from raynmt.training.run_folder import Job, RunFolder
from tests.support.ranks import on_ranks

DATA = Path(__file__).parents[3] / "shared" / "data"
needs_corpora = pytest.mark.skipif(not DATA.is_dir(), reason="the public corpora are not beside the checkout")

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


def configure(overrides, recipe="demo"):
    return resolve(load_config(recipe, SMALL | overrides if recipe == "demo" else overrides))


def prepare(folder, overrides):
    config = as_begun(configure(overrides), Location.of(folder))
    return CorpusPlan.make(config, Location.of(folder)).complete(config.curriculum.measure, in_turn)[0]


class _Pausing(Monitor):
    def __init__(self, run, when):
        super().__init__(run)
        self._when = when if callable(when) else lambda progress: progress.step == when

    def send(self, event):
        super().send(event)
        if isinstance(event, Progress) and self._when(event):
            self.stop = Stop.PAUSE


def _train(mesh, job, pause_at):
    monitor = _Pausing(job.run, pause_at)
    loop.train(job, mesh, "here", monitor, read_window)
    return monitor.ended


def train(folder, overrides, pause_at=None, recipe="demo"):
    """Returns the run folder and the summary, which is None after a pause at a step, or on a test of progress."""
    run = RunFolder(Location.of(folder))
    config = as_begun(configure(overrides, recipe), run.folder)
    with run.claimed(config):
        plan = CorpusPlan.make(config, run.corpus, run.may_replace_corpus())
        corpus = plan.complete(config.curriculum.measure, in_turn)[0]
        run.check_corpus(corpus)
        run.begin(config, corpus)
        layout = config.parallel.layout(config.parallel.fewest_replicas)
        if summary := on_ranks(layout, _train, Job(config, corpus, run), pause_at)[0].summary:
            run.write_summary(summary)
    return run, summary and summary.to_json()


def metrics(run):
    """The lines of a run's `metrics.jsonl`."""
    return [row.to_json() for row in run.metric_rows()]


def write_pairs(folder, pairs, name="train", endings=("en", "fr")):
    """Two aligned files, as a value for `data.train`."""
    files = [folder / f"{name}.{ending}" for ending in endings]
    for file, side in zip(files, zip(*pairs, strict=True), strict=True):
        file.write_bytes("".join(f"{line}\n" for line in side).encode())
    return files
