"""A pre-norm layer's norms, dropout and residual sum, fused into two passes where torch takes seven."""

import math

import torch
from torch import Tensor, nn
from torch.autograd.function import FunctionCtx

from raynmt.models.kernels import compiler
from raynmt.models.norms import gain

_BLOCK_ROWS = 64


def _compute_dtype(x: Tensor) -> torch.dtype:
    return torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype


def _library(x: Tensor, dtype: torch.dtype) -> compiler.Library | None:
    return compiler.load("residual", dtype, width=x.shape[1], block_rows=_BLOCK_ROWS)


def supports(x: Tensor) -> bool:
    """These kernels are for training. A search would gain less than compiling them costs, and Inductor has its own."""
    if torch.compiler.is_compiling():
        return False
    dtype = _compute_dtype(x)
    is_suited = torch.is_grad_enabled() and x.dtype == torch.float32 and compiler.can_take(x, dtype)
    return is_suited and _library(x, dtype) is not None


def _call(function: str, x: Tensor, dtype: torch.dtype, *arguments: Tensor | float | None) -> None:
    library = _library(x, dtype)
    assert library and all(each.is_contiguous() for each in (x, *arguments) if isinstance(each, Tensor))
    library.call(function, x, *arguments, torch.get_num_threads())


class _NormContext(FunctionCtx):
    saved_tensors: tuple[Tensor, Tensor, Tensor]
    centres: bool


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(
        context: _NormContext, x: Tensor, weight: Tensor, bias: Tensor | None, epsilon: float, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        normed, moments = torch.empty_like(x, dtype=dtype), x.new_empty(len(x), 2)
        _call("normalize", x, dtype, weight, bias, normed, moments, len(x), epsilon)
        context.save_for_backward(x, weight, moments)
        context.centres = bias is not None
        return x, normed

    @staticmethod
    def backward(
        context: _NormContext, passed: Tensor, gradient: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None, None, None]:
        x, weight, moments = context.saved_tensors
        x_gradient, sums = torch.empty_like(x), x.new_zeros(math.ceil(len(x) / _BLOCK_ROWS), 2, x.shape[1])
        incoming = gradient.contiguous(), passed.contiguous()
        _call(
            "normalize_backward",
            x,
            gradient.dtype,
            weight,
            moments,
            *incoming,
            x_gradient,
            sums,
            len(x),
            context.centres,
        )
        weight_gradient, bias_gradient = sums.sum(0)
        return x_gradient, weight_gradient, bias_gradient if context.centres else None, None, None


class _DropoutContext(FunctionCtx):
    rate: float
    seed: int
    dtype: torch.dtype


class _AddDropped(torch.autograd.Function):
    @staticmethod
    def forward(context: _DropoutContext, x: Tensor, branch: Tensor, rate: float, seed: int) -> Tensor:
        context.rate, context.seed, context.dtype = rate, seed, branch.dtype
        total = torch.empty_like(x)
        _call("add_dropped", x, branch.dtype, branch, total, len(x), rate, seed)
        return total

    @staticmethod
    def backward(context: _DropoutContext, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        gradient, dtype = gradient.contiguous(), context.dtype
        branch_gradient = torch.empty_like(gradient, dtype=dtype)
        _call("add_dropped_backward", gradient, dtype, branch_gradient, len(gradient), context.rate, context.seed)
        return gradient, branch_gradient, None, None


class _NormedDropoutContext(_DropoutContext):
    saved_tensors: tuple[Tensor, Tensor, Tensor]


class _AddNormed(torch.autograd.Function):
    @staticmethod
    def forward(
        context: _NormedDropoutContext,
        x: Tensor,
        branch: Tensor,
        weight: Tensor,
        epsilon: float,
        rate: float,
        seed: int,
    ) -> Tensor:
        total, scales = torch.empty_like(x), x.new_empty(len(x))
        _call("add_normed", x, branch.dtype, branch, weight, total, scales, len(x), epsilon, rate, seed)
        context.save_for_backward(branch, weight, scales)
        context.rate, context.seed = rate, seed
        return total

    @staticmethod
    def backward(context: _NormedDropoutContext, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None, None]:
        (branch, weight, scales), gradient, (rows, width) = context.saved_tensors, gradient.contiguous(), gradient.shape
        results = torch.empty_like(branch), gradient.new_zeros(math.ceil(rows / _BLOCK_ROWS), width)
        dropout = context.rate, context.seed
        _call("add_normed_backward", gradient, branch.dtype, branch, weight, scales, *results, rows, *dropout)
        return gradient, results[0], results[1].sum(0), None, None, None


def normalize(x: Tensor, norm: nn.LayerNorm | nn.RMSNorm) -> tuple[Tensor, Tensor]:
    """Returns `x` [tokens, width], and its norm in autocast's dtype.

    Go on with the returned `x`. Its gradient is then added to the norm's in the same pass.
    """
    assert norm.eps is not None
    bias = norm.bias if isinstance(norm, nn.LayerNorm) else None
    return _Normalize.apply(x.contiguous(), gain(norm), bias, float(norm.eps), _compute_dtype(x))


def add_dropped(x: Tensor, branch: Tensor, rate: float, norm: nn.LayerNorm | nn.RMSNorm | None = None) -> Tensor:
    """`x + dropout(norm(branch))`. The mask follows from one draw of torch's generator."""
    seed = int(torch.randint(2**32, ())) if rate else 0
    if isinstance(norm, nn.RMSNorm):
        assert norm.eps is not None
        return _AddNormed.apply(x.contiguous(), branch.contiguous(), gain(norm), float(norm.eps), float(rate), seed)
    if norm is not None:
        branch = norm(branch.to(x.dtype))
    return _AddDropped.apply(x.contiguous(), branch.contiguous(), float(rate), seed)
