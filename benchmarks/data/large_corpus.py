"""`prepare` on 1M and 10M distinct pairs, and what the corpus's size does to the trainer's memory and to resuming."""

import functools
import gzip
import itertools
import json
import shutil
import statistics
import subprocess
import time
from pathlib import Path

import psutil

from benchmarks.common import NORM_CURRICULUM, RAYNMT, arguments, europarl, flags, measured, multi30k, saved
from raynmt.config.schema import DataConfig
from raynmt.data.formats import ReadOptions, read_pairs
from tests.support.commands import await_step

LANGUAGES = {"source_lang": "en", "target_lang": "fr"}


def write_corpus(data: Path, files: list[Path], size: int) -> None:
    """Europarl, Tatoeba and Multi30k, over and over, with a serial number on both sides of each pair."""
    corpora = [tuple(keys["data.train"]) for keys in (europarl(data), multi30k(data))] + [f"{data}/tatoeba/fra-eng.zip"]
    options = ReadOptions.from_config(DataConfig(**LANGUAGES), "data.train")
    pairs = [pair for corpus in corpora for pair in read_pairs(corpus, options)]
    for file, sentences in zip(files, zip(*pairs, strict=True), strict=True):
        lines = (f"{sentence} {number}\n" for number, sentence in zip(range(size), itertools.cycle(sentences)))
        with gzip.open(file, "wb", compresslevel=1) as stream:
            while block := "".join(itertools.islice(lines, 100_000)):
                stream.write(block.encode())


def prepare(data: Path, folder: Path, size: int, scorer: str | None = None) -> dict[str, object]:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    write_corpus(data, files := [folder / "train.en.gz", folder / "train.fr.gz"], size)
    keys = NORM_CURRICULUM | {"data.train": files} | {f"data.{key}": value for key, value in LANGUAGES.items()}
    keys |= {"quality.scorer": scorer} if scorer else {}
    cost = measured([*RAYNMT, "prepare", "tiny", *flags(keys), "--out", folder / "corpus"])
    kept = json.loads((folder / "corpus/manifest.json").read_text())["pairs_kept"]
    return cost | {"kept": round(kept / size, 4), "pairs_per_second": round(size / cost["wall_seconds"])}


def train(folder: Path) -> dict[str, object]:
    """At full competence, where windows are longest: 20 steps, SIGTERM, and the same command to its first step."""
    shutil.rmtree(run := folder / "run", ignore_errors=True)
    keys = NORM_CURRICULUM | {"data.prepared": folder / "corpus", "curriculum.c0": 1, "train.log_every": 1}
    steps, found = 20, {}
    for name in ("start", "resume"):
        began = time.monotonic()
        process = psutil.Popen([*RAYNMT, "train", "tiny", *flags(keys), "--out", run], stderr=subprocess.PIPE)
        await_step(process, run, steps)
        found[name] = {"seconds": round(time.monotonic() - began, 1), "mib": process.memory_info().rss // 2**20}
        process.terminate()
        process.communicate()
        steps = len((run / "metrics.jsonl").read_text().splitlines()) + 1
    return {"trainer_mib": found["start"]["mib"], "seconds_to_resume": found["resume"]["seconds"]}


def median_of_three(folder: Path) -> dict[str, object]:
    runs = [train(folder) for _ in range(3)]
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--pairs", type=int, nargs="+", default=[10**6, 10**7], help="the corpora's sizes")
    parser.add_argument("--unscored", action="store_true", help="also prepare with quality.scorer=none")
    parser.add_argument("--no-training", action="store_true", help="only prepare")
    options = parser.parse_args()
    for size in options.pairs:
        folder = options.out / str(size)
        found = saved(options.out / f"prepare-{size}.json", lambda f=folder, n=size: prepare(options.data, f, n))
        if options.unscored:
            control = functools.partial(prepare, options.data, options.out / f"{size}-unscored", size, "none")
            found["unscored"] = saved(options.out / f"prepare-{size}-unscored.json", control)
        if not options.no_training:
            found |= saved(options.out / f"train-{size}.json", lambda f=folder: median_of_three(f))
        print(size, json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
