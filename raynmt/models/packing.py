"""Sentences as the models see them: packed end to end, so that no matrix product works on padding.

Packing is all of a batch's work on the host. What it returns holds only tensors and sizes.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from raynmt.models.positions import table_rows
from raynmt.models.ragged import Ragged
from raynmt.models.spec import ModelSpec

_SIZES_PER_DOUBLING, _LARGEST_MULTIPLE = 16, 512


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def encoder_input(source: Ragged, spec: ModelSpec) -> Ragged:
    ordered = source.reversed() if spec.reverse_source else source
    return ordered.surround(spec.tokens.source_prefix, spec.tokens.source_suffix)


def decoder_input(target: Ragged, spec: ModelSpec, prefixes: np.ndarray | None = None) -> Ragged:
    """`prefixes` [sentences, prefix] gives each sentence a prefix of its own, as long as the spec's.

    The labels need not follow them, since no part of a prefix carries a loss.
    """
    read = target.surround(spec.tokens.decoder_prefix, ())
    if prefixes is not None:
        read.values[read.starts[:, None] + np.arange(len(spec.tokens.decoder_prefix))] = prefixes
    return read


def decoder_labels(target: Ragged, spec: ModelSpec) -> tuple[Ragged, np.ndarray]:
    """The token that follows each one of `decoder_input`, and whether it is predicted [tokens] rather than forced."""
    labels = target.surround(spec.tokens.forced_prefix, (spec.tokens.eos,))
    return labels, labels.positions() >= len(spec.tokens.forced_prefix)


def packed_size(ids: Ragged) -> int:
    """The number of tokens with tail padding, which adds up to 3% on average.

    The sizes must be few, since a GPU records a CUDA graph for each, and a CPU compiles a bfloat16 kernel for each.
    """
    tokens = len(ids.values)
    multiple = min(_LARGEST_MULTIPLE, max(4, 2 ** (tokens.bit_length() - 1) // _SIZES_PER_DOUBLING))
    return tokens + -tokens % multiple


def pad_tail(values: np.ndarray, size: int, filler: float = 0) -> np.ndarray:
    """[tokens] -> [size]. Integers become int64, which torch wants of indices."""
    padded = np.full(size, filler, np.int64 if values.dtype.kind == "i" else values.dtype)
    padded[: len(values)] = values
    return padded


@dataclass(frozen=True)
class RowIndex:
    """Row `i` of a result is row `rows[i]` of the input, except that the result's `zero_rows` are zero."""

    rows: Tensor
    zero_rows: Tensor

    @classmethod
    def of(cls, size: int, destinations: np.ndarray, origins: np.ndarray, device: torch.device) -> RowIndex:
        rows = np.full(size, -1)
        rows[destinations] = origins
        return cls(to_device(rows.clip(0), device), to_device(np.flatnonzero(rows < 0), device))

    def gather(self, x: Tensor) -> Tensor:
        return x.index_select(0, self.rows).index_fill_(0, self.zero_rows, 0)


class _GatherContext(FunctionCtx):
    inverse: RowIndex


