"""What pair scores are worth in training: `tiny` on Multi30k with added noise, on the original, and on film subtitles.

Each run is the real loop on one thread, without Ray, and is scored once, greedily. Only the part `sweep` starts Ray.
"""

import contextlib
import csv
import functools
import json
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.common import PLAIN_TINY, RAYNMT, arguments, flags, measured, multi30k, saved
from benchmarks.data import noise
from raynmt.commands.config import load_resolved
from raynmt.commands.prepare import CorpusPlan
from raynmt.data.corpus import PreparedCorpus, read_window
from raynmt.data.parts import in_turn
from raynmt.devices.allocator import keep_freed_memory
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.storage.location import Location
from raynmt.storage.text import read_aligned
from raynmt.training import loop
from raynmt.training.monitor import Monitor
from raynmt.training.run_folder import Job, RunFolder

STEPS, LONG_STEPS = 500, 1500
LENGTHS = (100, 150, 225, 335, 500, 750, 1125, 1500)  # Among these, the number of updates to a BLEU is looked for.
TRAINING = {"train.batch_tokens": 1536, "train.max_minutes": None, "train.validate_every": None, "decode.beam": 1}
TRAINING |= {"train.checkpoint_every": None, "train.checkpoint_minutes": None} | PLAIN_TINY
OFF = {"quality.scorer": "none"}
ALL_KINDS = noise.DEVELOPMENT_KINDS + noise.HELD_OUT_KINDS
NARROW_UNTIL = (0.0, 0.5)
SUBTITLE_SET_PAIRS, SUBTITLE_STEPS = 2000, 1200

Keys = dict[str, Any]


class Paused(Exception):
    """As many new runs as `--runs` allows have been trained."""


