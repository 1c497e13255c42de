"""300 steps on Europarl through the compiled step, on Inductor's CPU back end, against the plain step on one rank.

It trains in float64 and without dropout, so that the losses can be compared. A graph break would be an error.
"""

import dataclasses
import json

import numpy as np
from torch._dynamo.utils import counters

from benchmarks.common import arguments, europarl, saved
from raynmt.config.loading import load_config
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.curriculum.stream import Stream
from raynmt.engine.batching import Batch
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.engine.step import Engine, EngineSettings
from raynmt.models.spec import ModelSpec
from raynmt.training.settings import engine_settings
from tests.support import runs
from tests.support.ranks import on_ranks

STEPS = 300
KEYS = {"model.width": 32, "model.inner": 64, "model.heads": 2, "model.dropout": 0, "train.precision": "float64"}
KEYS |= {"train.batch_tokens": 2048, "train.batch_by_length": True, "curriculum.competence": "none"}
LAYOUTS = [Layout(), Layout(2, 1, 0), Layout(1, 2, 2)]


def train(mesh: Mesh, spec: ModelSpec, settings: EngineSettings, batches: list[Batch]) -> dict[str, object]:
    engine, graphs = Engine(spec, settings, mesh), counters["stats"]["unique_graphs"]
    losses = [engine.step(batch, step, 0.002).loss for step, batch in enumerate(batches)]
    found = {"losses": losses, "compilations": counters["stats"]["unique_graphs"] - graphs}
    assert engine.model.is_compiled == settings.compile
    if settings.compile and engine.model.layers:
        inputs = [each.inputs for batch in batches for each in engine.prepare(batch, 0).micro_batches]
        ranges = [side.own_ranges for each in inputs for side in (each.source, each.target)]
        padding = sum(int((each[:, 0] == each[:, 1]).sum()) for each in ranges) / sum(map(len, ranges))
        found |= {"padding": padding, "shapes": len({(len(x.source.tokens), len(x.target.tokens)) for x in inputs})}
    return found


def draw_batches(corpus: PreparedCorpus) -> list[Batch]:
    stream = Stream(corpus, load_config("tiny", KEYS), runs.read_window, None)
    batches = [stream.draw(lambda _: 1.0).batch for _ in range(STEPS)]
    stream.close()
    return batches


def main() -> None:
    options = arguments(__doc__).parse_args()
    keys = europarl(options.data) | {"data.valid": None, "data.test": None, "quality.scorer": "none"}
    corpus = runs.prepare(options.out / "europarl", keys | {"vocab.size": 1000, "curriculum.competence": "none"})
    config, batches = load_config("tiny", KEYS), draw_batches(corpus)
    spec = config.model.spec(len(corpus.vocabularies.source), len(corpus.vocabularies.target))
    plain = engine_settings(config)
    compiled = dataclasses.replace(plain, compile=True)

    (expected,) = saved(options.out / "plain.json", lambda: on_ranks(Layout(), train, spec, plain, batches))
    for layout in LAYOUTS:
        file = options.out / f"compiled {layout}.json"
        ranks = saved(file, lambda layout=layout: on_ranks(layout, train, spec, compiled, batches))
        figures = {
            "layout": str(layout),
            "compilations": [rank["compilations"] for rank in ranks],
            "padding": round(ranks[0]["padding"], 4),
            "shapes": ranks[0]["shapes"],
            "first_and_last_loss": [ranks[0]["losses"][0], ranks[0]["losses"][-1]],
            "largest_difference": float(np.abs(np.subtract(ranks[0]["losses"], expected["losses"])).max()),
        }
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
