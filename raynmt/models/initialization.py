"""Building a model or a part of one, with weights that do not depend on how it is cut."""

import hashlib
import math

import torch

from raynmt.models.base import Model
from raynmt.models.lstm import Lstm
from raynmt.models.spec import ModelSpec
from raynmt.models.transformer import Transformer

_BLOCK_ROWS = 1024


def derive_seed(*parts: object) -> int:
    """A seed that depends on all of `parts`, and is the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=7).digest())


def build(spec: ModelSpec, layers: range | None = None, output_rows: range | None = None) -> Model:
    """The whole model, or the given part of it, with its weights not yet set."""
    layers = range(spec.layers) if layers is None else layers
    output_rows = range(spec.target_vocab) if output_rows is None else output_rows
    return (Lstm if spec.arch == "lstm" else Transformer)(spec, layers, output_rows)


@torch.no_grad()
def initialize(model: Model, seed: int) -> None:
    """Draw from U(-init_range, init_range), or from Glorot's range if there is none.

    Each block of rows has a seed of its own, so a softmax shard draws only its rows.
    """
    for name, parameter in model.owned_parameters().items():
        if "norm." in name:
            continue
        rows = model.spec.target_vocab if name == "output" else len(parameter)
        bound = model.spec.init_range or (math.sqrt(6 / (rows + parameter.shape[1])) if parameter.dim() == 2 else 0)
        first = model.row_offset(name)
        for start in range(first - first % _BLOCK_ROWS, first + len(parameter), _BLOCK_ROWS):
            generator = torch.Generator().manual_seed(derive_seed(seed, name, start))
            block = torch.empty(min(_BLOCK_ROWS, rows - start), *parameter.shape[1:])
            block.uniform_(-bound, bound, generator=generator)
            low, high = max(start, first), min(start + len(block), first + len(parameter))
            parameter[low - first : high - first] = block[low - start : high - start]
