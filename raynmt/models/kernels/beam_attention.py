"""Attention in a step of a search. torch's kernels are made for many queries, and would read the hidden entries too."""

import torch
from torch import Tensor

from raynmt.models.kernels import compiler


def _library(width: int, key_heads: int, head_width: int) -> compiler.Library | None:
    """`width` is that of all queries together."""
    sizes = {"heads": width // head_width, "key_heads": key_heads, "head_width": head_width}
    return compiler.load("beam_attention", torch.float32, **sizes)


def _rotating_library(projected: Tensor, key_heads: int, head_width: int) -> compiler.Library | None:
    return _library(projected.shape[1] - 2 * key_heads * head_width, key_heads, head_width)


def supports(query: Tensor, keys_values: Tensor, mask: Tensor | None) -> bool:
    is_plain = mask is None or mask.dtype == torch.bool
    return is_plain and compiler.suits_search(query) and _library(query.shape[1], *keys_values.shape[3:]) is not None


def attend(query: Tensor, keys_values: Tensor, mask: Tensor | None) -> Tensor:
    """`query` is [groups x beams, width], like the result, and `keys_values` [groups, entries, 2, heads, head width].

    Consecutive heads of the queries may share one of those. `mask` broadcasts to [groups, 1, beams, entries], and is
    true at the entries that a beam sees.
    """
    groups, entries, _, heads, head_width = keys_values.shape
    library, threads = _library(query.shape[1], heads, head_width), torch.get_num_threads()
    assert library and query.stride(1) == 1 and keys_values[0].is_contiguous() and keys_values.dtype == query.dtype
    beams, mixed = len(query) // groups, query.new_empty(query.shape)
    visible = None if mask is None else mask.contiguous().expand(groups, 1, beams, entries)
    flag_strides = (0, 0) if visible is None else (visible.stride(0), visible.stride(2))
    scratch = query.new_empty(threads * library.call("scratch_size", entries))
    inputs = query, query.stride(0), keys_values, keys_values.stride(0), visible
    library.call("attend", *inputs, *flag_strides, mixed, groups, beams, entries, scratch, threads)
    return mixed


def can_rotate(projected: Tensor, key_heads: int, head_width: int) -> bool:
    return compiler.suits_search(projected) and _rotating_library(projected, key_heads, head_width) is not None


def rotate_(projected: Tensor, rotations: Tensor, key_heads: int) -> Tensor:
    """`positions.rotate` in place, on the queries and the keys of `projected` [tokens, queries + keys + values]."""
    library = _rotating_library(projected, key_heads, 2 * rotations.shape[2])
    rotations = rotations.contiguous().expand(len(projected), -1, -1)
    assert library and projected.is_contiguous() and rotations.dtype == projected.dtype
    library.call("rotate", projected, rotations, rotations.stride(0), len(projected), torch.get_num_threads())
    return projected
