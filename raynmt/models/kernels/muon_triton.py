# mypy: disable-error-code=no-untyped-def
"""Muon's passes before and after its Newton-Schulz steps, each in one kernel for all matrices of one shape.

`addresses` [matrices, 3] has those of each matrix's weights, gradient and momentum. They are float32, contiguous, and
aligned to 16 bytes. `gate` is that of `Optimizer.step`.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 2048


@triton.jit
def _pointers(addresses, which, offsets):
    first = tl.load(addresses + 3 * tl.program_id(1) + which).to(tl.pointer_type(tl.float32))
    return tl.multiple_of(first, 16) + offsets


@triton.jit
def _nesterov(addresses, gate, stacked, momentum, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    exists, means = offsets < size, _pointers(addresses, 2, offsets)
    gradient, mean = tl.load(_pointers(addresses, 1, offsets), exists), tl.load(means, exists)
    mean += (gradient - mean) * (1 - momentum) * tl.load(gate)
    tl.store(means, mean, exists)
    tl.store(stacked + tl.program_id(1).to(tl.int64) * size + offsets, gradient + (mean - gradient) * momentum, exists)


@triton.jit
def _update(addresses, gate, stacked, rate, decay, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    exists, weights = offsets < size, _pointers(addresses, 0, offsets)
    weight = tl.load(weights, exists)
    update = tl.load(stacked + tl.program_id(1).to(tl.int64) * size + offsets, exists).to(tl.float32)
    tl.store(weights, weight - tl.load(gate) * (decay * weight + rate * update), exists)


def nesterov(addresses: Tensor, gate: Tensor, shape: torch.Size, momentum: float, dtype: torch.dtype) -> Tensor:
    """Update the momenta, and return what is to be orthogonalised, as [matrices, rows, columns] in `dtype`."""
    stacked, size = gate.new_empty(len(addresses), *shape, dtype=dtype), shape.numel()
    _nesterov[triton.cdiv(size, _BLOCK), len(addresses)](addresses, gate, stacked, momentum, size, _BLOCK)
    return stacked


def update(addresses: Tensor, gate: Tensor, updates: Tensor, rate: float, decay: float) -> None:
    """Take from the weights the fraction `decay` of them, and `rate` times the `updates`."""
    size = updates[0].numel()
    _update[triton.cdiv(size, _BLOCK), len(addresses)](addresses, gate, updates.contiguous(), rate, decay, size, _BLOCK)
