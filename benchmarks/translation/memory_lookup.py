"""Indexing and looking up in a translation memory of a million units. No model runs.

A third of the units are the public corpora's. The others join halves of two of those, so that they have real words at
real frequencies.
"""

import os
import random
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from benchmarks.common import arguments
from raynmt.data.formats import ReadOptions, read_pairs
from raynmt.data.formats.options import Flag
from raynmt.storage.text import read_aligned
from raynmt.translation.memory.examples import EXAMPLES
from raynmt.translation.memory.index import Index, plain, words_of
from raynmt.translation.memory.memory import as_memory
from raynmt.translation.memory.parts import best_match


def write_memory(data: Path, files: list[Path], units: int) -> None:
    corpora = [
        tuple(f"{data}/{name}.{side}{ending}" for side in ("en", "fr"))
        for name, ending in [("medical/memory", ".gz"), ("europarl/europarl", ".gz"), ("multi30k/train", "")]
    ]
    pairs = {}
    for corpus in [*corpora, f"{data}/tatoeba/fra-eng.zip"]:
        pairs |= dict(filter(all, read_pairs(corpus, ReadOptions(Flag("--data"), "en", "fr"))))
    real, generator = list(pairs.items()), random.Random(0)
    print(f"{len(real):,} real units")
    while len(pairs) < units:
        sides = zip(*generator.sample(real, 2), strict=True)
        source, target = (
            first[: first.find(" ", len(first) // 2)] + second[second.find(" ", len(second) // 2) :]
            for first, second in sides
        )
        pairs.setdefault(source, target)
    files[0].parent.mkdir(parents=True, exist_ok=True)
    for file, side in zip(files, (pairs.keys(), pairs.values()), strict=True):
        file.write_text("".join(f"{line}\n" for line in side), encoding="utf-8")


def timed(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def all_lookups(index: Index, line: str) -> None:
    """What translating a line that is not in the memory looks up."""
    list(index.with_template_of(line))
    best_match(index, line, "en")
    index.covering(line, EXAMPLES)


def recall(index: Index, sources: list[str], queries: list[str]) -> str:
    """How often the index finds as close a unit as comparing with every unit does, where that is 50% or more."""
    units, found = [words_of(plain(source)) for source in sources], []
    for query in queries:
        _, best, _ = process.extractOne(words_of(plain(query)), units, scorer=Levenshtein.normalized_similarity)
        if best >= 0.5:
            match = index.nearest(query)
            found.append(match is not None and match.similarity >= min(99, int(100 * best)))
    return f"{sum(found)} of {len(found)}"


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--units", type=int, default=1_000_000)
    options = parser.parse_args()
    os.environ["XDG_CACHE_HOME"] = str(options.out)
    files = [options.out / f"memory-{options.units}.{side}" for side in ("en", "fr")]
    if not files[1].exists():
        write_memory(options.data, files, options.units)
    read = partial(as_memory, files, "en", "fr")
    print(f"First read: {timed(read):.1f} s. Second: {timed(read):.2f} s", flush=True)
    memory = read()
    print(f"{len(memory):,} units, {sum(each.nbytes for each in memory.current_index().arrays.values()) / 1e6:.0f} MB")

    medical, _ = read_aligned([options.data / f"medical/test.{side}" for side in ("en", "fr")])
    news, _ = read_aligned([options.data / f"wmt/newstest2014.en-fr.{side}" for side in ("en", "fr")])
    for name, lines in {"medical": medical[:500], "news": news[:500]}.items():
        for kind, lookup in {"best match": partial(best_match, language="en"), "all lookups": all_lookups}.items():
            index = Index(memory.current_index().arrays)  # One that remembers no lookups.
            times = 1000 * np.array([timed(partial(lookup, index, line)) for line in lines])
            print(f"{name}, {kind}: mean {times.mean():.1f} ms, 99% {np.quantile(times, 0.99):.1f} ms")
    # The million have the medical memory among them, and it holds nearly all of these lines' close matches.
    sources, _ = read_aligned([options.data / f"medical/memory.{side}.gz" for side in ("en", "fr")])
    print("As close as the medical memory's closest:", recall(memory.current_index(), sources, medical), flush=True)

    for file, line in zip(files, (f"Correction {time.time()}", "Une correction"), strict=True):
        with file.open("a", encoding="utf-8") as stream:
            stream.write(f"{line}\n")
    print(f"After a correction: {timed(memory.current_index):.1f} s")


if __name__ == "__main__":
    main()
