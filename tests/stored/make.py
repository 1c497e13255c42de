"""Stores what today's code writes, for later code to open: `python -m tests.stored.make tests/stored/version-N`.

Run it once when a format gets a new version. An archive that exists is never made again.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import raynmt
from tests.support import runs
from tests.support.runs import metrics

SAVED_STEP = 40
KEYS = {"data.train": "demo:valid", "data.valid": "demo:test", "data.test": None, "curriculum.difficulty": "norm"}
KEYS |= {"train.max_steps": SAVED_STEP + 4, "train.validate_every": SAVED_STEP, "train.checkpoint_every": None}
KEYS |= {"train.average_decay": 0.5, "train.learning_rate": 0.02}
KEYS |= {"model.encoder_layers": 1, "model.decoder_layers": 1, "model.width": 8, "model.inner": 16}
LAYOUTS = {
    "transformer": {"parallel.softmax_shards": 2},
    "lstm": {"model.arch": "lstm", "model.reverse_source": True, "vocab.type": "word"},
}
# A run that is saved half-way through data selection, from version 2 on.
DATA_SELECTION = {
    "data.train": "demo:train",
    "data.rules": [{"drop": "^(My|This) "}],
    "curriculum.difficulty": "rarity",
}
DATA_SELECTION |= {"quality.keep": 0.3, "quality.narrow_until": 1, "curriculum.window": 2, "vocab.type": "word"}
# A run with T5Gemma's layers that is saved while it is still guided and sampled, from version 3 on.
GUIDED = {"model.positions": "rotary", "model.rotary_base": 100, "model.norm": "sandwich", "model.norm_kind": "rms"}
GUIDED |= {"model.gated_feed_forward": True, "train.guided_alignment": 1, "train.max_steps": 64}
GUIDED |= {"train.sampled_softmax": 50}
PUBLISHED = ("marian", "m2m100", "nllb", "t5")  # Imported models, from version 2 on.
SOURCES = ["The black cat sees a goat.", "My wolf hears this hen on the hill."]
TARGETS = ["Le chat noir voit une chèvre.", "Mon loup entend cette poule sur la colline."]


def main(archive):
    from tests.model_io import families

    if Path(f"{archive}.tar.xz").exists():
        sys.exit(f"{archive}.tar.xz exists.")
    with tempfile.TemporaryDirectory() as kept, tempfile.TemporaryDirectory() as scratch:
        for name, keys in (LAYOUTS | {"narrowing": DATA_SELECTION, "guided": GUIDED}).items():
            runs.train(folder := Path(kept, name), KEYS | keys, pause_at=SAVED_STEP)
            continued, _ = runs.train(shutil.copytree(folder, Path(scratch, name)), KEYS | keys)
            model = raynmt.load(folder / "model", precision="float64")
            expected = {
                "translations": model.translate(SOURCES),
                "scores": list(model.score(SOURCES, TARGETS)),
                "losses": [record["loss"] for record in metrics(continued)],
            }
            Path(kept, f"{name}.json").write_text(json.dumps(expected))
        for name in PUBLISHED:
            families.save(name, original := Path(scratch, name))
            raynmt.import_model(original, out=Path(kept, name, "model"), source_lang="en", target_lang="fr")
            model = raynmt.load(Path(kept, name, "model"), precision="float64")
            expected = {"translations": model.translate(SOURCES), "scores": model.score(SOURCES, TARGETS)}
            Path(kept, f"{name}.json").write_text(json.dumps(expected))
        shutil.make_archive(archive, "xztar", kept)


if __name__ == "__main__":
    main(sys.argv[1])
