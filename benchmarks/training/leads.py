"""What each of `auto`'s choices is worth: validation scores of variants that get equal seconds on a CPU.

A step of each variant is timed on one CPU thread, and the variant then trains for the steps that fit `--seconds`. So
the training itself may run on any device, however busy. It goes through the real loop, without Ray.
"""

import functools
import json
import statistics
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.common import arguments, europarl_with_held_out, multi30k, saved
from raynmt.commands.prepare import CorpusPlan
from raynmt.config.loading import load_config
from raynmt.config.schema import Config
from raynmt.data.corpus import PreparedCorpus, read_window
from raynmt.data.parts import in_turn
from raynmt.devices.allocator import keep_freed_memory
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.storage.location import Location
from raynmt.training import loop
from raynmt.training.monitor import Monitor, Progress, Stop
from raynmt.training.resolution import resolve
from raynmt.training.run_folder import Job, RunFolder

Keys = dict[str, object]
SHARED: Keys = {"train.auto": False, "train.max_minutes": None, "train.validate_every": None, "model.dropout": 0}
SHARED |= {"model.encoder_layers": 2, "model.decoder_layers": 2, "model.width": 128, "model.inner": 192}
SHARED |= {"model.heads": 4, "train.batch_tokens": 1024, "train.micro_batch_tokens": 4096, "train.warmup_steps": 20}
SHARED |= {"train.learning_rate": 0.007, "train.precision": "float32", "train.compile": False}
SHARED |= {"train.guided_alignment": 3, "train.sampled_softmax": 640}
M2M100: Keys = {"model.positions": "fairseq", "model.norm": "pre", "model.norm_kind": "layer", "model.inner": 256}
M2M100 |= {"model.gated_feed_forward": False, "model.activation": "relu"}
VARIANTS: dict[str, Keys] = {
    "auto": {},
    "unguided": {"train.guided_alignment": 0},
    "unsampled": {"train.sampled_softmax": None},
    "m2m100": M2M100,
    "smaller": {
        "model.encoder_layers": 1,
        "model.width": 96,
        "model.inner": 96,
        "model.heads": 3,
        "train.learning_rate": 0.0094,
    },
    "deeper": {"model.encoder_layers": 3, "model.decoder_layers": 3, "model.inner": 256},
    "plain": M2M100 | {"train.guided_alignment": 0, "train.sampled_softmax": None},
}
_WARM_STEPS, _TIMED_STEPS, _TIMINGS = 3, 10, 3


def prepared(name: str, data: Path, out: Path, size: int) -> PreparedCorpus:
    keys = europarl_with_held_out(data, out) if name == "europarl" else multi30k(data, name)
    config = resolve(load_config("auto", keys | SHARED | {"data.test": None, "vocab.size": size, "train.max_steps": 1}))
    return CorpusPlan.make(config, Location.of(out / f"{name}-{size}")).complete(config.curriculum.measure, in_turn)[0]


def configured(corpus: PreparedCorpus, keys: Keys) -> Config:
    return resolve(load_config("auto", SHARED | {"data.prepared": str(corpus.folder)} | keys))


class Stopwatch(Monitor):
    """Notes the CPU time after each step, and ends the run once it has enough of them."""

    def __init__(self, run: RunFolder) -> None:
        super().__init__(run)
        self.times: list[float] = []

    def send(self, event: object) -> None:
        if isinstance(event, Progress):
            self.times.append(time.process_time())
            if len(self.times) > _WARM_STEPS + _TIMED_STEPS:
                self.stop = Stop.PAUSE


def run(corpus: PreparedCorpus, config: Config, device: torch.device, kind: type[Monitor]) -> Monitor:
    with tempfile.TemporaryDirectory() as scratch, (folder := RunFolder(Location.of(scratch) / "run")).claimed(config):
        folder.begin(config, corpus)
        monitor = kind(folder)
        loop.train(Job(config, corpus, folder), Mesh(Layout(), 0, device), "here", monitor, read_window)
    return monitor


def step_seconds(corpus: PreparedCorpus) -> dict[str, float]:
    """The variants take turns, so that a change in the machine's load meets all alike.

    These are early steps, so a variant with a sampled softmax, which it drops near its end, gains about 2% by that.
    """
    found: dict[str, list[float]] = {name: [] for name in VARIANTS}
    for _ in range(_TIMINGS):
        for name, keys in VARIANTS.items():
            config = configured(corpus, keys | {"train.max_steps": 1000, "curriculum.c0": 1})
            times = run(corpus, config, torch.device("cpu"), Stopwatch).times[_WARM_STEPS:]
            found[name].append((times[-1] - times[0]) / _TIMED_STEPS)
    return {name: statistics.median(seconds) for name, seconds in found.items()}


def scores(corpus: PreparedCorpus, keys: Keys, device: torch.device) -> dict[str, object]:
    summary = run(corpus, configured(corpus, keys), device, Monitor).ended.summary.to_json()
    return {key: summary[key] for key in ("steps", "valid_bleu", "valid_chrf", "valid_perplexity")}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu", help="such as cuda:0")
    parser.add_argument("--seconds", type=float, default=190, help="of one CPU thread, for each run")
    parser.add_argument("--vocabulary", type=int, default=8000)
    parser.add_argument("--corpora", nargs="+", default=["fr", "europarl", "de"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2])
    parser.add_argument("variants", nargs="*", default=list(VARIANTS), help=", ".join(VARIANTS))
    options = parser.parse_args()
    keep_freed_memory()
    torch.set_num_threads(1)
    for name in options.corpora:
        corpus = prepared(name, options.data, options.out, options.vocabulary)
        seconds = saved(options.out / f"{name}-{options.vocabulary}.json", functools.partial(step_seconds, corpus))
        for variant in options.variants:
            for seed in options.seeds:
                keys = {"train.max_steps": round(options.seconds / seconds[variant]), "train.seed": seed}
                label = f"{name}-{options.vocabulary}-{variant}-{options.seconds:g}-seed{seed}"
                compute = functools.partial(scores, corpus, VARIANTS[variant] | keys, options.device)
                print(label, json.dumps(saved(options.out / f"{label}.json", compute)), flush=True)


if __name__ == "__main__":
    main()
