"""Each actor's peak memory as `--dry-run` estimates it, and as `raynmt train` then measures it, on CPUs."""

import functools
import json
import shutil
from pathlib import Path
from typing import Any

import raynmt
from benchmarks.common import RAYNMT, arguments, flags, measured, multi30k, saved, tico
from benchmarks.model_io import published_shapes
from raynmt.storage.text import read_aligned

SHORT = {"train.max_minutes": None, "train.max_epochs": None, "train.validate_every": None, "train.max_steps": 3}
SHORT |= {"curriculum.competence": "none", "decode.beam": 1, "train.validate_first": False}
WIDE = {"model.encoder_layers": 3, "model.decoder_layers": 3, "model.width": 256, "model.inner": 1024}
BASE = {"model.encoder_layers": 6, "model.decoder_layers": 6, "model.width": 512, "model.inner": 2048}
BASE |= {"model.heads": 8, "train.batch_tokens": 4096}
CASES: dict[str, dict[str, Any]] = {
    "tiny": {"train.max_steps": 100},
    "wide": WIDE | {"train.max_steps": 30, "train.optimizer": "adam"},
    "lstm": {"model.arch": "lstm", "model.width": 512, "train.max_steps": 5},
    "base": BASE,
    "base-float32": BASE | {"train.precision": "float32"},
    "base-checkpointing": BASE | {"train.activation_checkpointing": True},
    "base-replicas": BASE | {"parallel.replicas": 2},
    "base-pipeline": BASE | {"parallel.stages": 2, "parallel.softmax_shards": 1},
    # The estimate's constants were not fitted to the cases below.
    "big": BASE | {"model.width": 1024, "model.inner": 4096, "model.heads": 16, "train.batch_tokens": 1024},
    "nllb": {"parallel.stages": 2, "parallel.softmax_shards": 2, "train.batch_tokens": 128, "train.max_steps": 2},
}


def corpus_keys(name: str, data: Path, out: Path) -> dict[str, Any]:
    """An untrained model never ends a sentence, so the validation set is small."""
    text, sentences = (tico(data), 2) if name == "nllb" else (multi30k(data), 32)
    pairs = list(zip(*read_aligned(text["data.valid"]), strict=True))[:sentences]
    (valid := out / "valid.jsonl").write_text("".join(json.dumps({"en": en, "fr": fr}) + "\n" for en, fr in pairs))
    keys = text | {"data.valid": valid, "data.test": None, "quality.scorer": "none", "curriculum.competence": "none"}
    if name != "nllb":
        raynmt.prepare("tiny", keys | {"vocab.size": 8000}, out=out / "multi30k")
        return {"data.prepared": out / "multi30k"}
    if not (parent := out / "nllb-imported").exists():
        published_shapes.save_nllb(out / "nllb-original", text["data.train"])
        raynmt.import_model(out / "nllb-original", out=parent, source_lang="en", target_lang="fr")
    raynmt.prepare("finetune", keys | {"train.init_from": parent}, out=out / "tico")
    return {"data.prepared": out / "tico", "train.init_from": parent}


def train(recipe: str, keys: dict[str, Any], run: Path) -> list[int]:
    shutil.rmtree(run, ignore_errors=True)
    measured([*RAYNMT, "train", recipe, *flags(keys), "--out", run])
    return [actor["peak_mib"] for actor in json.loads((run / "summary.json").read_text())["actors"]]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.cases:
        recipe = "finetune" if name == "nllb" else "tiny"
        keys = corpus_keys(name, options.data, options.out) | SHORT | CASES[name] | {"parallel.device": "cpu"}
        peaks = saved(options.out / f"{name}.json", functools.partial(train, recipe, keys, options.out / "run"))
        for actor, peak in zip(raynmt.dry_run(recipe, keys)["actors"], peaks, strict=True):
            sizes = f"state {actor['memory_mib']:,}, estimated {actor['peak_mib']:,}, measured {peak:,} MiB"
            print(f"{name}, {actor['role']}: {sizes}: {actor['peak_mib'] / peak - 1:+.0%}", flush=True)


if __name__ == "__main__":
    main()
