"""Distillation and back-translation on Multi30k En-Fr, with `translate_with`. Each run has one thread and no Ray."""

import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import torch

import raynmt
from benchmarks.common import PLAIN_TINY, arguments, multi30k, saved
from raynmt.devices.allocator import keep_freed_memory
from raynmt.storage.text import read_aligned
from tests.support import runs

REAL_PAIRS = 5000
UPDATES = 1200
COMMON: dict[str, Any] = {"train.max_minutes": None, "train.batch_tokens": 1536, "curriculum.competence": "none"}
COMMON |= {"train.validate_every": 400, "train.checkpoint_every": 100, "decode.valid_beam": 1, "data.test": None}
COMMON |= {"quality.scorer": "none"} | PLAIN_TINY
PAUSED = 3  # The exit code when --minutes is up.


def split_corpus(data: Path, out: Path) -> None:
    """The first 5,000 pairs, and the French of the others."""
    english, french = read_aligned(multi30k(data)["data.train"])
    texts = {"real.en": english[:REAL_PAIRS], "real.fr": french[:REAL_PAIRS], "mono.fr": french[REAL_PAIRS:]}
    out.mkdir(parents=True, exist_ok=True)
    for name, lines in texts.items():
        if not (out / name).exists():
            (out / name).write_text("".join(f"{line}\n" for line in lines))


def configs(data: Path, out: Path, teacher: str | None) -> dict[str, dict[str, Any]]:
    forward = multi30k(data) | COMMON
    real = forward | {"data.train": [out / "real.en", out / "real.fr"], "train.max_steps": UPDATES}
    backward = real | {key: real[key][::-1] for key in ("data.train", "data.valid")}
    backward |= {"data.source_lang": "fr", "data.target_lang": "en", "train.max_steps": 900, "model.dropout": 0.2}
    back_translated = {"target": out / "mono.fr", "translate_with": out / "backward", "weight": 0.5}
    distilled = {"source": forward["data.train"][0], "translate_with": teacher, "beam": 5}
    student = {"data.train": distilled, "model.decoder_layers": 1, "decode.beam": 1, "train.validate_every": None}
    return {
        "backward": backward,
        "real": real,
        "real-dropout": real | {"model.dropout": 0.3},
        "beam-tagged": real | {"data.extra": [back_translated | {"tag": "bt"}]},
        "sampled": real | {"data.extra": [back_translated | {"top_k": 10}]},
        "student": forward | student | {"train.max_steps": 4000, "train.batch_tokens": 2048},
    }


def scores(model: object, keys: dict[str, Any], data: Path, beam: int | None = None) -> dict[str, float]:
    test = multi30k(data)["data.test"]
    sets = {"valid": keys["data.valid"], "test": test if keys["data.source_lang"] == "en" else test[::-1]}
    return {name: round(raynmt.evaluate(model, *files, beam=beam)["bleu"], 2) for name, files in sets.items()}


def train(run: Path, keys: dict[str, Any], data: Path, deadline: float) -> dict[str, float]:
    _, summary = runs.train(run, keys, pause_at=lambda _: time.monotonic() > deadline, recipe="tiny")
    if summary is None:
        sys.exit(PAUSED)
    return scores(run, keys, data) | {"best_step": summary["best_step"]}


def speeds(models: dict[str, object], data: Path) -> dict[str, int]:
    """Sentences a second on test2016, without loading the model. Medians of three rounds, in which all take turns."""
    sources, _ = read_aligned(multi30k(data)["data.test"])
    translators = {name: raynmt.load(model) for name, model in models.items()}
    rates: dict[str, list[float]] = {}
    for _ in range(3):
        for name, translator in translators.items():
            for beam in (5, 1):
                began = time.perf_counter()
                translator.translate(sources, beam)
                rates.setdefault(f"{name}, beam {beam}", []).append(len(sources) / (time.perf_counter() - began))
    return {name: round(statistics.median(values)) for name, values in rates.items()}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--teacher", help="a `tiny` model of Multi30k En-Fr, for the student")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="save and stop after this long")
    parser.add_argument("steps", nargs="*", help="default: all")
    options = parser.parse_args()
    data, out, deadline = options.data, options.out, time.monotonic() + 60 * options.minutes
    keep_freed_memory()
    torch.set_num_threads(1)
    split_corpus(data, out)
    plans = configs(data, out, options.teacher)
    steps = {name: lambda name=name: train(out / name, plans[name], data, deadline) for name in plans}
    pair = {"teacher": options.teacher, "student": out / "student"}
    steps["beams"] = lambda: {
        f"{name}, beam {beam}": scores(model, multi30k(data), data, beam)
        for name, model in pair.items()
        for beam in (5, 1)
    }
    steps["speed"] = lambda: speeds(pair, data)
    for name in options.steps or steps:
        print(name, json.dumps(saved(out / f"{name}.json", steps[name])), flush=True)


if __name__ == "__main__":
    main()
