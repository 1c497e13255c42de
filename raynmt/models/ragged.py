"""Sentences of token ids, stored end to end."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

# The special ids of raynmt's own vocabularies. They are M2M100's, so that an export needs no renumbering.
# Code that runs a model asks its spec for them, since other families have others.
BOS, PAD, EOS, UNK = range(4)


@dataclass(frozen=True)
class Ragged:
    """`values` [tokens] holds every sentence in turn, and `lengths` [sentences] how many tokens each has."""

    values: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]]) -> Ragged:
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        return cls(np.fromiter(itertools.chain.from_iterable(rows), np.int32, int(lengths.sum())), lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    def rows(self) -> np.ndarray:
        """[tokens]: the index of each token's sentence."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def positions(self) -> np.ndarray:
        """[tokens]: each token's place in its sentence."""
        return np.arange(len(self.values)) - np.repeat(self.starts, self.lengths)

    def take(self, rows: np.ndarray) -> Ragged:
        """These sentences, in this order."""
        lengths = self.lengths[rows]
        shifts = np.repeat(self.starts[rows] - (np.cumsum(lengths) - lengths), lengths)
        return Ragged(self.values[np.arange(len(shifts)) + shifts], lengths)

    def replace(self, rows: np.ndarray, others: Ragged) -> Ragged:
        """These sentences, with each of `rows` [replaced] exchanged for the matching sentence of `others`."""
        order = np.arange(len(self))
        order[rows] = len(self) + np.arange(len(rows))
        values = np.concatenate([self.values, others.values.astype(self.values.dtype)])
        return Ragged(values, np.concatenate([self.lengths, others.lengths])).take(order)

    def reversed(self) -> Ragged:
        """Each sentence backwards."""
        last = np.repeat(self.starts + self.lengths - 1, self.lengths)
        return Ragged(self.values[last - self.positions()], self.lengths)

    def prepend(self, token: int) -> Ragged:
        return self.surround([token], [])

    def append(self, token: int) -> Ragged:
        return self.surround([], [token])

    def surround(self, prefix: Sequence[int], suffix: Sequence[int]) -> Ragged:
        """Each sentence with these tokens before it and after it."""
        lengths = self.lengths + len(prefix) + len(suffix)
        ends = np.cumsum(lengths)
        prefix_places = (ends - lengths)[:, None] + np.arange(len(prefix))
        suffix_places = ends[:, None] + np.arange(-len(suffix), 0)
        values = np.empty(int(lengths.sum()), self.values.dtype)
        is_original = np.ones(len(values), bool)
        for places, tokens in ((prefix_places, prefix), (suffix_places, suffix)):
            values[places] = tokens
            is_original[places] = False
        values[is_original] = self.values
        return Ragged(values, lengths)

    def followed_by(self, others: Ragged) -> Ragged:
        """Each sentence with the matching one of `others` after it."""
        order = np.argsort(np.concatenate([self.rows(), others.rows()]), kind="stable")
        return Ragged(np.concatenate([self.values, others.values])[order], self.lengths + others.lengths)

    def sums(self, per_token: np.ndarray) -> np.ndarray:
        """Add up `per_token` [tokens] within each sentence."""
        return np.bincount(self.rows(), weights=per_token, minlength=len(self))

    def tolist(self) -> list[list[int]]:
        values = self.values.tolist()
        return [values[start : start + n] for start, n in zip(self.starts.tolist(), self.lengths.tolist(), strict=True)]
