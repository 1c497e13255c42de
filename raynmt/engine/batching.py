"""A global batch, and cutting it into each replica's micro-batches."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from raynmt.models.alignment import Alignment
from raynmt.models.ragged import Ragged


@dataclass(frozen=True)
class Candidates:
    """The target tokens over which a sampled softmax runs. Both are [candidates], and the `ids` ascend.

    `corrections` are added to the logits. Each is minus the logarithm of the chance that its token had to be drawn.
    """

    ids: np.ndarray
    corrections: np.ndarray


@dataclass(frozen=True)
class Batch:
    """`weights` [sentences] multiplies each sentence's loss. The last two fields are for a run of many directions."""

    source: Ragged
    target: Ragged
    weights: np.ndarray
    alignment: Alignment | None = None
    candidates: Candidates | None = None
    directions: np.ndarray | None = None
    """[sentences]: each pair's index among the corpus's directions."""
    decoder_prefixes: np.ndarray | None = None
    """[sentences, prefix]: what the decoder reads before each target, in place of the spec's `decoder_prefix`."""

    def __len__(self) -> int:
        return len(self.target)

    @property
    def tokens(self) -> int:
        """Target tokens, with each sentence's end."""
        return len(self.target.values) + len(self)

    def take(self, rows: np.ndarray) -> Batch:
        return Batch(
            self.source.take(rows),
            self.target.take(rows),
            self.weights[rows],
            self.alignment and self.alignment.take(rows),
            self.candidates,
            None if self.directions is None else self.directions[rows],
            None if self.decoder_prefixes is None else self.decoder_prefixes[rows],
        )


def group_by_length(lengths: np.ndarray, limit: int, max_rows: int | None = None) -> list[np.ndarray]:
    """Rows, longest first, in groups of at most `limit` tokens with padding. Only a group of one may exceed it."""
    order = np.argsort(-lengths, kind="stable")
    groups, start = [], 0
    while start < len(order):
        size = max(1, min(limit // max(1, int(lengths[order[start]])), max_rows or len(order)))
        groups.append(order[start : start + size])
        start += size
    return groups


def _deal(batch: Batch, rows: np.ndarray, count: int) -> list[Batch]:
    """Deal these rows out in turn, to `count` batches or to as many as there are rows."""
    return [batch.take(rows[first::count]) for first in range(min(count, len(rows)))]


def micro_batches(batch: Batch, replica: int, replicas: int, limit: int, min_count: int) -> list[Batch]:
    """A replica's sentences, in at least `min_count` micro-batches if it has that many. It may have none."""
    own_rows = np.arange(replica, len(batch), replicas)
    lengths = np.maximum(batch.source.lengths, batch.target.lengths)[own_rows] + 1
    if min_count > 1 and math.ceil(len(own_rows) / min_count) * lengths.max(initial=0) <= limit:
        # Dealt out in turn, the micro-batches are equal work however lengths differ, so no stage waits for a long one.
        return _deal(batch, own_rows, min_count)
    count = max(min_count, len(group_by_length(lengths, limit)))
    return [batch.take(own_rows[rows]) for rows in group_by_length(lengths, limit, math.ceil(len(own_rows) / count))]


def even_micro_batches(batch: Batch, replica: int, replicas: int, limit: int, min_count: int) -> list[Batch]:
    """The same for a model in which padding between sentences costs nothing, and is not counted.

    Sentences are dealt out in turn, so the micro-batches have nearly equal sizes, and a run meets only a few shapes.
    """
    own_rows = np.arange(replica, len(batch), replicas)
    lengths = np.stack([batch.source.lengths, batch.target.lengths])[:, own_rows] + 1
    count = max(min_count, math.ceil(lengths.sum(1).max() / limit))
    while count < len(own_rows) and max(lengths[:, first::count].sum(1).max() for first in range(count)) > limit:
        count += 1
    return _deal(batch, own_rows, count)
