"""Beam search with a random `base` on a GPU, for an even and an odd vocabulary. It needs no Ray and no corpus."""

import argparse
import dataclasses
import math
import time
from collections.abc import Callable

import numpy as np
import torch

from raynmt.engine.batching import group_by_length
from raynmt.models.base import Model
from raynmt.models.initialization import build_for_decoding
from raynmt.models.precision import Precision
from raynmt.models.ragged import Ragged
from raynmt.models.spec import ModelSpec
from raynmt.translation.search.beam import beam_search
from raynmt.translation.search.ensemble import Ensemble
from raynmt.translation.search.generator import batch_limits

BASE = ModelSpec("transformer", 32_000, 32_000, 6, 6, 512, 2048, 8, "all")
VOCABULARIES, BEAM, LENGTHS = (32_000, 32_001), 5, (12, 45)


def random_model(vocabulary: int, device: torch.device, precision: Precision) -> Model:
    """Held as `raynmt.load` holds a model."""
    spec = dataclasses.replace(BASE, source_vocab=vocabulary, target_vocab=vocabulary)
    model = build_for_decoding(spec, device, precision.weights, precision.compute)
    for name, parameter in model.named_parameters():
        if "norm." in name:
            parameter.data.fill_(name.endswith("weight"))
        else:
            parameter.data.normal_(std=spec.width**-0.5)
    model.pad_output()
    return model


def search_of(model: Model, sentences: int, precision: Precision) -> Callable[[], None]:
    """A random model never ends a sentence, so each translation is cut at the length of its source."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(*LENGTHS, sentences)
    sources = Ragged(rng.integers(4, model.spec.source_vocab, lengths.sum()), lengths)
    groups = group_by_length(lengths + 1, *batch_limits(model.device, model.spec, BEAM))

    def search() -> None:
        for rows in groups:
            with torch.no_grad(), precision.autocast(model.device):
                beam_search(Ensemble([model]), [sources.take(rows)], BEAM, 1.0, [], lengths[rows].tolist())

    return search


def seconds_of(search: Callable[[], None]) -> float:
    began = time.perf_counter()
    search()  # Its last step has waited for the device.
    return time.perf_counter() - began


def report(vocabulary: int, sentences: int, device: torch.device, profile: bool) -> None:
    precision, on_gpu = Precision.for_decoding("auto", device), device.type == "cuda"
    before = torch.cuda.memory_allocated(device) if on_gpu else 0
    model = random_model(vocabulary, device, precision)
    held = torch.cuda.memory_allocated(device) - before if on_gpu else math.nan
    search = search_of(model, sentences, precision)
    first, again = seconds_of(search), seconds_of(search)
    print(
        f"Vocabulary {vocabulary}: {sentences / first:.1f} sentences/s at first and {sentences / again:.1f} again, "
        f"{held / sum(parameter.numel() for parameter in model.parameters()):.3f} bytes for each parameter"
    )
    if profile:
        one_batch = search_of(model, min(sentences, 256), precision)
        with torch.profiler.profile() as profiler:
            one_batch()
        order = "self_device_time_total" if on_gpu else "self_cpu_time_total"
        print(profiler.key_averages().table(sort_by=order, row_limit=24, max_name_column_width=40))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda:0")
    parser.add_argument("--sentences", type=int, default=3000)
    parser.add_argument("--profile", action="store_true", help="also show where one batch's time goes")
    options = parser.parse_args()
    if options.device.type == "cuda" and (options.device.index or 0) >= torch.cuda.device_count():
        parser.error(f"torch sees {torch.cuda.device_count()} GPUs. Try: --device cpu --sentences 8")
    for vocabulary in VOCABULARIES:
        report(vocabulary, options.sentences, options.device, options.profile and vocabulary == VOCABULARIES[-1])


if __name__ == "__main__":
    main()
