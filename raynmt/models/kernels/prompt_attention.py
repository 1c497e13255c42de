"""A language model's attention in training on a CPU: causal, with grouped queries, over a shared prefix."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from raynmt.models.kernels import compiler
from raynmt.models.kernels.attention import with_zero_tail


@dataclass(frozen=True)
class Heads:
    queries: int
    keys: int
    width: int

    def library(self, dtype: torch.dtype) -> compiler.Library | None:
        return compiler.load("prompt_attention", dtype, heads=self.queries, key_heads=self.keys, head_width=self.width)


def supports(projected: Tensor, heads: Heads) -> bool:
    is_suited = projected.requires_grad and compiler.can_take(projected, projected.dtype)
    return is_suited and heads.library(projected.dtype) is not None


def _call(heads: Heads, spans: Tensor, rotations: Tensor | None, projected: Tensor, *buffers: Tensor | None) -> None:
    library, threads = heads.library(projected.dtype), torch.get_num_threads()
    assert library
    longest = int(spans[0, 1] + spans[1:, 1].max())
    scratch = torch.zeros(threads * library.call("scratch_size", longest), dtype=torch.float32)
    library.call("attend", projected, *buffers, spans, len(spans), rotations, scratch, longest, threads)


class _AttentionContext(FunctionCtx):
    saved_tensors: tuple[Tensor, Tensor, Tensor | None]
    heads: Heads


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(
        context: _AttentionContext, projected: Tensor, spans: Tensor, rotations: Tensor | None, heads: Heads
    ) -> Tensor:
        context.save_for_backward(projected, spans, rotations)  # type: ignore[arg-type]
        context.heads = heads
        mixed = with_zero_tail(projected, spans[-1], heads.queries * heads.width)
        _call(heads, spans, rotations, projected, mixed, None, None)
        return mixed

    @staticmethod
    def backward(context: _AttentionContext, mixed_gradient: Tensor) -> tuple[Tensor, None, None, None]:
        (projected, spans, rotations), heads = context.saved_tensors, context.heads
        shared, width = int(spans[0, 1]), mixed_gradient.shape[1]
        gradient = with_zero_tail(projected, spans[-1])
        prefix_terms = projected.new_empty(len(spans) - 1, shared, projected.shape[1] - width)
        _call(heads, spans, rotations, projected, mixed_gradient.contiguous(), gradient, prefix_terms)
        gradient[:shared, width:] += prefix_terms.sum(0)
        return gradient, None, None, None


def attend(projected: Tensor, spans: Tensor, rotations: Tensor | None, heads: Heads) -> Tensor:
    """[rows, queries + keys + values] -> [rows, queries]. `spans` are those of `PackedPrompts`.

    `rotations` [rows, 2, head width / 2] turn the queries and the keys first.
    """
    rotations = None if rotations is None else rotations.float().contiguous()
    return _Attend.apply(projected.contiguous(), spans.long().contiguous(), rotations, heads)
