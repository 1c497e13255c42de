"""A noisy corpus: the demo's pairs, of which most are corrupted, and a column of quality scores that says which."""

import random

from raynmt.data import demo
from tests.support.runs import write_pairs

_CLEAN = list(dict.fromkeys(demo.generate("demo:train")))[:1500]
_RANDOM = random.Random(0)
# All short pairs are bad, so the easiest shards have no good one. Only bad pairs have the word "Zzz".
IS_BAD = [len(source.split()) < 7 or _RANDOM.random() < 0.35 for source, _ in _CLEAN]
PAIRS = [(source, f"Zzz {target}" if bad else target) for (source, target), bad in zip(_CLEAN, IS_BAD, strict=True)]
SCORES = [round(_RANDOM.gauss(-20 if bad else 20, 1), 4) for bad in IS_BAD]
BAD_SOURCES = {source for (source, _), bad in zip(PAIRS, IS_BAD, strict=True) if bad}


def corpus_keys(folder):
    """Write the pairs and their scores into `folder`, and return the overrides that name them."""
    (folder / "scores").write_text("".join(f"{score}\n" for score in SCORES))
    keys = {"data.train": write_pairs(folder, PAIRS), "data.valid": None, "data.test": None, "vocab.type": "word"}
    return keys | {"quality.scorer": "column", "quality.column": folder / "scores"}
