"""Short runs that choose `finetune`'s defaults for a language model, by the loss on Multi30k's validation set.

Each case is some overrides, as in `train.learning_rate=0.001,lora.rank=0`. All see the same target tokens in one order.
"""

import functools
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import arguments, multi30k, saved
from raynmt.commands.config import load_resolved
from raynmt.config.loading import parse_overrides
from raynmt.config.schema import Config
from raynmt.devices.allocator import keep_freed_memory
from raynmt.engine.batching import Batch
from raynmt.engine.decoding import whole_model
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.engine.step import Engine
from raynmt.model_io.inheritance import inherit_weights
from raynmt.model_io.model_folder import ModelFolder
from raynmt.storage.text import read_aligned
from raynmt.training.planning.finetune import devices_here
from raynmt.training.schedules import learning_rate_at
from raynmt.training.settings import engine_settings, model_spec
from raynmt.translation.translator import Translator

VALID_PAIRS = 64


def probe(config: Config, data: Path, tokens: int) -> dict[str, float]:
    text, parent = multi30k(data), ModelFolder.open(str(config.train.init_from))
    vocabularies, mesh = parent.vocabularies, Mesh(Layout(), 0, torch.device("cpu"))
    sources, targets = read_aligned(text["data.train"])
    rows = np.random.default_rng(0).permutation(len(sources))[: tokens // 4]
    source = vocabularies.source.encode([sources[row] for row in rows])
    target = vocabularies.target.encode([targets[row] for row in rows])
    pairs, ends = Batch(source, target, np.ones(len(rows))), np.cumsum(target.lengths + 1)

    load = functools.partial(inherit_weights, parent, vocabularies)
    engine = Engine(model_spec(config, vocabularies), engine_settings(config), mesh, load=load)
    steps, began = tokens // config.train.batch_tokens, time.process_time()
    for step in range(steps):
        batch = pairs.take(np.flatnonzero(ends // config.train.batch_tokens == step))
        engine.step(batch, step, learning_rate_at(config.train, step, step / steps, 0))
    seconds = time.process_time() - began

    sources, references = (side[:VALID_PAIRS] for side in read_aligned(text["data.valid"]))
    with whole_model(engine.model, mesh, engine.precision) as model:
        assert model is not None
        translator = Translator([model], [vocabularies], parent.defaults, engine.precision)
        loss = -sum(translator.score(sources, references)) / sum(translator.target_tokens(references))
    return {"loss": round(loss, 4), "tokens_per_second": round(tokens / seconds, 1)}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--model", required=True, help="an imported language model, from English to French")
    parser.add_argument("--tokens", type=int, default=6144)
    parser.add_argument("cases", nargs="+")
    options = parser.parse_args()
    keep_freed_memory()
    for case in options.cases:
        keys = {"train.init_from": options.model, "train.max_minutes": 10} | parse_overrides(case.split(","))
        config = load_resolved("finetune", keys, find_devices=devices_here)
        compute = functools.partial(probe, config, options.data, options.tokens)
        print(case, saved(options.out / f"{options.tokens}-{case}.json", compute), flush=True)


if __name__ == "__main__":
    main()
