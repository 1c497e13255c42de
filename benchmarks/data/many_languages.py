"""English and 100 other languages in 200 directions: the time and memory of preparing, training and resuming.

The corpus is one table of made-up text, in which the languages' sizes follow Zipf's law. A control has as many pairs in
one language. Each case runs in a process of its own, on one core and without Ray.
"""

import contextlib
import functools
import json
import logging
import multiprocessing
import resource
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import arguments, saved
from raynmt.commands.prepare import CorpusPlan
from raynmt.data.corpus import read_window
from raynmt.data.curriculum.mixed_stream import open_stream
from raynmt.data.parts import in_turn
from raynmt.storage.location import Location
from tests.support import runs

WORDS, BATCHES, PAUSE, STEPS = 3000, 500, 10, 20
SMALL_MODEL = {"model.encoder_layers": 1, "model.decoder_layers": 1, "model.width": 32, "model.inner": 64}
SMALL_MODEL |= {"model.heads": 2, "train.batch_tokens": 1024, "train.valid_pairs": 400, "decode.beam": 1}


def write_table(file: Path, languages: int, pairs: int) -> list[str]:
    """Each language has a word for each English one, and translates a random part of the rows. Returns the codes."""
    rng, codes = np.random.default_rng(0), [f"x{number:03}" for number in range(languages)]
    sizes = 1 / np.arange(1, languages + 1)
    sizes = np.rint(pairs * sizes / sizes.sum()).astype(int)
    frequencies = 1 / np.arange(1, WORDS + 1)
    ids = np.split(rng.choice(WORDS, 20 * sizes[0], p=frequencies / frequencies.sum()), sizes[0])
    rows = [words[: rng.integers(3, 20)] for words in ids]
    syllables, columns = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"], []
    for size in (sizes[0], *sizes):
        lexicon = np.array(["".join(each) for each in rng.choice(syllables, (WORDS, 3))])
        columns.append({row: " ".join(lexicon[rows[row]]) for row in rng.permutation(len(rows))[:size].tolist()})
    with file.open("w") as table:
        table.write("\t".join(["en", *codes]) + "\n")
        table.writelines("\t".join(column.get(row, "") for column in columns) + "\n" for row in range(len(rows)))
    return codes


def in_new_process(function: Any, *values: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *values).result()


def measure(folder: Path, corpus_keys: dict[str, Any], trains: bool) -> dict[str, Any]:
    logging.basicConfig(filename=folder / "messages.log", format="%(message)s")
    logging.getLogger("raynmt").setLevel(logging.INFO)
    found: dict[str, Any] = {}

    @contextlib.contextmanager
    def timed(name: str):
        began = time.perf_counter()
        yield
        peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        found[name] = {"seconds": round(time.perf_counter() - began, 1), "peak_mib": peak_mib}

    keys = SMALL_MODEL | {"train.max_steps": STEPS, "train.max_minutes": None}
    config = runs.configure(keys | corpus_keys | {"train.max_steps": BATCHES}, "tiny")
    with timed("prepare"):
        plan = CorpusPlan.make(config, Location.of(folder / "corpus"))
        corpus, _ = plan.complete(config.curriculum.measure, in_turn)
    with timed("stream"), contextlib.closing(open_stream(corpus, config, read_window, None)) as stream:
        for step in range(BATCHES):  # The competence rises over the first half.
            stream.draw(lambda ahead, step=step: 2 * (step + ahead) / BATCHES)
    if trains:
        keys["data.prepared"] = folder / "corpus"
        with timed("train"):
            runs.train(folder / "run", keys, pause_at=PAUSE, recipe="tiny")
        with timed("resume"):
            _, summary = runs.train(folder / "run", keys, recipe="tiny")
        found["resumed_from"] = summary["resumed_from"]
    lines = len((folder / "messages.log").read_text().splitlines())
    return {"directions": len(corpus.manifest.directions), "pairs": corpus.manifest.pairs_read, "lines": lines} | found


def run_case(folder: Path, languages: int, pairs: int, django: Path | None, trains: bool) -> dict[str, Any]:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    if django:
        keys = {"data.train": f"{django}/**/django.po", "data.directions": "both", "data.source_lang": "en"}
    else:
        codes = write_table(folder / "train.tsv", languages, pairs)
        directions = [name for code in codes for name in (f"en>{code}", f"{code}>en")]
        keys = {"data.train": folder / "train.tsv", "data.directions": directions}
    return in_new_process(measure, folder, keys, trains)


def main() -> None:
    parser = arguments(__doc__, data=False)
    parser.add_argument("--pairs", type=int, nargs="*", default=[50_000, 200_000], help="the corpora's sizes")
    parser.add_argument("--languages", type=int, nargs="+", default=[100, 1], help="how many there are beside English")
    parser.add_argument("--django", type=Path, help="also measure the catalogues in this folder of Django's package")
    parser.add_argument("--no-training", action="store_true", help="only prepare and stream")
    options = parser.parse_args()
    cases = {f"{n}-languages-{pairs}": (n, pairs, None) for pairs in options.pairs for n in options.languages}
    for name, case in (cases | ({"django": (0, 0, options.django)} if options.django else {})).items():
        run = functools.partial(run_case, options.out / name, *case, not options.no_training)
        print(name, json.dumps(saved(options.out / f"{name}.json", run)), flush=True)


if __name__ == "__main__":
    main()
