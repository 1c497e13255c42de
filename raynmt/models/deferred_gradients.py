"""Deferred weight gradients, which let a pipeline stage send its input's gradient back sooner.

This is the split backward pass of Qi et al. 2023, "Zero bubble pipeline parallelism".
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import FunctionCtx

from raynmt.models.precision import compute_dtype


class DeferredGradients:
    """Holds each linear layer's input and output gradient from the backward pass until `accumulate`."""

    def __init__(self) -> None:
        self.pending: list[tuple[Tensor, Tensor, Tensor]] = []

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """`F.linear` for [tokens, width], in autocast's dtype. The backward pass leaves `weight.grad` as it is."""
        assert weight.grad is not None
        dtype = compute_dtype(weight)
        return _DeferredLinear.apply(x.to(dtype), weight.detach().to(dtype), bias, weight.grad, self)

    @torch.no_grad()
    def accumulate(self) -> None:
        """Compute the pending weight gradients, and add them to the weights' `.grad`."""
        while self.pending:
            weight_gradient, x, output_gradient = self.pending.pop(0)
            add_product(weight_gradient, output_gradient.T, x)


def add_product(total: Tensor, left: Tensor, right: Tensor, keep: int = 1) -> None:
    """Add as many rows of `left @ right` as `total` has, or with `keep=0` write them.

    In one dtype, or from 16 bits to float32 on a GPU, this needs no second matrix of that size.
    """
    if total.dtype == left.dtype:
        total.addmm_(left[: len(total)], right, beta=keep)
    elif total.is_cuda and total.dtype == torch.float32 and len(total) == len(left):
        torch.addmm(total, left, right, out_dtype=torch.float32, beta=keep, out=total)
    else:
        (total.add_ if keep else total.copy_)((left @ right)[: len(total)])


class _LinearContext(FunctionCtx):
    saved_tensors: tuple[Tensor, Tensor]
    needs_input_grad: tuple[bool, ...]
    weight_gradient: Tensor
    deferred: DeferredGradients


class _DeferredLinear(torch.autograd.Function):
    @staticmethod
    def forward(
        context: _LinearContext,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        weight_gradient: Tensor,
        deferred: DeferredGradients,
    ) -> Tensor:
        context.save_for_backward(x, weight)
        context.weight_gradient, context.deferred = weight_gradient, deferred
        return F.linear(x, weight, bias)

    @staticmethod
    def backward(context: _LinearContext, gradient: Tensor) -> tuple[Tensor, None, Tensor | None, None, None]:
        x, weight = context.saved_tensors
        context.deferred.pending.append((context.weight_gradient, x, gradient))
        return gradient @ weight, None, gradient.sum(0) if context.needs_input_grad[2] else None, None, None
