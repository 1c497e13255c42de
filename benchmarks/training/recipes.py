"""Checks of the shipped recipes: the papers' take a few steps, and in the others the norm ends the curriculum."""

import json
import shutil
import subprocess
from pathlib import Path

from benchmarks.common import NORM_CURRICULUM, RAYNMT, arguments, europarl, flags, multi30k, saved
from raynmt.config.loading import flatten, load_config
from raynmt.storage.location import Location
from raynmt.training.run_folder import RunFolder
from tests.support import runs

NEWSTESTS = {
    "liu2020-en-de": ("newstest2013.en-de", "en", "de"),
    "liu2020-zh-en": ("newstest2017.zh-en", "zh", "en"),
}
SGD_LAMBDA_M = {"tiny": 0.05, "tiny-lstm": 0.001}  # The recipes' own values are for Muon and Adam.
# The embedding, the learning rate and the warm-up are the recipe's. The rest is cut down to what a CPU can train.
SMALLER_BASE = {"model.encoder_layers": 1, "model.decoder_layers": 1, "train.batch_tokens": 256, "parallel.replicas": 1}


def few_steps(data: Path, out: Path, recipe: str) -> list[float]:
    """The whole model, on a small corpus of the recipe's languages."""
    stem, *languages = NEWSTESTS[recipe]
    files, valid = ([folder / f"{stem}.{lang}" for lang in languages] for folder in (data / "wmt", out))
    out.mkdir(parents=True, exist_ok=True)
    for whole, head in zip(files, valid, strict=True):
        head.write_text("".join(whole.read_text().splitlines(keepends=True)[:4]))
    keys = {"data.train": files, "data.valid": valid, "data.test": None, "decode.beam": 1, "vocab.size": 4000}
    keys |= {"vocab.target_size": 4000, "train.batch_tokens": 256, "train.max_steps": 4, "train.log_every": 1}
    subprocess.run([*RAYNMT, "train", recipe, *flags(keys), "--out", out / recipe], check=True)
    return [row.loss for row in RunFolder(Location.of(out / recipe)).metric_rows()]


def end_of_curriculum(recipe: str, keys: dict[str, object], run: Path) -> dict[str, object]:
    """Train without a deadline until the competence is 1, or until the step at which the deadline would have been."""
    shutil.rmtree(run, ignore_errors=True)
    config = load_config(recipe, keys)
    last = round(config.curriculum.deadline * config.train.max_steps)
    keys = flatten(config.model_dump(mode="json")) | {"curriculum.deadline": None, "parallel.stages": 1}
    keys |= NORM_CURRICULUM
    keys |= {"parallel.softmax_shards": 0, "train.log_every": 1, "train.validate_every": None}
    folder, _ = runs.train(run, keys, pause_at=lambda now: now.competence == 1 or now.step == last)
    row = folder.metric_rows()[-1]
    return {"step": row.step, "competence": row.competence, "deadline_step": last}


def main() -> None:
    options = arguments(__doc__).parse_args()
    data, out = options.data, options.out
    short = {"train.max_minutes": None, "train.max_steps": 500}
    captions = short | {
        "data.prepared": str(runs.prepare(out / "multi30k", multi30k(data) | {"vocab.size": 4000}).folder)
    }
    debates = europarl(data) | {"data.valid": None, "data.test": None, "vocab.size": 32_000}
    plans = {"demo": ("demo", {})}
    for recipe, lambda_m in SGD_LAMBDA_M.items():
        for kind in ("muon", "adam", "sgd"):
            own = {"train.learning_rate": 0.7, "curriculum.lambda_m": lambda_m} if kind == "sgd" else {}
            plans[f"{recipe}-{kind}"] = recipe, captions | {"train.optimizer": kind} | own
    plans["base"] = "base", SMALLER_BASE | debates
    for name, (recipe, keys) in plans.items():
        found = saved(out / f"{name}.json", lambda r=recipe, k=keys, n=name: end_of_curriculum(r, k, out / n))
        print(name, json.dumps(found), flush=True)
    for recipe in NEWSTESTS:
        print(recipe, saved(out / f"{recipe}.json", lambda recipe=recipe: few_steps(data, out, recipe)), flush=True)


if __name__ == "__main__":
    main()
