"""The paper's LSTM on its eight Ray actors: equal to one actor in float64, and a few steps at its full size."""

import json
import random
import re
import shutil
import subprocess
import time
from pathlib import Path

import safetensors.torch

from benchmarks.common import RAYNMT, arguments, flags, multi30k, saved

QUICK = {"data.test": None, "decode.beam": 1, "train.log_every": 1, "train.max_epochs": None}


def command(keys: dict[str, object], run: Path) -> list[object]:
    return [*RAYNMT, "train", "sutskever2014", *flags(QUICK | keys), "--out", run]


def losses(run: Path) -> list[float]:
    file = run / "metrics.jsonl"
    return [json.loads(line)["loss"] for line in file.read_text().splitlines()] if file.exists() else []


def equality(data: Path, out: Path) -> dict[str, object]:
    keys = multi30k(data)
    keys |= {"data.train": keys["data.valid"], "data.valid": None, "data.test": None, "model.width": 24}
    keys |= {"vocab.size": 1001, "vocab.target_size": 803, "train.precision": "float64", "train.max_steps": 10}
    one, eight = out / "one", out / "eight"
    subprocess.run(command(keys | {"parallel.stages": 1, "parallel.softmax_shards": 0}, one), check=True)
    subprocess.run(command(keys, eight), check=True)
    first, second = (safetensors.torch.load_file(run / "model/model.safetensors") for run in (one, eight))
    return {
        "steps": len(losses(eight)),
        "largest_loss_difference": max(abs(a - b) for a, b in zip(losses(one), losses(eight), strict=True)),
        "largest_weight_difference": max(float((first[name] - second[name]).abs().max()) for name in first),
    }


def full_size(out: Path) -> dict[str, object]:
    """No corpus at hand has 160,000 words, so the text is made up. Reading peaks during training needs Linux."""
    rng, run = random.Random(0), out / "full"
    shutil.rmtree(run, ignore_errors=True)
    lines = [[" ".join(f"w{rng.randrange(n)}" for _ in range(12)) for n in (250_000, 120_000)] for _ in range(30_002)]
    for name, rows in {"valid.tsv": lines[:2], "train.tsv": lines[2:]}.items():
        (out / name).write_text("".join("\t".join(row) + "\n" for row in rows))
    keys = {"data.train": out / "train.tsv", "data.valid": out / "valid.tsv"}
    process = subprocess.Popen(command(keys | {"train.batch_sentences": 8, "train.max_steps": 4}, run))
    while len(losses(run)) < 3 and process.poll() is None:
        time.sleep(0.1)
    statuses = [Path(f"/proc/{a['pid']}/status").read_text() for a in json.loads((run / "actors.json").read_text())]
    if process.wait():
        raise subprocess.CalledProcessError(process.returncode, process.args)
    actors = json.loads((run / "summary.json").read_text())["actors"]
    for actor, status in zip(actors, statuses, strict=True):
        actor["training_peak_mib"] = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) // 1024
    return {"losses": losses(run), "parameters": sum(actor["parameters"] for actor in actors), "actors": actors}


def main() -> None:
    options = arguments(__doc__).parse_args()
    print(json.dumps(saved(options.out / "equality.json", lambda: equality(options.data, options.out))))
    print(json.dumps(saved(options.out / "full-size.json", lambda: full_size(options.out))))


if __name__ == "__main__":
    main()
