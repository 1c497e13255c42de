"""Leaving the gradients of the layers' matrices for later, so that a stage can pass its input's gradient on sooner.

This is the split backward pass of Qi et al. 2023, "Zero bubble pipeline parallelism".
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import FunctionCtx


class LateGradients:
    """Holds each product's input and output gradient from the backward pass until `add_all`."""

    def __init__(self) -> None:
        self.owed: list[tuple[Tensor, Tensor, Tensor]] = []

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """`F.linear` for [tokens, width], in autocast's format. The backward pass leaves `weight.grad` as it is."""
        assert weight.grad is not None
        kind = x.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else weight.dtype
        return _Linear.apply(x.to(dtype), weight.detach().to(dtype), bias, weight.grad, self)

    @torch.no_grad()
    def add_all(self) -> None:
        while self.owed:
            total, x, gradient = self.owed.pop(0)
            add_product(total, gradient.T, x)


def add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    """In one precision this needs no second matrix of the size of `total`."""
    if total.dtype == left.dtype:
        total.addmm_(left, right)
    else:
        total.add_(left @ right)


class _LinearContext(FunctionCtx):
    saved_tensors: tuple[Tensor, Tensor]
    needs_input_grad: tuple[bool, ...]
    total: Tensor
    late: LateGradients


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        context: _LinearContext, x: Tensor, weight: Tensor, bias: Tensor | None, total: Tensor, late: LateGradients
    ) -> Tensor:
        context.save_for_backward(x, weight)
        context.total, context.late = total, late
        return F.linear(x, weight, bias)

    @staticmethod
    def backward(context: _LinearContext, gradient: Tensor) -> tuple[Tensor, None, Tensor | None, None, None]:
        x, weight = context.saved_tensors
        context.late.owed.append((context.total, x, gradient))
        return gradient @ weight, None, gradient.sum(0) if context.needs_input_grad[2] else None, None, None
