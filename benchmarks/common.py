"""What the benchmarks share: where the corpora are, saved results, and running a command under measurement."""

import argparse
import contextlib
import json
import random
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from raynmt.storage.text import read_aligned

RAYNMT = [sys.executable, "-m", "raynmt"]
# The defaults of these keys, which `tiny` changes. See "Method" in docs/measurements.md.
PLAIN_TINY = {"train.batch_by_length": True, "train.muon_momentum": 0.95, "train.muon_iterations": 5}
NORM_CURRICULUM = {"curriculum.competence": "norm", "curriculum.difficulty": "norm", "curriculum.lambda_w": 0.5}
NORM_CURRICULUM |= {"curriculum.window": 32}


def _absolute(path: str) -> Path:
    return Path(path).absolute()


def arguments(description: str | None, data: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    if data:
        parser.add_argument("--data", type=_absolute, required=True, help="see docs/corpora.md")
    parser.add_argument("--out", type=_absolute, required=True, help="runs and results")
    return parser


def multi30k(data: Path, target: str = "fr") -> dict[str, Any]:
    sets = {"train": "train", "valid": "val", "test": "test2016"}
    keys = {f"data.{key}": [f"{data}/multi30k/{name}.{lang}" for lang in ("en", target)] for key, name in sets.items()}
    return keys | {"data.source_lang": "en", "data.target_lang": target}


def tico(data: Path) -> dict[str, Any]:
    keys = {
        f"data.{name}": [f"{data}/tico/{name}.{lang}" for lang in ("en", "fr")] for name in ("train", "valid", "test")
    }
    return keys | {"data.source_lang": "en", "data.target_lang": "fr"}


def europarl(data: Path) -> dict[str, Any]:
    files = [f"{data}/europarl/europarl.{lang}.gz" for lang in ("en", "fr")]
    return {"data.train": files, "data.source_lang": "en", "data.target_lang": "fr"}


def europarl_with_held_out(data: Path, folder: Path) -> dict[str, Any]:
    """Writes a validation and a test set into `folder`. `prepare` drops the training pairs that have their sources."""
    keys = europarl(data)
    pairs = {source: target for source, target in zip(*read_aligned(keys["data.train"]), strict=True) if source}
    chosen = random.Random(0).sample(sorted(pairs), 3000)
    folder.mkdir(parents=True, exist_ok=True)
    for name, sources in {"valid": chosen[:1000], "test": chosen[1000:]}.items():
        keys[f"data.{name}"] = file = folder / f"{name}.jsonl"
        file.write_text("".join(json.dumps({"en": source, "fr": pairs[source]}) + "\n" for source in sources))
    return keys


def flags(overrides: dict[str, Any]) -> list[str]:
    return [f"{key}={json.dumps(value, default=str)}" for key, value in overrides.items()]


def saved(file: Path, compute: Callable[[], Any]) -> Any:
    """Compute a result once, so that an interrupted benchmark goes on where it was."""
    if not file.exists():
        result = json.dumps(compute(), indent=2, ensure_ascii=False)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(result + "\n")
    return json.loads(file.read_text())


def measured(command: list[Any]) -> dict[str, float]:
    """Run a command. Its memory is the peak sum of all its processes' proportional set sizes, sampled every 5 s."""
    began, peak = time.monotonic(), 0
    process = psutil.Popen([str(part) for part in command])
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(each.memory_full_info().pss for each in [process, *process.children(recursive=True)]))
        with contextlib.suppress(psutil.TimeoutExpired):
            process.wait(5)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return {"wall_seconds": round(time.monotonic() - began, 1), "peak_gib": round(peak / 2**30, 2)}
