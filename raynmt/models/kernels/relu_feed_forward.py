"""A feed-forward block for a GPU's compiled step, whose ReLU is part of a matrix product in both directions.

On its own, the ReLU would read and write the block's widest tensors, which takes as long as two of its six products.
"""

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from raynmt.models.kernels.operators import operator
from raynmt.models.layers import Linear

_HOPPER = 9  # The kernel loads its tiles with this generation's copy engine, and was tuned for it.


def supports(x: Tensor, up: Linear) -> bool:
    is_aligned = x.shape[1] % 8 == 0 and up.weight.shape[0] % 8 == 0
    return x.is_cuda and x.dtype.itemsize == 2 and is_aligned and up.bias is None and not up.is_base


@operator("relu_of_product", lambda x, weight, zeros: x.new_empty(x.shape[0], weight.shape[0]))
def _relu_of_product(x: Tensor, weight: Tensor, zeros: Tensor) -> Tensor:
    return torch._addmm_activation(zeros, x, weight.T)  # cuBLAS fuses a ReLU only after a bias.


@operator("product_where_positive", lambda left, right, inner: inner.new_empty(inner.shape))
def _product_where_positive(left: Tensor, right: Tensor, inner: Tensor) -> Tensor:
    if torch.cuda.get_device_capability(left.device)[0] != _HOPPER:
        return torch.ops.aten.threshold_backward(left @ right, inner, 0)
    from raynmt.models.kernels import relu_triton  # Only torch's builds for CUDA bring Triton.

    return relu_triton.product_where_positive(left.contiguous(), right.contiguous(), inner)


class _FeedForwardContext(FunctionCtx):
    saved_tensors: tuple[Tensor, ...]


class _FeedForward(torch.autograd.Function):
    @staticmethod
    def forward(context: _FeedForwardContext, x: Tensor, up: Tensor, down: Tensor) -> Tensor:
        inner = _relu_of_product(x, up, up.new_zeros(up.shape[0]))
        context.save_for_backward(x, up, down, inner)
        return inner @ down.T

    @staticmethod
    def backward(context: _FeedForwardContext, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, up, down, inner = context.saved_tensors
        inner_gradient = _product_where_positive(gradient, down, inner)
        return inner_gradient @ up, inner_gradient.T @ x, gradient.T @ inner


def feed_forward(x: Tensor, up: Linear, down: Linear) -> Tensor:
    """[tokens, width] -> the same."""
    return _FeedForward.apply(x, up.weight.to(x.dtype), down.weight.to(x.dtype))
