"""A language model's examples, packed end to end after one copy of the prefix that they all start with.

Attention is causal, so the prefix's states are the same in every example. Computing them once is exact, and their
gradient is the sum of the examples'.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from raynmt.models.packing import packed_size, pad_tail, to_device
from raynmt.models.positions import table_rows
from raynmt.models.ragged import Ragged
from raynmt.models.spec import ModelSpec


@dataclass(frozen=True)
class PromptRows:
    """Where the tokens go, on the host. `ids` has the prefix as its first sequence, and then the rest of each example.

    The prefix is empty if a sliding window would hide some of it. Each example then has a copy of its own, and so
    every token sees one run of rows, with or without the whole prefix.
    """

    ids: Ragged
    window: int | None
    """The model's sliding window, if any example is longer."""

    @staticmethod
    def of(examples: Ragged, spec: ModelSpec) -> PromptRows:
        """Each of the `examples` starts with the spec's `source_prefix`."""
        window = spec.sliding_window if (spec.sliding_window or np.inf) < examples.lengths.max() else None
        shared = 0 if window else len(spec.tokens.source_prefix)
        values = np.concatenate([examples.values[:shared], examples.values[examples.positions() >= shared]])
        return PromptRows(Ragged(values, np.append(shared, examples.lengths - shared)), window)

    @property
    def shared(self) -> int:
        return int(self.ids.lengths[0])

    @property
    def size(self) -> int:
        """The number of rows, with tail padding."""
        return packed_size(self.ids)

    @property
    def longest(self) -> int:
        """The length of the longest example, with the prefix."""
        return self.shared + int(self.ids.lengths[1:].max())

    def positions(self) -> np.ndarray:
        """[rows]: each token's place in its example."""
        positions = self.ids.positions()
        positions[self.shared :] += self.shared
        return pad_tail(positions, self.size)

    def last_rows(self, counts: np.ndarray) -> np.ndarray:
        """The rows of each example's last tokens, of which it has `counts` [examples]."""
        ends = np.cumsum(self.ids.lengths)[1:]
        return np.repeat(ends - np.cumsum(counts), counts) + np.arange(counts.sum())


@dataclass(frozen=True)
class PackedPrompts:
    """`PromptRows` on the device, with the indices that turn them into one row of a rectangle for each example."""

    tokens: Tensor
    """[rows]."""
    positions: Tensor
    """[rows]."""
    spans: Tensor
    """[1 + examples, 2]: the first row and the length of the prefix, and then of the rest of each example."""
    padded_rows: Tensor
    """[examples, longest]: the rows of each whole example, padded on the left with row 0."""
    is_token: Tensor
    """[examples, longest]: false at that padding."""
    places: Tensor
    """[rows]: where each stands among examples x longest: the prefix in the first, and tail padding after the last."""
    window: int | None

    @staticmethod
    def of(rows: PromptRows, pad_id: int, device: torch.device) -> PackedPrompts:
        ids, shared, longest = rows.ids, rows.shared, rows.longest
        positions = np.arange(longest) - (longest - shared - ids.lengths[1:, None])
        padded_rows = np.where(positions < shared, positions.clip(0), positions - shared + ids.starts[1:, None])
        is_kept = positions >= shared
        is_kept[0] = positions[0] >= 0
        return PackedPrompts(
            tokens=to_device(pad_tail(ids.values, rows.size, pad_id), device),
            positions=to_device(rows.positions(), device),
            spans=to_device(np.stack([ids.starts, ids.lengths], axis=1), device),
            padded_rows=to_device(padded_rows, device),
            is_token=to_device(positions >= 0, device),
            places=to_device(pad_tail(np.flatnonzero(is_kept), rows.size, is_kept.size), device),
            window=rows.window,
        )

    @property
    def longest(self) -> int:
        return self.padded_rows.shape[1]


@dataclass(frozen=True)
class VarlenPrompts:
    """`PromptRows` for the compiled step. Every shape follows from the number of rows alone."""

    tokens: Tensor
    positions: Tensor
    ranges: Tensor
    """[rows, 2]: the first row that a token sees besides the prefix, and the row after the last one that sees it."""
    local_ranges: Tensor
    """The same through the sliding window."""
    shared: int
    longest: int
    """At least the longest example's length. It is rounded up, since a CUDA graph is recorded for each value."""

    @staticmethod
    def of(rows: PromptRows, pad_id: int, device: torch.device) -> VarlenPrompts:
        ids, count = rows.ids, len(rows.ids.values)
        ranges = np.full((rows.size, 2), count, np.int32)
        ranges[:count] = np.stack([ids.starts, ids.starts + ids.lengths], axis=1).repeat(ids.lengths, axis=0)
        ranges[: rows.shared, 1] = count
        local_ranges = ranges.copy()
        if rows.window:
            own = np.arange(count)[:, None]
            local_ranges[:count] = ranges[:count].clip(own + 1 - rows.window, own + rows.window)
        return VarlenPrompts(
            to_device(pad_tail(ids.values, rows.size, pad_id), device),
            to_device(rows.positions(), device),
            to_device(ranges, device),
            to_device(local_ranges, device),
            rows.shared,
            table_rows(rows.longest),
        )


AnyPrompts = PackedPrompts | VarlenPrompts
