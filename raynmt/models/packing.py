"""Sentences as the models see them: packed, so that no matrix product works on padding."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from raynmt.ragged import BOS, EOS, Ragged


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


@dataclass(frozen=True)
class Packed:
    """`tokens`, `rows` and `positions` are [tokens] on the device. `lengths` [sentences] stays on the host."""

    tokens: Tensor
    rows: Tensor
    positions: Tensor
    lengths: np.ndarray

    @classmethod
    def of(cls, ids: Ragged, device: torch.device) -> Packed:
        tokens, rows, positions = to_device(np.stack([ids.values, ids.rows(), ids.positions()]), device)
        return cls(tokens, rows, positions, ids.lengths)

    @classmethod
    def source(cls, ids: Ragged, reverse: bool, device: torch.device) -> Packed:
        """What the encoder reads."""
        return cls.of((ids.reversed() if reverse else ids).append(EOS), device)

    @classmethod
    def target(cls, ids: Ragged, device: torch.device) -> Packed:
        """What the decoder reads. `labels` gives what it should write."""
        return cls.of(ids.prepend(BOS), device)

    @cached_property
    def longest(self) -> int:
        return int(self.lengths.max())

    @cached_property
    def _slots(self) -> Tensor:
        return self.rows * self.longest + self.positions

    @cached_property
    def mask(self) -> Tensor:
        """[sentences, 1, 1, longest], true at real tokens."""
        return self.pad(torch.ones_like(self.tokens, dtype=torch.bool)[:, None]).view(-1, 1, 1, self.longest)

    def pad(self, packed: Tensor) -> Tensor:
        """[tokens, width] -> [sentences, longest, width], with zeros after each sentence."""
        size = len(self.lengths) * self.longest
        if size != len(packed):
            packed = packed.new_zeros(size, packed.shape[1]).index_copy_(0, self._slots, packed)
        return packed.view(-1, self.longest, packed.shape[1])

    def unpad(self, padded: Tensor) -> Tensor:
        """[sentences, longest, ...] -> [tokens, width]."""
        flat = padded.reshape(len(self.lengths) * self.longest, -1)
        return flat if len(flat) == len(self.tokens) else flat.index_select(0, self._slots)


def labels(target: Ragged, device: torch.device) -> Tensor:
    """[tokens]: the token that follows each one of `Packed.target`."""
    return to_device(target.append(EOS).values.astype(np.int64), device)
