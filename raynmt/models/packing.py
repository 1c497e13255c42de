"""Sentences as the models see them: packed, so that no matrix product works on padding."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raynmt.ragged import BOS, EOS, PAD, Ragged

_SIZES_PER_DOUBLING = 16


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def packed_size(ids: Ragged) -> int:
    """The tokens of these sentences with their marks, rounded up by 3% on average.

    A CPU compiles and keeps a bfloat16 kernel for each shape, which costs time and memory unless the shapes are few.
    """
    tokens = len(ids.values) + len(ids)
    grain = max(4, 2 ** (tokens.bit_length() - 1) // _SIZES_PER_DOUBLING)
    return tokens + -tokens % grain


def with_slack(values: np.ndarray, size: int, filler: float = 0) -> np.ndarray:
    filled = np.full(size, filler, np.int64 if values.dtype.kind == "i" else values.dtype)
    filled[: len(values)] = values
    return filled


@dataclass(frozen=True)
class _Route:
    """For each row of the result, the row that it copies. Those in `blanks` are zero."""

    rows: Tensor
    blanks: Tensor

    @classmethod
    def of(cls, size: int, places: np.ndarray, rows: np.ndarray, device: torch.device) -> _Route:
        taken = np.full(size, -1)
        taken[places] = rows
        return cls(to_device(taken.clip(0), device), to_device(np.flatnonzero(taken < 0), device))

    def follow(self, x: Tensor) -> Tensor:
        return x.index_select(0, self.rows).index_fill_(0, self.blanks, 0)


class _Move(torch.autograd.Function):
    """No row is copied twice, so the gradient is the opposite move, and needs no scattered sum."""

    @staticmethod
    def forward(context: Any, x: Tensor, there: _Route, back: _Route) -> Tensor:
        context.back = back
        return there.follow(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.back.follow(gradient), None, None


@dataclass(frozen=True)
class Packed:
    """`tokens` and `positions` are [tokens] on the device, and end in slack. `ids` has the sentences, on the host."""

    ids: Ragged
    tokens: Tensor
    positions: Tensor
    pads_in_front: bool = False

    @classmethod
    def _of(cls, ids: Ragged, size: int, device: torch.device) -> Packed:
        both = np.stack([with_slack(ids.values, size, PAD), with_slack(ids.positions(), size)])
        tokens, positions = to_device(both, device).unbind()
        return cls(ids, tokens, positions)

    @classmethod
    def source(cls, ids: Ragged, reverse: bool, device: torch.device) -> Packed:
        """What the encoder reads."""
        return cls._of((ids.reversed() if reverse else ids).append(EOS), packed_size(ids), device)

    @classmethod
    def target(cls, ids: Ragged, device: torch.device) -> Packed:
        """What the decoder reads. `labels` gives what it should write."""
        return cls._of(ids.prepend(BOS), packed_size(ids), device)

    @cached_property
    def longest(self) -> int:
        return int(self.ids.lengths.max())

    @cached_property
    def spans(self) -> np.ndarray:
        """[sentences, 2]: each one's first token, and its length."""
        return np.stack([self.ids.starts, self.ids.lengths], axis=1)

    @cached_property
    def _routes(self) -> tuple[_Route, _Route]:
        """From tokens to the slots of a rectangle, and back."""
        ids, device = self.ids, self.tokens.device
        firsts = np.arange(len(ids)) * self.longest + (self.longest - ids.lengths) * self.pads_in_front
        slots, tokens = np.repeat(firsts, ids.lengths) + ids.positions(), np.arange(len(ids.values))
        return (
            _Route.of(len(ids) * self.longest, slots, tokens, device),
            _Route.of(len(self.tokens), tokens, slots, device),
        )

    @cached_property
    def mask(self) -> Tensor:
        """[sentences, 1, 1, longest], true at real tokens."""
        return self._routes[0].follow(torch.ones_like(self.tokens, dtype=torch.bool)).view(-1, 1, 1, self.longest)

    def pad(self, packed: Tensor) -> Tensor:
        """[tokens, width] -> [sentences, longest, width], with zeros where a sentence has no token."""
        return _Move.apply(packed, *self._routes).view(-1, self.longest, packed.shape[1])

    def unpad(self, padded: Tensor) -> Tensor:
        """[sentences, longest, ...] -> [tokens, width]."""
        return _Move.apply(padded.reshape(len(self.ids) * self.longest, -1), *reversed(self._routes))


def labels(target: Ragged, device: torch.device) -> Tensor:
    """[tokens]: the token that follows each one of `Packed.target`."""
    return to_device(with_slack(target.append(EOS).values, packed_size(target), PAD), device)
