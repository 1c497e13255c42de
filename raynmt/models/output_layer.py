"""The output layer with rows of zeros added in memory, since a GPU's 16-bit kernels are slow for odd sizes."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from raynmt.models.layers import linear

_ROWS_MULTIPLE = 64


def _missing_rows(parameter: Tensor, dtype: torch.dtype) -> int:
    return -len(parameter) % _ROWS_MULTIPLE if parameter.is_cuda and dtype.itemsize == 2 else 0


def padded_copy(parameter: Tensor, dtype: torch.dtype) -> Tensor:
    """The output layer's weight or bias in `dtype`, with rows of zeros if this device needs them."""
    missing = _missing_rows(parameter, dtype)
    if not missing:
        return parameter.detach().to(dtype)
    padded = parameter.new_zeros(len(parameter) + missing, *parameter.shape[1:], dtype=dtype)
    padded[: len(parameter)] = parameter.detach()
    return padded


def soft_capped(scores: Tensor, cap: float | None) -> Tensor:
    """Gemma 2's smooth limit on logits and on attention scores (Bello et al. 2016)."""
    return scores if cap is None else cap * (scores / cap).tanh_()


@dataclass(frozen=True)
class OutputLayer:
    """The output layer for decoding. Only the first `rows` of `weight` [padded rows, width] and `bias` are real."""

    weight: Tensor
    bias: Tensor | None
    rows: int

    @staticmethod
    def of(weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> OutputLayer:
        """For products in `dtype`. If it needs padding it is a copy, which does not follow later updates."""
        if not _missing_rows(weight, dtype):
            return OutputLayer(weight, bias, len(weight))
        return OutputLayer(padded_copy(weight, dtype), None if bias is None else padded_copy(bias, dtype), len(weight))

    def logits(self, hidden: Tensor) -> Tensor:
        """[tokens, width] -> [tokens, rows]."""
        return linear(hidden, self.weight, self.bias)[:, : self.rows]
