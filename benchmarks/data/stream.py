"""What the stream costs: training on windows that Ray Data reads, against the same batches held in memory.

The two take turns, a window at a time, so that the machine's drift falls on both. Below full competence,
windows are shortest and so cost the most.
"""

import json
import time
from concurrent.futures import wait

import torch

import raynmt
from benchmarks.common import arguments, europarl, saved
from raynmt.cluster import runtime
from raynmt.cluster.data import read_window
from raynmt.config.loading import load_config
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.curriculum.stream import Stream
from raynmt.devices.allocator import keep_freed_memory
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.engine.step import Engine
from raynmt.storage.location import Location
from raynmt.training.settings import engine_settings

CASES = [(0.5, 32, 10), (0.5, 64, 5), (1.0, 32, 1)]  # The competence, `curriculum.window`, and the windows timed.


def compare(corpus: PreparedCorpus, competence: float, length: int, windows: int) -> dict[str, object]:
    config = load_config("tiny", {"curriculum.c0": competence, "curriculum.window": length})
    spec = config.model.spec(len(corpus.vocabularies.source), len(corpus.vocabularies.target))
    engine = Engine(spec, engine_settings(config), Mesh(Layout(), 0, torch.device("cpu")))
    stream, seconds, steps = Stream(corpus, config, read_window, None), {"stream": 0.0, "memory": 0.0}, 0
    for window in range(1 + windows):
        began, batches = time.perf_counter(), []
        while not batches or stream.position.offset < len(stream._request(stream.position.window).result().batches):
            batches.append(stream.draw(lambda _: competence).batch)
            engine.step(batches[-1], steps, 0.001)
        wait(stream._loading.values())
        between = time.perf_counter()
        for batch in batches:
            engine.step(batch, steps, 0.001)
        if window:  # The first window warms up the kernels and Ray's worker.
            seconds["stream"] += between - began
            seconds["memory"] += time.perf_counter() - between
            steps += len(batches)
    stream.close()
    return {"steps": steps, **seconds, "cost": round(seconds["stream"] / seconds["memory"] - 1, 4)}


def main() -> None:
    options = arguments(__doc__).parse_args()
    raynmt.prepare("tiny", europarl(options.data), out=options.out / "europarl")
    corpus = PreparedCorpus.open(Location.of(options.out / "europarl"))
    keep_freed_memory()
    with runtime.redirect_library_output(Location.of(options.out / "ray.log")), runtime.private_ray():
        found = saved(options.out / "stream.json", lambda: {str(case): compare(corpus, *case) for case in CASES})
    print(json.dumps(found))


if __name__ == "__main__":
    main()
