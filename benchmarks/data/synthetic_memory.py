"""The memory that `translate_with` takes on Ray, for 15,000 and for 150,000 French sentences of Tatoeba."""

import contextlib
import itertools
import json
import multiprocessing
import resource
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from benchmarks.common import arguments, saved
from raynmt.cluster import runtime
from raynmt.commands.prepare import plan_translations, ray_pool, translate
from raynmt.config.loading import load_config
from raynmt.config.schema import DataConfig
from raynmt.data.formats import ReadOptions, read_pairs
from raynmt.data.synthetic.generation import ShardDone
from raynmt.data.synthetic.store import Translations
from raynmt.storage.location import Location
from raynmt.storage.ownership import OwnedFolder


def resident_mib() -> dict[str, int]:
    sizes, actor = [], 0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            sizes.append(process.memory_info().rss >> 20)
            actor = max(actor, sizes[-1] * ("_Actor" in " ".join(process.cmdline())))
    return {"all_processes_mib": sum(sizes), "actor_mib": actor}


def measure(text: Path, model: str, folder: Path) -> dict[str, int]:
    """The peaks of resident memory. The command's is exact, and the others are sampled after each shard."""
    shutil.rmtree(folder, ignore_errors=True)
    corpus = {"target": text, "translate_with": model, "beam": 1, "actors": 1}
    config = load_config("tiny", {"data.train": corpus, "data.source_lang": "en", "data.target_lang": "fr"})
    keeper, samples = OwnedFolder(Location.of(folder), "corpus"), []

    def sampling_pool(translations: Translations, shards: Sequence[int]) -> Iterator[ShardDone]:
        for done in ray_pool(config.parallel)(translations, shards):
            samples.append(resident_mib())
            yield done

    with runtime.private_ray():
        translate(plan_translations(config, keeper)[0], keeper, sampling_pool)
    peaks = {name: max(sample[name] for sample in samples) for name in samples[0]}
    return peaks | {"command_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("model", help="from French to English")
    parser.add_argument("--lines", type=int, nargs="+", default=[15_000, 150_000])
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for lines in options.lines:
        pairs = read_pairs(f"{options.data}/tatoeba/fra-eng.zip", ReadOptions.from_config(DataConfig(), "data.train"))
        text = options.out / f"tatoeba-{lines}.fr"
        with text.open("w") as file:  # Its sentences are sorted by length, so the smaller text takes every tenth.
            every = itertools.islice(pairs, 0, 150_000, 150_000 // lines)
            file.writelines(f"{french}\n" for _, french in every)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            task = (measure, text, options.model, options.out / f"memory-{lines}")
            found = saved(options.out / f"memory-{lines}.json", lambda task=task: fresh.submit(*task).result())
        print(lines, json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
