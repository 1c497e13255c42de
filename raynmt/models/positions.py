"""Position encodings: sinusoids that are added to embeddings, or a relative position bias on attention scores."""

import functools
import math

import torch
from torch import Tensor

_SHORTEST_TABLE = 256


def sinusoids(kind: str, length: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """[length, width]: all the sines, then all the cosines (Vaswani et al. 2017, section 3.5).

    fairseq's lowest frequency is exactly 1/10,000 and its first position is 2. Marian follows the paper, from 0.
    """
    half = width // 2
    first, divisor = (2, half - 1) if kind == "fairseq" else (0, half)
    frequencies = torch.exp(torch.arange(half, dtype=torch.float64, device=device) * -math.log(10_000) / divisor)
    angles = torch.arange(first, first + length, device=device)[:, None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], dim=1).to(dtype)


_cached_sinusoids = functools.cache(sinusoids)


def sinusoid_table(kind: str, length: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """`sinusoids` for at least `length` positions. Tables double in length, so few are ever computed and kept."""
    rows = _SHORTEST_TABLE
    while rows < length:
        rows *= 2
    return _cached_sinusoids(kind, rows, width, dtype, device)


def relative_bias(table: Tensor, queries: range, keys: int, max_distance: int, causal: bool) -> Tensor:
    """[1, heads, queries, keys] from `table` [buckets, heads], as in T5 (Raffel et al. 2020, section 2.1).

    Half of the buckets hold one distance each, and the others grow logarithmically up to `max_distance`. With `causal`,
    later keys get minus infinity. Without it, they have the upper half of the table to themselves.
    """
    query_positions = torch.arange(queries.start, queries.stop, device=table.device)
    offsets = torch.arange(keys, device=table.device) - query_positions[:, None]
    is_later, distances = offsets > 0, offsets.abs()

    buckets = len(table) if causal else len(table) // 2
    exact = buckets // 2
    # In float32, as published models were trained: a distance at the edge of a bucket must fall on the same side.
    growth = torch.log(distances.clamp(min=exact).float() / exact) / math.log(max_distance / exact)
    far_bucket = (exact + (growth * (buckets - exact)).long()).clamp(max=buckets - 1)
    bucket = torch.where(distances < exact, distances, far_bucket)

    if causal:
        return table.T[None, :, bucket].masked_fill(is_later, -math.inf)
    return table.T[None, :, bucket + buckets * is_later]
