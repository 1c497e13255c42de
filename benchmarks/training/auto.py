"""The recipe `auto` against `tiny`, on three sizes of corpus and at two budgets, on an idle machine."""

import functools
import json
import shutil
from pathlib import Path

import numpy as np

from benchmarks.common import RAYNMT, arguments, europarl_with_held_out, flags, measured, multi30k, saved
from raynmt.config.loading import flatten
from raynmt.storage.location import Location
from raynmt.storage.text import read_aligned
from raynmt.training.planning.auto import CHOSEN_KEYS
from raynmt.training.run_folder import RunFolder

MINUTES, FEW_PAIRS = (0.5, 2), 3000


def few_captions(data: Path, out: Path) -> dict[str, object]:
    """Every ninth pair of Multi30k, since its captions are in no random order."""
    keys, files = multi30k(data), [out / f"few.{lang}" for lang in ("en", "fr")]
    for file, lines in zip(files, read_aligned(keys["data.train"]), strict=True):
        file.write_text("".join(f"{line}\n" for line in lines[::9][:FEW_PAIRS]))
    return keys | {"data.train": files}


def overhead_fraction(run: RunFolder) -> float:
    """The fraction of a run's time in validations and checkpoints. A row's tokens/s counts only training steps."""
    rows = [row for row in run.metric_rows() if row.tokens]
    tokens = np.diff([row.tokens for row in rows], prepend=0)
    return round(1 - sum(tokens / [row.tokens_per_second for row in rows]) / run.read_summary().seconds, 3)


def train(recipe: str, keys: dict[str, object], run: Path) -> dict[str, object]:
    shutil.rmtree(run, ignore_errors=True)
    cost = measured([*RAYNMT, "train", recipe, *flags(keys), "--out", run])
    folder = RunFolder(Location.of(run))
    summary, settings = folder.read_summary().to_json(), flatten(folder.config().model_dump())
    scores = {key: summary.get(key) for key in ("steps", "seconds", "best_step", "valid_bleu", "test_bleu")}
    cost["beside_steps"] = overhead_fraction(folder)
    return scores | cost | {key: settings[key] for key in CHOSEN_KEYS}


def main() -> None:
    options = arguments(__doc__).parse_args()
    data, out = options.data, options.out
    out.mkdir(parents=True, exist_ok=True)
    corpora = {"3000": few_captions(data, out), "29000": multi30k(data), "200000": europarl_with_held_out(data, out)}
    for minutes in MINUTES:
        for pairs, keys in corpora.items():
            for recipe in ("auto", "tiny"):
                name = f"{pairs}-{minutes}-{recipe}"
                run = functools.partial(train, recipe, keys | {"train.max_minutes": minutes}, out / "runs" / name)
                print(name, json.dumps(saved(out / f"{name}.json", run)), flush=True)


if __name__ == "__main__":
    main()
