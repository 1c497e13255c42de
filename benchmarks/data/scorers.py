"""What each of the scorers that `quality.scorer` can name finds, and at what cost, in the real `prepare`."""

import gzip
import json
import random
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.common import arguments, europarl, saved
from benchmarks.data.detection import area_under_curve, percent
from benchmarks.data.noise import CLEAN, DEVELOPMENT_KINDS, HELD_OUT_KINDS, add_noise
from raynmt.commands.config import load_resolved
from raynmt.commands.prepare import CorpusPlan
from raynmt.data.parts import in_turn
from raynmt.data.quality.scorers import domain
from raynmt.storage.location import Location
from raynmt.storage.text import read_aligned

Pairs = Sequence[tuple[str, str]]


def write(file: Path, pairs: Pairs) -> str:
    file.write_text("".join(json.dumps({"source": source, "target": target}) + "\n" for source, target in pairs))
    return str(file)


def judge(pairs: Pairs, keys: dict[str, Any]) -> tuple[np.ndarray, np.ndarray, float]:
    """Each pair's score, whether it passes, and the CPU seconds that preparing them all took."""
    with tempfile.TemporaryDirectory() as folder:
        keys = {"data.train": write(Path(folder, "pairs.jsonl"), pairs), "data.deduplicate": False} | keys
        config, began = load_resolved("tiny", keys), time.process_time()
        corpus = CorpusPlan.make(config, Location.of(folder) / "corpus").corpus.finish(in_turn)
        seconds, verdicts = round(time.process_time() - began, 1), corpus.verdicts(0, config)
    scores, names = verdicts["score"].to_numpy(), verdicts["verdict"].to_numpy()
    return scores, (names == "kept") | ((names == "held_out") & (scores >= 0)), seconds


def paracrawl(data: Path, out: Path, language: str, scorer: str) -> dict:
    """The file is sorted by Bicleaner's score, so it is shuffled first. That score is the `column`."""
    with gzip.open(data / f"paracrawl/en-{language}.tsv.gz", "rt", newline="\n") as lines:
        rows = [line.rstrip("\n").split("\t") for line in lines][1:]
    random.Random(0).shuffle(rows)
    keys = {"quality.scorer": scorer, "data.source_lang": "en", "data.target_lang": language}
    if scorer == "column":
        keys["quality.column"] = column = out / "bicleaner.txt"
        column.write_text("".join(f"{row[2]}\n" for row in rows))
    scores, used, seconds = judge([(row[0], row[1]) for row in rows], keys)
    labels = np.array([row[3] for row in rows])
    return {
        "auc_valid_against_misaligned": round(area_under_curve(scores[labels == "V"], scores[labels == "A"]), 3),
        "auc_valid_against_all_others": round(area_under_curve(scores[labels == "V"], scores[labels != "V"]), 3),
        "valid_kept": percent(used[labels == "V"]),
        "misaligned_kept": percent(used[labels == "A"]),
        "seconds": seconds,
    }


def captions(data: Path, name: str, *languages: str) -> list[list[str]]:
    return read_aligned([data / f"multi30k/{name}.{language}" for language in languages])


def noisy(data: Path, out: Path, scorer: str, models: list[str]) -> dict:
    """2,014 captions that no model was trained on, of which 40% have one of the kinds of noise in `noise`."""
    valid, test = (captions(data, name, "en", "fr", "de") for name in ("val", "test2016"))
    sides = [first + second for first, second in zip(valid, test, strict=True)]
    sources, targets, names = add_noise(*sides, 0.4, (*DEVELOPMENT_KINDS, *HELD_OUT_KINDS), seed=0)
    keys = {"quality.scorer": scorer, "data.source_lang": "en", "data.target_lang": "fr"}
    keys |= {"quality.models": models} if models else {}
    scores, used, seconds = judge(list(zip(sources, targets, strict=True)), keys)
    labels = np.array(names)
    return {
        "auc": round(area_under_curve(scores[labels == CLEAN], scores[labels != CLEAN]), 3),
        "noisy_kept": percent(used[labels != CLEAN]),
        "kept": {name: percent(used[labels == name]) for name in sorted(set(names))},
        "seconds": seconds,
    }


def domain_mix(data: Path, out: Path, wanted: int) -> dict:
    """10,000 pairs: `wanted` captions, 500 misaligned captions, and Europarl. 500 other captions are trusted."""
    english, french = captions(data, "train", "en", "fr")
    debates = [pair for pair in zip(*read_aligned(europarl(data)["data.train"]), strict=True) if all(pair)]
    labelled = [(pair, "wanted") for pair in zip(english[:wanted], french[:wanted], strict=True)]
    labelled += [(pair, "misaligned") for pair in zip(english[-500:], french[-1000:-500], strict=True)]
    labelled += [(pair, "europarl") for pair in random.Random(0).sample(debates, 10_000 - len(labelled))]
    random.Random(0).shuffle(labelled)
    pairs, labels = [pair for pair, _ in labelled], np.array([label for _, label in labelled])
    trusted = list(zip(*captions(data, "val", "en", "fr"), strict=True))[:500]
    keys = {"quality.scorer": "trusted", "quality.trusted": write(out / "trusted.jsonl", trusted)}
    scores, used, seconds = judge(pairs, keys | {"data.source_lang": "en", "data.target_lang": "fr"})

    tables = [pa.table(list(zip(*each, strict=True)), ["source", "target"]) for each in (pairs, trusted)]
    domain.write_samples(samples := Location.of(out / "samples.parquet"), tables[1], tables[0].slice(0, 1000))
    rankings = {"trusted": scores, "relevance_alone": domain.relevance(tables[0], samples)}
    kinds = sorted(set(labels.tolist()))
    return {
        "kept": {kind: percent(used[labels == kind]) for kind in kinds},
        "among_as_many_best_as_are_wanted": {
            name: {kind: percent(labels[np.argsort(-ranking)[:wanted]] == kind) for kind in kinds}
            for name, ranking in rankings.items()
        },
        "seconds": seconds,
    }


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--models", nargs=2, help="an En-Fr and a Fr-En model of Multi30k, for cross_entropy")
    options = parser.parse_args()
    data, out = options.data, options.out
    out.mkdir(parents=True, exist_ok=True)
    cases = {f"mix-{wanted}": (domain_mix, wanted) for wanted in (500, 3000)}
    if options.models:
        cases["noisy-cross_entropy"] = (noisy, "cross_entropy", options.models)
    cases |= {f"paracrawl-{scorer}": (paracrawl, "fr", scorer) for scorer in ("column", "lexical", "embedding")}
    cases |= {f"noisy-{scorer}": (noisy, scorer, []) for scorer in ("lexical", "embedding")}
    for name, (measure, *settings) in cases.items():
        print(name, json.dumps(saved(out / f"{name}.json", lambda: measure(data, out, *settings))), flush=True)  # noqa: B023


if __name__ == "__main__":
    main()
