"""Attention over packed sentences of any lengths, as an operator that `torch.compile` takes whole.

Each token names the range of rows that it attends to, so no tensor's shape depends on the number of sentences or on
their lengths, and there is neither padding nor a dense mask. On a GPU this runs `varlen_triton`. The same algorithm in
plain torch, below, serves CPUs and float64.

torch's `varlen_attn` would give each sentence a tile of 128 tokens, and its backward pass adds in no fixed order.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from raynmt.models.kernels.operators import operator
from raynmt.models.output_layer import soft_capped

_BLOCK = 128  # Queries at a time, in the plain implementation.


class Options(NamedTuple):
    """Consecutive `heads` share each of the `key_heads`. With `causal`, a query sees no later row."""

    heads: int
    key_heads: int
    scale: float
    causal: bool
    shared: int = 0
    """The first so many keys are a prefix, which every query with a range of its own behind it sees too."""
    soft_cap: float = 0.0
    """Unless this is 0, scores `s` become `cap * tanh(s / cap)`."""


def split_heads(projections: list[Tensor], heads: int, key_heads: int) -> tuple[Tensor, Tensor, Tensor]:
    """Views of the queries, the keys and the values, each [tokens, its heads, head width]."""
    if len(projections) == 1:
        by_head = projections[0].unflatten(1, (heads + 2 * key_heads, -1))
        query, key, value = by_head.split([heads, key_heads, key_heads], dim=1)
        return query, key, value
    key, value = projections[1].unflatten(1, (2, key_heads, -1)).unbind(1)
    return projections[0].unflatten(1, (heads, -1)), key, value


def _uses_triton(query: Tensor) -> bool:
    return query.is_cuda and query.dtype != torch.float64


def _for_each_head(inputs: tuple[Tensor, ...], dtype: torch.dtype) -> list[Tensor]:
    """The queries, keys and values in `dtype`, with a copy of the keys and values for each head of the queries."""
    return [x.to(dtype).repeat_interleave(inputs[0].shape[1] // x.shape[1], dim=1) for x in inputs]


def _score_blocks(
    query: Tensor, key: Tensor, ranges: Tensor, options: Options
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Blocks of queries, each with the keys that any of them sees and the scores [heads, queries, keys]."""
    for start in range(0, len(query), _BLOCK):
        rows = slice(start, start + _BLOCK)
        first, stop = ranges[rows].unbind(1)
        if options.causal:
            stop = stop.minimum(torch.arange(start + 1, start + 1 + len(stop), device=stop.device))
        keys = torch.arange(int(stop.max()), device=ranges.device)
        keys = keys[(keys < options.shared) | (keys >= first.min())]
        sees_prefix = (first >= options.shared) & (first < stop)
        in_range = (keys >= first[:, None]) & (keys < stop[:, None])
        scores = torch.einsum("qhd,khd->hqk", query[rows], key[keys]) * options.scale
        scores = soft_capped(scores, options.soft_cap or None)
        yield rows, keys, scores.masked_fill_(~(in_range | (sees_prefix[:, None] & (keys < options.shared))), -math.inf)


def _new_outputs(projections: list[Tensor], heads: int, key_heads: int) -> tuple[Tensor, Tensor]:
    query = split_heads(projections, heads, key_heads)[0]
    wide = torch.promote_types(query.dtype, torch.float32)
    return query.new_empty(query.shape[0], heads * query.shape[2]), query.new_empty(query.shape[:2], dtype=wide)


@operator("varlen_attention", lambda projections, ranges, *options: _new_outputs(projections, *options[:2]))
def _forward(
    projections: list[Tensor],
    query_ranges: Tensor,
    heads: int,
    key_heads: int,
    scale: float,
    causal: bool,
    shared: int,
    soft_cap: float,
) -> tuple[Tensor, Tensor]:
    """Returns the context [queries, width], and the log-sum-exp of each query's scores [queries, heads]."""
    options = Options(heads, key_heads, scale, causal, shared, soft_cap)
    context, log_sums = _new_outputs(projections, heads, key_heads)
    inputs, by_head = split_heads(projections, heads, key_heads), context.unflatten(1, (heads, -1))
    if _uses_triton(context):
        from raynmt.models.kernels import varlen_triton  # Only torch's builds for CUDA bring Triton.

        varlen_triton.forward(inputs, query_ranges, options, by_head, log_sums)
        return context, log_sums
    query, key, value = _for_each_head(inputs, log_sums.dtype)
    with torch.autocast(context.device.type, enabled=False):
        for rows, keys, scores in _score_blocks(query, key, query_ranges, options):
            log_sums[rows] = scores.logsumexp(2).T.nan_to_num(neginf=0)  # Tail padding sees no key.
            probabilities = (scores - log_sums[rows].T[:, :, None]).exp()
            by_head[rows] = torch.einsum("hqk,khd->qhd", probabilities, value[keys])
    return context, log_sums


