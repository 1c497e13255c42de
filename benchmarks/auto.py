"""The recipe `auto` against `tiny`, on three sizes of corpus and at two budgets, on an idle machine."""

import functools
import json
import shutil
from pathlib import Path

from benchmarks.common import RAYNMT, arguments, europarl_with_held_out, flags, measured, multi30k, saved
from raynmt.auto.choosing import CHOSEN_KEYS
from raynmt.config.loading import flatten, load_config
from raynmt.text import read_aligned

MINUTES, FEW_PAIRS = (2, 6), 3000


def few_captions(data: Path, out: Path) -> dict[str, object]:
    """Every ninth pair of Multi30k, since its captions are in no random order."""
    keys, files = multi30k(data), [out / f"few.{lang}" for lang in ("en", "fr")]
    for file, lines in zip(files, read_aligned(keys["data.train"]), strict=True):
        file.write_text("".join(f"{line}\n" for line in lines[::9][:FEW_PAIRS]))
    return keys | {"data.train": files}


def train(recipe: str, keys: dict[str, object], run: Path) -> dict[str, object]:
    shutil.rmtree(run, ignore_errors=True)
    cost = measured([*RAYNMT, "train", recipe, *flags(keys), "--out", run])
    summary = json.loads((run / "summary.json").read_text())
    settings = flatten(load_config(run / "config.yaml").model_dump())
    scores = {key: summary[key] for key in ("steps", "best_step", "valid_bleu", "test_bleu")}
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
