"""Position encodings: sinusoids on embeddings, a rotation of queries and keys, or a bias on attention scores."""

import functools
import math

import torch
from torch import Tensor

from raynmt.models.spec import RotaryScaling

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


def table_rows(length: int) -> int:
    """Tables double in length, so few are ever computed and kept."""
    return max(_SHORTEST_TABLE, 2 ** (length - 1).bit_length())


def sinusoid_table(kind: str, length: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """`sinusoids` for at least `length` positions."""
    return _cached_sinusoids(kind, table_rows(length), width, dtype, device)


def _scaled(frequencies: Tensor, base: float, scaling: RotaryScaling) -> Tensor:
    """RoPE's `frequencies` [head width / 2], each lowered as far as `scaling` says."""
    pairs, slow, fast = len(frequencies), scaling.slow_turns, scaling.fast_turns
    if scaling.kind == "linear":
        lowered = torch.ones_like(frequencies)
    elif scaling.kind == "llama3":
        lowered = (fast - frequencies * scaling.original_length / math.tau) / (fast - slow)
    else:  # YaRN's blend is linear in the dimension, and not in the turns.
        first, last = (pairs * math.log(scaling.original_length / (math.tau * turns), base) for turns in (fast, slow))
        if scaling.truncate:
            first, last = math.floor(first), math.ceil(last)
        first, last = max(first, 0), min(last, 2 * pairs - 1)
        lowered = (torch.arange(pairs).to(frequencies) - first) / (last - first or 0.001)
    return frequencies.lerp(frequencies / scaling.factor, lowered.clamp(0, 1))


@functools.cache
def _rotations(
    base: float, scaling: RotaryScaling | None, length: int, head_width: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    frequencies = base ** (torch.arange(0, head_width, 2, dtype=torch.float64, device=device) / -head_width)
    if scaling:
        frequencies = _scaled(frequencies, base, scaling)
    angles = torch.arange(length, device=device)[:, None] * frequencies
    return (torch.stack([angles.cos(), angles.sin()], dim=1) * (scaling.attention_factor if scaling else 1)).to(dtype)


def rotation_table(
    base: float,
    length: int,
    head_width: int,
    dtype: torch.dtype,
    device: torch.device,
    scaling: RotaryScaling | None = None,
) -> Tensor:
    """[at least length, 2, head width / 2]: the cosines and the sines of RoPE's angles (Su et al. 2021)."""
    return _rotations(base, scaling, table_rows(length), head_width, dtype, device)


def rotate(x: Tensor, rotations: Tensor) -> Tensor:
    """Turn `x` [tokens, heads, head width] by `rotations` [tokens or 1, 2, head width / 2], from `rotation_table`.

    As in transformers, a head's first half is paired with its second.
    """
    cosines, sines = rotations[:, None].unbind(2)
    first, second = x.chunk(2, dim=2)
    return torch.cat([first * cosines - second * sines, second * cosines + first * sines], dim=2).to(x.dtype)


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
