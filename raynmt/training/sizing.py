"""What each actor of a layout would hold, worked out without data, Ray or a GPU."""

from dataclasses import dataclass

import torch

from raynmt.config.schema import Config
from raynmt.corpus.prepared import PreparedCorpus
from raynmt.parallel.sharing import build_meta_part
from raynmt.storage import Location
from raynmt.training.optimizers import Optimizer
from raynmt.training.settings import engine_settings, model_spec


@dataclass(frozen=True)
class ActorSize:
    """`memory_mib` counts weights, gradients and optimizer state. Activations come on top."""

    role: str
    parameters: int
    memory_mib: int


@dataclass(frozen=True)
class LayoutSize:
    layout: str
    parameters: int
    actors: list[ActorSize]


def size_up(config: Config) -> LayoutSize:
    prepared = PreparedCorpus.open(Location.of(config.data.prepared)).vocabularies if config.data.prepared else None
    spec, layout = model_spec(config, prepared), config.parallel.layout(config.parallel.fewest_replicas)
    bytes_per_number = 8 if config.train.precision == "float64" else 4
    sizes, total = [], 0
    for rank in range(layout.ranks_per_replica):
        part = build_meta_part(spec, layout, rank)
        slots = Optimizer(part.owned_parameters(), engine_settings(config).optimizer, torch.float32).slots
        parameters = sum(parameter.numel() for parameter in part.parameters())
        optimizer_state = sum(tensor.numel() for slot in slots.values() for tensor in slot.values())
        gradients = sum(parameter.numel() for parameter in part.parameters() if parameter.requires_grad)
        sizes.append((parameters, round((parameters + gradients + optimizer_state) * bytes_per_number / 2**20)))
        total += sum(parameter.numel() for parameter in part.owned_parameters().values())
    actors = [ActorSize(layout.role(rank), *sizes[rank % layout.ranks_per_replica]) for rank in range(layout.actors)]
    return LayoutSize(str(layout), total, actors)
