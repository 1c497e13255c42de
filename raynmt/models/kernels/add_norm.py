"""Dropout, a residual sum and the next norm, as an operator that `torch.compile` takes whole. It runs only on a GPU.

Inductor would store dropout's mask, draw it with a generator that costs more than the memory traffic, and read the
states once more for the norm's gradient.
"""

import torch
from torch import Tensor, nn
from torch.autograd.function import FunctionCtx

from raynmt.models import norms
from raynmt.models.kernels.operators import operator
from raynmt.models.layers import Dropout

_WIDEST = 2**14  # A program holds whole rows.


def supports(x: Tensor) -> bool:
    return x.is_cuda and x.dtype != torch.float64 and x.shape[1] <= _WIDEST


def _new_outputs(x: Tensor, branch: Tensor, *_: object) -> tuple[Tensor, Tensor, Tensor]:
    return x.new_empty(x.shape), branch.new_empty(x.shape), x.new_empty(x.shape[0], 2, dtype=torch.float32)


def _new_gradients(total: Tensor, normed_gradient: Tensor, *_: object) -> tuple[Tensor, Tensor, Tensor]:
    by_parameter = total.new_empty(2, total.shape[1], dtype=torch.float32)
    return total.new_empty(total.shape), normed_gradient.new_empty(total.shape), by_parameter


@operator("add_norm", _new_outputs)
def _forward(
    x: Tensor,
    branch: Tensor,
    gain: Tensor,
    bias: Tensor | None,
    seed: Tensor | None,
    rate: Tensor | None,
    epsilon: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the sum, its norm, and each row's mean and inverse deviation. Without a `bias`, this is an RMS norm."""
    from raynmt.models.kernels import add_norm_triton  # Only torch's builds for CUDA bring Triton.

    outputs = _new_outputs(x, branch)
    add_norm_triton.forward(x.contiguous(), branch.contiguous(), gain, bias, (seed, rate), epsilon, outputs)
    return outputs


@operator("add_norm_backward", _new_gradients)
def _backward(
    total: Tensor,
    normed_gradient: Tensor,
    total_gradient: Tensor,
    statistics: Tensor,
    gain: Tensor,
    seed: Tensor | None,
    rate: Tensor | None,
    is_centred: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `x`, of `branch`, and [2, width] of the gain and the bias."""
    from raynmt.models.kernels import add_norm_triton

    gradients, incoming = (
        _new_gradients(total, normed_gradient),
        (total_gradient.contiguous(), normed_gradient.contiguous()),
    )
    add_norm_triton.backward(total, statistics, gain, (seed, rate), is_centred, incoming, gradients)
    return gradients


class _AddNormContext(FunctionCtx):
    saved_tensors: tuple[Tensor, ...]
    is_centred: bool


class _AddNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        context: _AddNormContext,
        x: Tensor,
        branch: Tensor,
        gain: Tensor,
        bias: Tensor | None,
        seed: Tensor | None,
        rate: Tensor | None,
        epsilon: float,
    ) -> tuple[Tensor, Tensor]:
        total, normed, statistics = _forward(x, branch, gain, bias, seed, rate, epsilon)
        context.save_for_backward(total, statistics, gain, seed, rate)  # type: ignore[arg-type]
        context.is_centred = bias is not None
        return total, normed

    @staticmethod
    def backward(
        context: _AddNormContext, total_gradient: Tensor, normed_gradient: Tensor
    ) -> tuple[Tensor | None, ...]:
        total, statistics, gain, seed, rate = context.saved_tensors
        x_gradient, branch_gradient, by_parameter = _backward(
            total, normed_gradient, total_gradient, statistics, gain, seed, rate, context.is_centred
        )
        bias_gradient = by_parameter[1] if context.is_centred else None
        return x_gradient, branch_gradient, by_parameter[0], bias_gradient, None, None, None


def add_and_normalize(
    x: Tensor, branch: Tensor, dropout: Dropout, norm: nn.LayerNorm | nn.RMSNorm
) -> tuple[Tensor, Tensor]:
    """`x + dropout(branch)` [tokens, width], and its norm in the dtype of `branch`."""
    seed = torch.randint(2**31 - 1, (2,), device=x.device) if dropout.rate else None
    bias = norm.bias if isinstance(norm, nn.LayerNorm) else None
    return _AddNorm.apply(x, branch, norms.gain(norm), bias, seed, dropout.rate_tensor, norm.eps)