@dataclass
class Benchmark:
    data: Path
    out: Path
    seeds: list[int]
    noise_percentages: list[int]
    runs_left: float

    def _write(self, name: str, pairs: list[tuple[str, str]]) -> list[str]:
        files = [self.out / "text" / f"{name}.{side}" for side in ("source", "target")]
        for file, lines in zip(files, zip(*pairs, strict=True), strict=True):
            if not file.exists():
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text("".join(f"{line}\n" for line in lines))
        return [str(file) for file in files]

    def _with_noise(self, percent: int, kinds: tuple[str, ...]) -> tuple[list[tuple[str, str]], list[str]]:
        english, french, german = read_aligned([f"{self.data}/multi30k/train.{lang}" for lang in ("en", "fr", "de")])
        sources, targets, labels = noise.add_noise(english, french, german, percent / 100, kinds, seed=percent)
        return list(zip(sources, targets, strict=True)), labels

    def noisy_keys(self, percent: int, kinds: tuple[str, ...] = ALL_KINDS) -> Keys:
        pairs, _ = self._with_noise(percent, kinds)
        return multi30k(self.data) | {"data.train": self._write(f"noisy-{percent}-in-{len(kinds)}-ways", pairs)}

    def clean_subset_keys(self, percent: int) -> Keys:
        pairs = [
            pair for pair, label in zip(*self._with_noise(percent, ALL_KINDS), strict=True) if label == noise.CLEAN
        ]
        return multi30k(self.data) | {"data.train": self._write(f"clean-subset-{percent}", pairs)}

    def prepared(self, name: str, keys: Keys) -> dict[str, Any]:
        """All seeds and lengths share a corpus. Its `cpu_seconds` include the scorer's."""

        def prepare() -> dict[str, Any]:
            config, began = load_resolved("tiny", keys), time.process_time()
            plan = CorpusPlan.make(config, Location.of(self.out / "corpora" / name))
            manifest = plan.complete(config.curriculum.measure, in_turn)[0].manifest
            return {"cpu_seconds": round(time.process_time() - began, 1), "verdicts": manifest.corpora[0].verdicts}

        return dict(saved(self.out / "corpora" / f"{name}.json", prepare))

    def run(self, corpus: str, keys: Keys, seed: int = 1, steps: int = STEPS, **quality: object) -> dict[str, float]:
        """`keys` make the corpus of that name, and `quality` has keys of the schedule."""
        name = "-".join([corpus, f"{steps}", f"seed{seed}", *(f"{key}{value}" for key, value in quality.items())])

        def train() -> dict[str, float]:
            if self.runs_left <= 0:
                raise Paused
            self.runs_left -= 1
            preparing = self.prepared(corpus, keys)["cpu_seconds"]
            overrides = TRAINING | {"data.prepared": self.out / "corpora" / corpus, "train.seed": seed}
            overrides |= {"train.max_steps": steps} | {f"quality.{key}": value for key, value in quality.items()}
            return {"prepare_seconds": preparing} | _train(overrides, self.out / "runs" / name)

        return dict(saved(self.out / "runs" / f"{name}.json", train))

    def schedule(self) -> Iterator[object]:
        """Chooses the default, on the development kinds of noise and the validation set."""
        keys = self.noisy_keys(40, noise.DEVELOPMENT_KINDS) | {"data.test": None}
        for until in NARROW_UNTIL:
            yield {"narrow_until": until} | self.run("development-40", keys, steps=150, narrow_until=until)

    def noisy(self) -> Iterator[object]:
        for percent in self.noise_percentages or (20, 40, 60):
            scored = self.run(f"on-{percent}", self.noisy_keys(percent))
            clean = self.run(f"clean-subset-{percent}", self.clean_subset_keys(percent) | OFF)
            yield {"noise": percent, "scored": scored, "clean": clean, "kept": self._kept_by_kind(percent)}

    def _kept_by_kind(self, percent: int) -> dict[str, float]:
        corpus = PreparedCorpus.open(Location.of(self.out / "corpora" / f"on-{percent}"))
        is_kept = corpus.verdicts(0, load_resolved("tiny", {}))["verdict"].to_numpy() == "kept"
        labels = np.array(self._with_noise(percent, ALL_KINDS)[1])
        return {kind: round(float(is_kept[labels == kind].mean()), 3) for kind in (noise.CLEAN, *ALL_KINDS)}

    def updates(self, steps: int = STEPS) -> Iterator[object]:
        for seed in self.seeds:
            for percent in self.noise_percentages or (40, 60):
                keys = self.noisy_keys(percent)
                off = self.run(f"off-{percent}", keys | OFF, seed, steps)
                found = _updates_to(off["test_bleu"], steps, functools.partial(self.run, f"on-{percent}", keys, seed))
                yield {"noise": percent, "seed": seed, "off": off} | found

    def long_updates(self) -> Iterator[object]:
        return self.updates(LONG_STEPS)

    def original(self) -> Iterator[object]:
        keys = multi30k(self.data)
        for seed in self.seeds:
            yield {"seed": seed, "on": self.run("clean-on", keys, seed), "off": self.run("clean-off", keys | OFF, seed)}
        yield self.prepared("clean-on", keys)

    def subtitle_keys(self) -> Keys:
        """The validation and test sets are random samples, as noisy as the rest. The scorer does not affect them."""
        files = [f"{self.data}/subtitles/subtitles.{lang}.gz" for lang in ("en", "de")]
        pairs = {source: target for source, target in zip(*read_aligned(files), strict=True) if source and target}
        chosen = random.Random(0).sample(sorted(pairs.items()), 2 * SUBTITLE_SET_PAIRS)
        keys = {"data.train": files, "data.source_lang": "en", "data.target_lang": "de"}
        keys["data.valid"] = self._write("subtitles-valid", chosen[:SUBTITLE_SET_PAIRS])
        return keys | {"data.test": self._write("subtitles-test", chosen[SUBTITLE_SET_PAIRS:])}

    def subtitles(self) -> Iterator[object]:
        keys = self.subtitle_keys()
        for seed in self.seeds:
            off = self.run("subtitles-off", keys | OFF, seed, SUBTITLE_STEPS)
            yield {"seed": seed, "off": off, "on": self.run("subtitles-on", keys, seed, SUBTITLE_STEPS)}
        yield self.prepared("subtitles-on", keys)

    def sweep(self) -> Iterator[object]:
        """The commands as a user would type them, with the default space."""
        folder, best = self.out / "sweep", self.out / "sweep-best"
        keys = self.noisy_keys(40) | TRAINING | {"train.max_steps": 100, "sweep.trials": 4, "sweep.concurrency": 1}
        keys |= {"parallel.cpus_per_actor": 1, "data.test": None}
        yield saved(
            self.out / "sweep.json", lambda: measured([*RAYNMT, "sweep", "tiny", *flags(keys), "--out", folder])
        )
        for row in csv.DictReader((folder / "trials.csv").read_text().splitlines()):
            yield {key: value for key, value in row.items() if value}
        saved(self.out / "sweep-best.json", lambda: measured([*RAYNMT, "train", folder / "best.yaml", "--out", best]))
        summary = RunFolder(Location.of(best)).read_summary()
        yield {"best.yaml": {"valid_bleu": summary.valid_bleu}}


