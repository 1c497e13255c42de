"""What each actor of a layout would hold, worked out without data, Ray or a GPU."""

from typing import Any

import torch

from raynmt.config.schema import Config
from raynmt.corpus.prepared import PreparedCorpus
from raynmt.parallel.sharing import build_meta_part
from raynmt.storage import Location
from raynmt.training.optimizers import Optimizer
from raynmt.training.resolution import inherited_vocabularies
from raynmt.training.worker import engine_settings


def size_up(config: Config) -> dict[str, Any]:
    """`memory_mib` counts weights, gradients and optimizer state. Activations come on top."""
    known = inherited_vocabularies(config)
    if config.data.prepared:
        known = PreparedCorpus.open(Location.of(config.data.prepared)).vocabularies
    asked = config.vocab.size, config.vocab.target_size or config.vocab.size
    spec = config.model.spec(*((len(known.source), len(known.target)) if known else asked))
    layout = config.parallel.layout(config.parallel.fewest_replicas)
    number_bytes = 8 if config.train.precision == "float64" else 4
    seats, total = [], 0
    for seat in range(layout.ranks_per_replica):
        part = build_meta_part(spec, layout, seat)
        slots = Optimizer(part.owned_parameters(), engine_settings(config).optimizer, torch.float32).slots
        held = sum(parameter.numel() for parameter in part.parameters())
        numbers = 2 * held + sum(tensor.numel() for slot in slots.values() for tensor in slot.values())
        seats.append({"parameters": held, "memory_mib": round(numbers * number_bytes / 2**20)})
        total += sum(parameter.numel() for parameter in part.owned_parameters().values())
    actors = [{"role": layout.role(rank), **seats[rank % layout.ranks_per_replica]} for rank in range(layout.actors)]
    return {"layout": str(layout), "parameters": total, "actors": actors}
