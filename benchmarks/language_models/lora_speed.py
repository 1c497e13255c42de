"""LoRA's speed and memory on SmolLM2-135M, against `trl_peer`, with the chat template and with a bare prompt.

Each measurement has a process of its own, and the contestants take turns. Both train with rank 16 on all linear layers,
in float32, on batches of the same number of Multi30k's pairs.

    OMP_NUM_THREADS=1 python -m benchmarks.language_models.lora_speed --data DATA --out OUT
"""

import argparse
import dataclasses
import functools
import json
import random
import subprocess
import sys
import time

import numpy as np
import torch

import raynmt
from benchmarks.common import arguments, saved
from raynmt.devices.allocator import keep_freed_memory, peak_mib
from raynmt.engine.batching import Batch
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.engine.optimizers import OptimizerSettings
from raynmt.engine.step import Engine, EngineSettings
from raynmt.model_io.inheritance import inherit_weights
from raynmt.model_io.model_folder import ModelFolder
from raynmt.models.lora_spec import LoraSpec
from raynmt.storage.text import read_aligned

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = {
    "chat": "Translate the following text from English into French. Reply with the translation alone.\n{source}",
    "bare": "English: {source}\nFrench:",
}
BATCH_PAIRS, SORTED_BATCHES, STEPS = 8, 50, 5


def measure(folder: ModelFolder, options: argparse.Namespace) -> dict[str, float]:
    """On the batches of `trl_peer.typical_batches`: the longest as a warm-up, and then some of all lengths."""
    files = [f"{options.data}/multi30k/train.{language}" for language in ("en", "fr")]
    pairs = random.Random(0).sample(list(zip(*read_aligned(files), strict=True)), 6000)[: BATCH_PAIRS * SORTED_BATCHES]
    sources, targets = zip(*pairs, strict=True)
    source, target = folder.vocabularies.source.encode(sources), folder.vocabularies.target.encode(targets)
    by_length = np.argsort(source.lengths + target.lengths, kind="stable").reshape(SORTED_BATCHES, BATCH_PAIRS)
    picks = [-1, *(int((step + 0.5) * SORTED_BATCHES / STEPS) for step in range(STEPS))]
    warm_up, *batches = (Batch(source, target, np.ones(len(pairs))).take(by_length[pick]) for pick in picks)

    keep_freed_memory()
    engine = Engine(
        dataclasses.replace(folder.spec, lora=LoraSpec(16, 32.0)),
        EngineSettings(OptimizerSettings("adam"), precision="float32", label_smoothing=0, base_dtype=torch.bfloat16),
        Mesh(Layout(), 0, torch.device("cpu")),
        load=functools.partial(inherit_weights, folder, folder.vocabularies),
    )
    engine.step(warm_up, 0, 1e-4)
    began = time.monotonic()
    for step, batch in enumerate(batches, 1):
        engine.step(batch, step, 1e-4)
    speed = sum(batch.tokens for batch in batches) / (time.monotonic() - began)
    return {"target_tokens_per_second": round(speed, 1), "peak_mib": peak_mib()}


def in_new_process(module: str, *flags: object) -> dict[str, float]:
    command = [sys.executable, "-m", f"benchmarks.language_models.{module}", *map(str, flags)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--stock", action="store_true", help="also measure TRL with its own loss")
    parser.add_argument("--only", choices=PROMPTS, help="measure raynmt with this prompt, in this process")
    options = parser.parse_args()
    if options.only:
        print(json.dumps(measure(ModelFolder.open(options.out / options.only), options)))
        return
    for name, prompt in PROMPTS.items():
        if not (options.out / name).exists():
            languages = {"source_lang": "en", "target_lang": "fr"}
            raynmt.import_model(MODEL, out=options.out / name, prompt=prompt, chat=name == "chat", **languages)
        peer = "trl_peer", "--data", options.data, "--out", options.out / "peer", *["--bare"] * (name == "bare")
        contestants = {
            "raynmt": ("lora_speed", "--data", options.data, "--out", options.out, "--only", name),
            "trl": peer,
            **({"stock-trl": (*peer, "--loss", "trl")} if options.stock else {}),
        }
        for turn in range(options.rounds):
            for who, command in contestants.items():
                file = options.out / f"{name}-{who}-{turn}.json"
                print(name, who, saved(file, functools.partial(in_new_process, *command)), flush=True)


if __name__ == "__main__":
    main()
