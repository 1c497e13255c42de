"""Attention over packed sentences of any lengths, as an operator that `torch.compile` takes whole.

Each token names the range of rows that it attends to, so no tensor's shape depends on the number of sentences or on
their lengths, and there is neither padding nor a dense mask. On a GPU this runs `varlen_triton`. The same algorithm in
plain torch, below, serves CPUs and float64.

torch's `varlen_attn` would give each sentence a tile of 128 tokens, and its backward pass adds in no fixed order.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from raynmt.models.kernels.operators import operator

_BLOCK = 128  # Queries at a time, in the plain implementation.


def split_heads(projections: list[Tensor], heads: int) -> tuple[Tensor, Tensor, Tensor]:
    """Views of the queries, the keys and the values, each [tokens, heads, head width]."""
    if len(projections) == 1:
        query, key, value = projections[0].unflatten(1, (3, heads, -1)).unbind(1)
        return query, key, value
    key, value = projections[1].unflatten(1, (2, heads, -1)).unbind(1)
    return projections[0].unflatten(1, (heads, -1)), key, value


def _uses_triton(query: Tensor) -> bool:
    return query.is_cuda and query.dtype != torch.float64


def _score_blocks(
    query: Tensor, key: Tensor, ranges: Tensor, causal: bool, scale: float
) -> Iterator[tuple[slice, slice, Tensor]]:
    """Blocks of queries, each with the keys that any of them sees and the scores [heads, queries, keys]."""
    for start in range(0, len(query), _BLOCK):
        rows = slice(start, start + _BLOCK)
        first, stop = ranges[rows].unbind(1)
        keys = slice(int(first.min()), int(stop.max()))
        if causal:
            stop = stop.minimum(torch.arange(start + 1, start + 1 + len(stop), device=stop.device))
        columns = torch.arange(keys.start, keys.stop, device=ranges.device)
        scores = torch.einsum("qhd,khd->hqk", query[rows], key[keys]) * scale
        yield rows, keys, scores.masked_fill_((columns < first[:, None]) | (columns >= stop[:, None]), -math.inf)


def _new_outputs(projections: list[Tensor], heads: int) -> tuple[Tensor, Tensor]:
    query = split_heads(projections, heads)[0]
    wide = torch.promote_types(query.dtype, torch.float32)
    return query.new_empty(query.shape[0], heads * query.shape[2]), query.new_empty(query.shape[:2], dtype=wide)


@operator("varlen_attention", lambda projections, ranges, heads, *_: _new_outputs(projections, heads))
def _forward(
    projections: list[Tensor], query_ranges: Tensor, heads: int, causal: bool, scale: float
) -> tuple[Tensor, Tensor]:
    """Returns the context [queries, width], and the log-sum-exp of each query's scores [queries, heads]."""
    context, log_sums = _new_outputs(projections, heads)
    inputs, by_head = split_heads(projections, heads), context.unflatten(1, (heads, -1))
    if _uses_triton(context):
        from raynmt.models.kernels import varlen_triton  # Only torch's builds for CUDA bring Triton.

        varlen_triton.forward(inputs, query_ranges, causal, scale, by_head, log_sums)
        return context, log_sums
    query, key, value = (x.to(log_sums.dtype) for x in inputs)
    with torch.autocast(context.device.type, enabled=False):
        for rows, keys, scores in _score_blocks(query, key, query_ranges, causal, scale):
            log_sums[rows] = scores.logsumexp(2).T.nan_to_num(neginf=0)  # Tail padding sees no key.
            probabilities = (scores - log_sums[rows].T[:, :, None]).exp()
            by_head[rows] = torch.einsum("hqk,khd->qhd", probabilities, value[keys])
    return context, log_sums


