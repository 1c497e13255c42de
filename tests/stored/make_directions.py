"""Stores two paused runs in many directions: `python -m tests.stored.make_directions`. It is never run again.

They have version 3 of the corpus and of the model. One is a language model with LoRA, whose base is stored beside it.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import raynmt
from raynmt.commands.config import load_resolved
from tests.stored.make import SOURCES, TARGETS
from tests.support import runs

ARCHIVE, SAVED_STEP = Path(__file__).with_name("directions.tar.xz"), 52
KEYS = {"data.train": "demo:valid", "data.test": None, "data.source_lang": "en", "data.target_lang": "fr"}
KEYS |= {"data.directions": "both", "balance.by": "competence", "train.valid_pairs": 4, "train.batch_tokens": 100}
KEYS |= {"train.max_steps": SAVED_STEP + 4, "train.log_every": 1, "train.precision": "float64", "decode.beam": 1}
KEYS |= {"data.valid": "demo:test", "train.checkpoint_every": None, "train.validate_every": SAVED_STEP}


def results(run):
    """What the run's model writes and scores from French, and its losses once it has been resumed."""
    model = raynmt.load(run / "model", precision="float64").for_languages("fr", "en")
    found = {"translations": model.translate(TARGETS, raw=True), "scores": model.score(TARGETS, SOURCES)}
    moved = {"train.init_from": run.parent / "base"} if run.name == "lora" else {}
    resumed, summary = runs.train_with(load_resolved(run / "config.yaml", moved, run), run)
    assert summary["resumed_from"] == [SAVED_STEP]
    return found | {"losses": [row.loss for row in resumed.metric_rows() if row.step > SAVED_STEP]}


def main():
    from tests.support.language_models import imported_language_model

    if ARCHIVE.exists():
        sys.exit(f"{ARCHIVE} exists.")
    with tempfile.TemporaryDirectory() as kept, tempfile.TemporaryDirectory() as scratch:
        base = shutil.copytree(imported_language_model("gemma3", Path(scratch)), Path(kept, "base"))
        runs.train(Path(kept, "own"), KEYS | {"model.width": 8, "model.inner": 16}, pause_at=SAVED_STEP)
        lora = KEYS | {"train.init_from": base, "lora.rank": 2, "train.validate_first": False, "train.max_epochs": None}
        runs.train_with(load_resolved("finetune", lora, Path(kept, "lora")), Path(kept, "lora"), SAVED_STEP, "finetune")
        copy = shutil.copytree(kept, Path(scratch, "copy"))
        Path(kept, "expected.json").write_text(json.dumps({name: results(copy / name) for name in ("own", "lora")}))
        shutil.make_archive(str(ARCHIVE).removesuffix(".tar.xz"), "xztar", kept)


if __name__ == "__main__":
    main()