def _train(overrides: Keys, folder: Path) -> dict[str, Any]:
    config, run = load_resolved("tiny", overrides), RunFolder(Location.of(folder))
    with run.claimed(config):
        corpus = CorpusPlan.make(config, run.corpus).complete(config.curriculum.measure, in_turn)[0]
        run.begin(config, corpus)
        monitor, began = Monitor(run), time.process_time()
        loop.train(Job(config, corpus, run), Mesh(Layout(1, 1, 0), 0, torch.device("cpu")), "", monitor, read_window)
    assert monitor.ended and monitor.ended.summary
    summary = monitor.ended.summary.to_json()
    scores = {key: summary[key] for key in ("valid_bleu", "valid_chrf", "valid_perplexity", "test_bleu", "test_chrf")}
    scores["train_seconds"] = time.process_time() - began
    return {key: round(value, 2) for key, value in scores.items() if isinstance(value, float)}


def _updates_to(bleu: float, steps: int, run: Callable[[int], dict[str, float]]) -> dict[str, object]:
    """How long a run must be to end at the BLEU that took `steps`, between the two lengths that enclose it.

    Each length is a run of its own. The learning rate decays to 0, so a long run's early scores would understate it.
    """
    runs: dict[int, dict[str, float]] = {}
    place = LENGTHS.index(steps) - 2
    while 0 <= place <= LENGTHS.index(steps) and LENGTHS[place] not in runs:
        runs[LENGTHS[place]] = found = run(LENGTHS[place])
        place += -1 if found["test_bleu"] >= bleu else 1
    lengths = sorted(list(runs)[-2:])
    scores = [runs[length]["test_bleu"] for length in lengths]
    if not scores[0] < bleu <= scores[1]:
        return {"runs": runs, "updates": None}
    updates = float(np.interp(bleu, scores, lengths))
    seconds = float(np.interp(bleu, scores, [runs[n]["prepare_seconds"] + runs[n]["train_seconds"] for n in lengths]))
    return {"runs": runs, "updates": round(updates), "fewer": round(steps / updates, 2), "seconds": round(seconds)}


def main() -> None:
    parts = ["schedule", "noisy", "updates", "long_updates", "original", "subtitles", "sweep"]
    parser = arguments(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--noise", type=int, nargs="+", default=[], help="percentages; default: each part's own")
    parser.add_argument("--runs", type=int, help="stop after so many new runs")
    options = parser.parse_args()
    torch.set_num_threads(1)
    keep_freed_memory()
    runs = float("inf") if options.runs is None else options.runs
    benchmark = Benchmark(options.data, options.out, options.seeds, options.noise, runs)
    with contextlib.suppress(Paused):
        for part in options.parts:
            for result in getattr(benchmark, part)():
                print(part, json.dumps(result), flush=True)
        print("Done.")


if __name__ == "__main__":
    main()
