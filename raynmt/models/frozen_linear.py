"""Products with a frozen matrix, which may be held in another dtype than they are computed in, and with LoRA's factors.

Left to autograd, a layer would keep the converted matrix for its backward pass, and would write LoRA's update out at
the layer's full width twice before adding it. Here the matrix is converted a block at a time in both passes, and the
update is accumulated into the frozen product's result.
"""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from raynmt.models.blocks import row_blocks
from raynmt.models.kernels import mixed_product
from raynmt.models.kernels.operators import operator

# Of a matrix, converted at once. On a CPU they should stay in the cache, and on a GPU fill the device with work.
CONVERTED_ELEMENTS = {"cpu": 2**20, "cuda": 2**26}


def _converted_blocks(weight: Tensor, dtype: torch.dtype) -> Iterator[tuple[slice, Tensor]]:
    elements = weight.numel() if weight.dtype == dtype else CONVERTED_ELEMENTS[weight.device.type]
    for rows in row_blocks(weight.shape, elements):
        yield rows, weight[rows].to(dtype)


def converting_linear(x: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor | None = None) -> Tensor:
    """`F.linear` for `x` [tokens, inputs], in its dtype. It has no gradient."""
    y = x.new_empty(len(x), len(weight)) if out is None else out
    if mixed_product.supports(x, weight):
        mixed_product.multiply(x, weight, transposes=True, out=y)
        return y if bias is None else y.add_(bias)
    for rows, block in _converted_blocks(weight, x.dtype):
        if bias is None:
            torch.mm(x, block.T, out=y[:, rows])
        else:
            torch.addmm(bias[rows], x, block.T, out=y[:, rows])
    return y


def converting_product(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight`, likewise."""
    if mixed_product.supports(x, weight):
        return mixed_product.multiply(x, weight, transposes=False)
    blocks = _converted_blocks(weight, x.dtype)
    rows, block = next(blocks)
    total = x[:, rows] @ block
    for rows, block in blocks:
        total.addmm_(x[:, rows], block)
    return total


def _parts(bounds: list[int], rank: int) -> Iterator[tuple[slice, slice, slice]]:
    """For each adapted part: its rows of the frozen matrix, of A and of B. `bounds` has each one's start and stop."""
    first_of_b = 0
    for index, start, stop in zip(itertools.count(), bounds[::2], bounds[1::2]):
        rows_of_b = slice(first_of_b, first_of_b + stop - start)
        yield slice(start, stop), slice(index * rank, (index + 1) * rank), rows_of_b
        first_of_b = rows_of_b.stop


def _output(
    x: Tensor, weight: Tensor, bias: Tensor | None, low: Tensor | None, b: Tensor | None, bounds: list[int]
) -> Tensor:
    """`low` [tokens, parts x rank] is the scaled product with A."""
    y = converting_linear(x, weight, bias)
    if low is not None and b is not None:
        for rows, rows_of_a, rows_of_b in _parts(bounds, b.shape[1]):
            y[:, rows].addmm_(low[:, rows_of_a], b[rows_of_b].T)
    return y


def _input_gradient(gradient: Tensor, weight: Tensor, low_gradient: Tensor | None, a: Tensor | None) -> Tensor:
    """`gradient @ weight + low_gradient @ a`."""
    total = converting_product(gradient, weight)
    return total if low_gradient is None or a is None else total.addmm_(low_gradient, a)


# The compiler takes these whole. It would otherwise keep the converted matrix, and copy what is updated in place.
_output_operator = operator("frozen_output", lambda x, weight, *_: x.new_empty(x.shape[0], weight.shape[0]))(_output)
_input_gradient_operator = operator(
    "frozen_input_gradient", lambda gradient, weight, *_: gradient.new_empty(gradient.shape[0], weight.shape[1])
)(_input_gradient)


class _Context(FunctionCtx):
    saved_tensors: tuple[Tensor, ...]
    needs_input_grad: tuple[bool, ...]
    bounds: list[int]
    scale: float
    has_dropout: bool


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: _Context, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(weight)
        return (_output_operator if torch.compiler.is_compiling() else _output)(x, weight, bias, None, None, [])

    @staticmethod
    def backward(context: _Context, gradient: Tensor) -> tuple[Tensor, None, None]:
        input_gradient = _input_gradient_operator if torch.compiler.is_compiling() else _input_gradient
        return input_gradient(gradient, context.saved_tensors[0], None, None), None, None


class _AdaptedLinear(torch.autograd.Function):
    @staticmethod
    def forward(
        context: _Context,
        x: Tensor,
        dropped: Tensor | None,
        a: Tensor,
        b: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        bounds: list[int],
        scale: float,
    ) -> Tensor:
        input_of_a = x if dropped is None else dropped
        low = (input_of_a @ a.T).mul_(scale)
        context.save_for_backward(input_of_a, low, a, b, weight)
        context.bounds, context.scale, context.has_dropout = bounds, scale, dropped is not None
        return (_output_operator if torch.compiler.is_compiling() else _output)(x, weight, bias, low, b, bounds)

    @staticmethod
    def backward(context: _Context, gradient: Tensor) -> tuple[Tensor | None, ...]:
        input_of_a, low, a, b, weight = context.saved_tensors
        low_gradients, b_gradients = [], []
        for rows, rows_of_a, rows_of_b in _parts(context.bounds, b.shape[1]):
            low_gradients.append(gradient[:, rows] @ b[rows_of_b])
            b_gradients.append(gradient[:, rows].T @ low[:, rows_of_a])
        low_gradient = torch.cat(low_gradients, dim=1).mul_(context.scale)

        x_gradient = dropped_gradient = None
        input_gradient = _input_gradient_operator if torch.compiler.is_compiling() else _input_gradient
        if context.needs_input_grad[0] and context.has_dropout:
            x_gradient, dropped_gradient = input_gradient(gradient, weight, None, None), low_gradient @ a
        elif context.needs_input_grad[0]:
            x_gradient = input_gradient(gradient, weight, low_gradient, a)
        return x_gradient, dropped_gradient, low_gradient.T @ input_of_a, torch.cat(b_gradients), None, None, None, None


def frozen_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """[tokens, inputs] -> [tokens, outputs], in the dtype of `x` and `bias`. Only `x` gets a gradient."""
    return _FrozenLinear.apply(x, weight, bias)


def adapted_linear(
    x: Tensor,
    dropped: Tensor | None,
    a: Tensor,
    b: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    bounds: list[int],
    scale: float,
) -> Tensor:
    """`frozen_linear`, plus `scale * dropped @ a.T @ b.T` for each part. See `LowRankUpdate` for the shapes.

    `dropped` is `x` after dropout, or None without any. All but `weight` have the dtype of `x`.
    """
    return _AdaptedLinear.apply(x, dropped, a, b, weight, bias, bounds, scale)
