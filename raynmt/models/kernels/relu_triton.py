# mypy: disable-error-code=no-untyped-def
"""The kernel of `relu_feed_forward`: a matrix product, masked as by a ReLU's gradient."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

_ROWS, _COLUMNS, _DEPTH = 128, 128, 64  # Two such programs fit a multiprocessor, so one multiplies while one stores.


@triton.jit
def _product_where_positive(
    left, right, inner, result, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr
):
    row, column = tl.program_id(1) * ROWS, tl.program_id(0) * COLUMNS
    product = tl.zeros([ROWS, COLUMNS], tl.float32)
    for start in range(0, WIDTH, DEPTH):
        product = tl.dot(left.load([row, start]), right.load([start, column]), product)
    result.store([row, column], tl.where(inner.load([row, column]) > 0, product, 0.0).to(result.dtype))


def product_where_positive(left: Tensor, right: Tensor, inner: Tensor) -> Tensor:
    """`left @ right`, with zeros where `inner` is not positive. The copy engine deals with tiles past an edge."""
    result = torch.empty_like(inner)
    shapes = [_ROWS, _DEPTH], [_DEPTH, _COLUMNS], [_ROWS, _COLUMNS], [_ROWS, _COLUMNS]
    tiled = map(TensorDescriptor.from_tensor, (left, right, inner, result), shapes)
    grid = triton.cdiv(inner.shape[1], _COLUMNS), triton.cdiv(len(inner), _ROWS)
    _product_where_positive[grid](*tiled, left.shape[1], _ROWS, _COLUMNS, _DEPTH, num_warps=4, num_stages=3)
    return result