@operator("varlen_attention_backward", lambda projections, *_: [x.new_empty(x.shape) for x in projections])
def _backward(
    projections: list[Tensor],
    query_ranges: Tensor,
    key_ranges: Tensor,
    outputs: list[Tensor],
    context_gradient: Tensor,
    causal: bool,
    scale: float,
) -> list[Tensor]:
    """The gradients of `projections`, from the `outputs` of `_forward` (Dao et al. 2022, appendix B.2)."""
    log_sums, heads = outputs[1], outputs[1].shape[1]
    context, incoming = (x.contiguous().unflatten(1, (heads, -1)) for x in (outputs[0], context_gradient))
    inputs = split_heads(projections, heads)
    if _uses_triton(context):
        from raynmt.models.kernels import varlen_triton

        gradients = [x.new_empty(x.shape) for x in projections]
        ranges, saved = (query_ranges, key_ranges), (context, log_sums)
        varlen_triton.backward(inputs, ranges, causal, scale, saved, incoming, split_heads(gradients, heads))
        return gradients
    query, key, value, context, incoming = (x.to(log_sums.dtype) for x in (*inputs, context, incoming))
    gradients = [x.new_zeros(x.shape, dtype=log_sums.dtype) for x in projections]
    query_gradient, key_gradient, value_gradient = split_heads(gradients, heads)
    deltas = (context * incoming).sum(2)
    with torch.autocast(context.device.type, enabled=False):
        for rows, keys, scores in _score_blocks(query, key, query_ranges, causal, scale):
            probabilities = (scores - log_sums[rows].T[:, :, None]).exp()
            value_gradient[keys] += torch.einsum("hqk,qhd->khd", probabilities, incoming[rows])
            centred = torch.einsum("qhd,khd->hqk", incoming[rows], value[keys]) - deltas[rows].T[:, :, None]
            score_gradient = probabilities * centred * scale
            query_gradient[rows] = torch.einsum("hqk,khd->qhd", score_gradient, key[keys])
            key_gradient[keys] += torch.einsum("hqk,qhd->khd", score_gradient, query[rows])
    return [gradient.to(outputs[0].dtype) for gradient in gradients]


class _VarlenContext(FunctionCtx):
    saved_tensors: tuple[Tensor, ...]
    options: tuple[bool, float]


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(
        context: _VarlenContext,
        first: Tensor,
        second: Tensor | None,
        query_ranges: Tensor,
        key_ranges: Tensor | None,
        heads: int,
        causal: bool,
        scale: float,
    ) -> Tensor:
        projections = [first] if second is None else [first, second]
        outputs = _forward(projections, query_ranges, heads, causal, scale)
        context.save_for_backward(
            query_ranges, query_ranges if key_ranges is None else key_ranges, *outputs, *projections
        )
        context.options = causal, scale
        return outputs[0]

    @staticmethod
    def backward(context: _VarlenContext, gradient: Tensor) -> tuple[Tensor | None, ...]:
        query_ranges, key_ranges, mixed, log_sums, *projections = context.saved_tensors
        gradients = _backward(projections, query_ranges, key_ranges, [mixed, log_sums], gradient, *context.options)
        return gradients[0], gradients[1] if len(gradients) > 1 else None, None, None, None, None, None


def attend(
    projections: list[Tensor], query_ranges: Tensor, key_ranges: Tensor, heads: int, causal: bool, scale: float
) -> Tensor:
    """Returns the context [queries, width]. A query with an empty range gets zeros.

    `projections` has one tensor of queries, keys and values [tokens, 3 x width], or else the queries and then the keys
    and values [keys, 2 x width]. `query_ranges` [queries, 2] has the first key that each query sees and the key after
    its last. `key_ranges` [keys, 2] says the same from the keys' side. With `causal`, a query sees no later row.
    """
    first, second = projections[0], projections[1] if len(projections) > 1 else None
    # In self-attention both ranges are one tensor, which `torch.compile` would refuse as two arguments.
    return _Attend.apply(first, second, query_ranges, None if second is None else key_ranges, heads, causal, scale)
