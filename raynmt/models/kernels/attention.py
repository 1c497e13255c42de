"""Attention over packed sentences. torch's kernels are made for long sequences, and would take a third of a step."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from raynmt.models.guided_alignment import Guide, guided_heads
from raynmt.models.kernels import compiler


@dataclass(frozen=True)
class _Options:
    heads: int
    causal: bool = False
    rotations: Tensor | None = None
    guide: Guide | None = None


def _library(query: Tensor, heads: int) -> compiler.Library | None:
    return compiler.load("attention", query.dtype, heads=heads, head_width=query.shape[1] // heads)


def supports(query: Tensor, heads: int) -> bool:
    """This kernel is for training. A search has `beam_attention`."""
    return query.requires_grad and compiler.can_take(query, query.dtype) and _library(query, heads) is not None


def _split(projected: Tensor, key_value: Tensor | None) -> tuple[Tensor, Tensor]:
    if key_value is not None:
        return projected, key_value
    width = projected.shape[1] // 3
    return projected[:, :width], projected[:, width:]


def with_zero_tail(like: Tensor, last_span: Tensor, width: int | None = None) -> Tensor:
    """A buffer for the kernel, which writes every row of a sentence and none of the tail padding.

    It has the shape of `like` [rows, width], or else the given `width`.
    """
    buffer = like.new_empty(len(like), width or like.shape[1])
    buffer[int(last_span.sum()) :].zero_()
    return buffer


def _call(
    inputs: tuple[Tensor, Tensor],
    spans: Tensor,
    options: _Options,
    output: Tensor,
    gradients: tuple[Tensor, Tensor] | tuple[None, None] = (None, None),
) -> None:
    """Fill `output`. Or, given the `gradients` of the two `inputs`, fill those from the gradient in `output`.

    Each gradient has its input's strides.
    """
    query, key_value = inputs
    library, guide = _library(query, options.heads), options.guide
    assert library and query.stride(1) == key_value.stride(1) == 1 and query.dtype == key_value.dtype == output.dtype
    longest, threads = int(spans[:, 1::2].max()), torch.get_num_threads()
    scratch = torch.zeros(threads * library.call("scratch_size", longest), dtype=torch.float32)
    strided = query, query.stride(0), key_value, key_value.stride(0)
    rotations = None if options.rotations is None else options.rotations.float().contiguous()
    guidance: tuple[Tensor | int | None, ...] = None, None, 0, 0
    if guide:
        guidance = guide.rows, guide.weights.float(), guide.rows.shape[1], guided_heads(options.heads)
    variant = options.causal, rotations, *guidance
    library.call("attend", *strided, output, *gradients, spans, len(spans), *variant, scratch, longest, threads)


class _AttentionContext(FunctionCtx):
    saved_tensors: tuple[Tensor, Tensor | None, Tensor]
    options: _Options


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(
        context: _AttentionContext, projected: Tensor, key_value: Tensor | None, spans: Tensor, options: _Options
    ) -> Tensor:
        context.save_for_backward(projected, key_value, spans)  # type: ignore[arg-type]
        context.options = options
        inputs = _split(projected, key_value)
        output = with_zero_tail(inputs[0], spans[-1, :2])
        _call(inputs, spans, options, output)
        return output

    @staticmethod
    def backward(context: _AttentionContext, output_gradient: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        projected, key_value, spans = context.saved_tensors
        key_value_gradient = None if key_value is None else with_zero_tail(key_value, spans[-1, 2:])
        gradients = with_zero_tail(projected, spans[-1, :2]), key_value_gradient
        inputs = _split(projected, key_value)
        _call(inputs, spans, context.options, output_gradient.contiguous(), _split(*gradients))
        return *gradients, None, None


def attend(
    query: Tensor, query_spans: Tensor, key_value: Tensor, key_spans: Tensor, heads: int, guide: Guide | None = None
) -> Tensor:
    """`query` is [tokens, width], like the result, and `key_value` [tokens, 2 x width].

    The spans are [sentences, 2]: each sentence's first row, and how many it has. No rows lie between two sentences.
    """
    spans = torch.cat([query_spans, key_spans], dim=1).long()
    return _Attend.apply(query.contiguous(), key_value.contiguous(), spans, _Options(heads, guide=guide))


def attend_to_self(
    query_key_value: Tensor, spans: Tensor, heads: int, causal: bool, rotations: Tensor | None = None
) -> Tensor:
    """[tokens, 3 x width] -> [tokens, width]. `rotations` [tokens, 2, head width / 2] turn the queries and the keys."""
    return _Attend.apply(
        query_key_value.contiguous(), None, spans.repeat(1, 2).long(), _Options(heads, causal, rotations)
    )