def _plain_backward(
    inputs: tuple[Tensor, ...], ranges: Tensor, options: Options, outputs: tuple[Tensor, Tensor], incoming: Tensor
) -> list[Tensor]:
    """The gradients of `_for_each_head` of the `inputs` (Dao et al. 2022, appendix B.2)."""
    log_sums = outputs[1]
    query, key, value, context, incoming = _for_each_head((*inputs, outputs[0], incoming), log_sums.dtype)
    query_gradient, key_gradient, value_gradient = map(torch.zeros_like, (query, key, value))
    deltas = (context * incoming).sum(2)
    for rows, keys, scores in _score_blocks(query, key, ranges, options):
        probabilities = (scores - log_sums[rows].T[:, :, None]).exp()
        value_gradient[keys] += torch.einsum("hqk,qhd->khd", probabilities, incoming[rows])
        centred = torch.einsum("qhd,khd->hqk", incoming[rows], value[keys]) - deltas[rows].T[:, :, None]
        score_gradient = probabilities * centred * options.scale
        if options.soft_cap:
            score_gradient *= 1 - (scores / options.soft_cap).square().clamp(max=1)
        query_gradient[rows] = torch.einsum("hqk,khd->qhd", score_gradient, key[keys])
        key_gradient[keys] += torch.einsum("hqk,qhd->khd", score_gradient, query[rows])
    return [query_gradient, key_gradient, value_gradient]


@operator("varlen_attention_backward", lambda projections, *_: [x.new_empty(x.shape) for x in projections])
def _backward(
    projections: list[Tensor],
    query_ranges: Tensor,
    key_ranges: Tensor,
    outputs: list[Tensor],
    context_gradient: Tensor,
    heads: int,
    key_heads: int,
    scale: float,
    causal: bool,
    shared: int,
    soft_cap: float,
) -> list[Tensor]:
    """The gradients of `projections`, from the `outputs` of `_forward`."""
    options = Options(heads, key_heads, scale, causal, shared, soft_cap)
    context, incoming = (x.contiguous().unflatten(1, (heads, -1)) for x in (outputs[0], context_gradient))
    inputs, saved = split_heads(projections, heads, key_heads), (context, outputs[1])
    gradients = [x.new_empty(x.shape) for x in projections]
    by_input = split_heads(gradients, heads, key_heads)
    if _uses_triton(context):
        from raynmt.models.kernels import varlen_triton

        varlen_triton.backward(inputs, (query_ranges, key_ranges), options, saved, incoming, by_input)
        return gradients
    with torch.autocast(context.device.type, enabled=False):
        by_head = _plain_backward(inputs, query_ranges, options, saved, incoming)
    for gradient, terms in zip(by_input, by_head, strict=True):
        gradient.copy_(terms.unflatten(1, (gradient.shape[1], -1)).sum(2))
    return gradients


class _VarlenContext(FunctionCtx):
    saved_tensors: tuple[Tensor, ...]
    options: Options


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(
        context: _VarlenContext,
        first: Tensor,
        second: Tensor | None,
        query_ranges: Tensor,
        key_ranges: Tensor | None,
        options: Options,
    ) -> Tensor:
        projections = [first] if second is None else [first, second]
        outputs = _forward(projections, query_ranges, *options)
        context.save_for_backward(
            query_ranges, query_ranges if key_ranges is None else key_ranges, *outputs, *projections
        )
        context.options = options
        return outputs[0]

    @staticmethod
    def backward(context: _VarlenContext, gradient: Tensor) -> tuple[Tensor | None, ...]:
        query_ranges, key_ranges, mixed, log_sums, *projections = context.saved_tensors
        gradients = _backward(projections, query_ranges, key_ranges, [mixed, log_sums], gradient, *context.options)
        return gradients[0], gradients[1] if len(gradients) > 1 else None, None, None, None


def attend(projections: list[Tensor], query_ranges: Tensor, key_ranges: Tensor, options: Options) -> Tensor:
    """Returns the context [queries, width]. A query with an empty range gets zeros.

    `projections` has one tensor of queries, keys and values side by side, or else the queries and then the keys and
    values. `query_ranges` [queries, 2] has the first key that each query sees and the key after its last.
    `key_ranges` [keys, 2] says the same from the keys' side, where it must cover the shared prefix too.
    """
    first, second = projections[0], projections[1] if len(projections) > 1 else None
    # In self-attention both ranges are one tensor, which `torch.compile` would refuse as two arguments.
    return _Attend.apply(first, second, query_ranges, None if second is None else key_ranges, options)