class _GatherRows(torch.autograd.Function):
    """No row is read twice, so the backward pass is the inverse gather, which is cheaper than a scatter-add."""

    @staticmethod
    def forward(context: _GatherContext, x: Tensor, index: RowIndex, inverse: RowIndex) -> Tensor:
        context.inverse = inverse
        return index.gather(x)

    @staticmethod
    def backward(context: _GatherContext, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.inverse.gather(gradient), None, None


@dataclass(frozen=True)
class Rearrangement:
    """Puts packed tokens in another order, and back. Rows that hold no token are zero in both."""

    index: RowIndex
    inverse: RowIndex

    @classmethod
    def of(cls, ids: Ragged, destinations: np.ndarray, size: int, device: torch.device) -> Rearrangement:
        """`destinations` [tokens] gives each token of `ids` its row among `size`."""
        origins = np.arange(len(ids.values))
        index = RowIndex.of(size, destinations, origins, device)
        return cls(index, RowIndex.of(packed_size(ids), origins, destinations, device))

    def apply(self, x: Tensor) -> Tensor:
        return _GatherRows.apply(x, self.index, self.inverse)

    def undo(self, x: Tensor) -> Tensor:
        return _GatherRows.apply(x, self.inverse, self.index)


@dataclass(frozen=True)
class Packed:
    """One side of a batch, on the device."""

    tokens: Tensor
    """[tokens]: every sentence in turn, and then the tail padding."""
    positions: Tensor
    """[tokens]: each token's place in its sentence."""
    spans: Tensor
    """[sentences, 2]: each sentence's first token, and its length."""
    mask: Tensor
    """[sentences, 1, 1, longest]: true where `pad` puts a token."""
    padding: Rearrangement

    @staticmethod
    def of(ids: Ragged, pad_id: int, device: torch.device, left_pad: bool = False) -> Packed:
        size, longest, positions = packed_size(ids), int(ids.lengths.max()), ids.positions()
        padded_starts = np.arange(len(ids)) * longest
        if left_pad:
            padded_starts += longest - ids.lengths
        destinations = np.repeat(padded_starts, ids.lengths) + positions
        mask = np.zeros(len(ids) * longest, bool)
        mask[destinations] = True
        return Packed(
            tokens=to_device(pad_tail(ids.values, size, pad_id), device),
            positions=to_device(pad_tail(positions, size), device),
            spans=to_device(np.stack([ids.starts, ids.lengths], axis=1), device),
            mask=to_device(mask.reshape(len(ids), 1, 1, longest), device),
            padding=Rearrangement.of(ids, destinations, len(mask), device),
        )

    @property
    def sentences(self) -> int:
        return self.mask.shape[0]

    @property
    def longest(self) -> int:
        return self.mask.shape[3]

    def pad(self, packed: Tensor) -> Tensor:
        """[tokens, width] -> [sentences, longest, width], with zeros where a sentence has no token."""
        return self.padding.apply(packed).view(self.sentences, self.longest, -1)

    def unpad(self, padded: Tensor) -> Tensor:
        """[sentences, longest, ...] -> [tokens, width]."""
        return self.padding.undo(padded.reshape(self.sentences * self.longest, -1))


@dataclass(frozen=True)
class LengthSorted(Packed):
    """Sentences with the order in which an RNN reads them: longest first."""

    order: np.ndarray
    """[sentences]."""
    batch_sizes: np.ndarray
    """[longest]: how many sentences have a token at each position."""

    @staticmethod
    def of(ids: Ragged, pad_id: int, device: torch.device, left_pad: bool = False) -> LengthSorted:
        packed = Packed.of(ids, pad_id, device, left_pad)
        order = np.argsort(-ids.lengths, kind="stable")
        return LengthSorted(**vars(packed), order=order, batch_sizes=np.bincount(ids.positions()))


@dataclass(frozen=True)
class VarlenPacked:
    """One side of a batch for the compiled step. Every shape follows from the number of packed tokens alone."""

    tokens: Tensor
    positions: Tensor
    own_ranges: Tensor
    """[tokens, 2]: the first row of each token's sentence, and the row after its last. Tail padding has none."""
    other_ranges: Tensor
    """[tokens, 2]: the same for its sentence's counterpart on the other side."""
    longest: int
    """At least the longest sentence's length. It is rounded up, since a CUDA graph is recorded for each value."""

    @staticmethod
    def of(ids: Ragged, other_side: Ragged, pad_id: int, device: torch.device) -> VarlenPacked:
        size = packed_size(ids)

        def ranges(side: Ragged) -> Tensor:
            found = np.full((size, 2), len(side.values), np.int32)
            found[: len(ids.values)] = np.stack([side.starts, side.starts + side.lengths], 1).repeat(ids.lengths, 0)
            return to_device(found, device)

        tokens, positions = pad_tail(ids.values, size, pad_id), pad_tail(ids.positions(), size)
        longest = table_rows(int(ids.lengths.max()))
        return VarlenPacked(
            to_device(tokens, device), to_device(positions, device), ranges(ids), ranges(other_side), longest
        )


AnyPacked = Packed | VarlenPacked


def leaves(value: object) -> Iterator[object]:
    """All that is in nested dataclasses and tuples."""
    if is_dataclass(value):
        value = [getattr(value, field.name) for field in fields(value)]
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def with_any_rows(tensor: Tensor) -> Tensor:
    """Tell `torch.compile` that the number of rows varies, so that one compilation serves all micro-batches."""
    torch._dynamo.maybe_mark_dynamic(tensor, 0)
    return tensor
