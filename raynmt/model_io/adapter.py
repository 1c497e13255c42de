"""A stored LoRA adapter: its factors by projection, and the base's matrices with its update added as they are read."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from raynmt.models.lora_spec import LoraSpec, Target, factor_names
from raynmt.models.spec import ModelSpec
from raynmt.models.tensor_files import StoredTensor


@dataclass(frozen=True)
class Factors:
    """The update of the `rows` of a matrix is `LoraSpec.scale * b @ a`. `a` is [rank, inputs], and `b` [rows, rank]."""

    target: Target
    rows: range
    a: Tensor
    b: Tensor


def read_factors(
    spec: ModelSpec, lora: LoraSpec, base: Mapping[str, StoredTensor], adapter: Mapping[str, StoredTensor]
) -> dict[str, list[Factors]]:
    """By the name of the base's matrix, with one entry for each adapted projection in it."""
    factors = {}
    for name, matrix in base.items():
        layer = name.removesuffix(".weight")
        name_of_a, name_of_b = factor_names(layer)
        if name_of_a in adapter:
            a, b = adapter[name_of_a].read(), adapter[name_of_b].read()
            factors[name] = [
                Factors(part.target, range(len(matrix))[part.rows], a[part.rows_of_a], b[part.rows_of_b])
                for part in lora.parts(layer, len(matrix), spec.attention_width)
            ]
    return factors


@dataclass(frozen=True)
class MergedTensor(StoredTensor):
    """Some rows of an adapted matrix, from `first_row` on. `base` has those rows of the frozen one.

    It is at least float32, since rounding the sum to 16 bits would lose much of a small update.
    """

    base: StoredTensor
    factors: list[Factors]
    scale: float
    first_row: int = 0

    @staticmethod
    def of(base: StoredTensor, factors: list[Factors], scale: float) -> MergedTensor:
        assert base.dtype is not None
        dtype = torch.promote_types(torch.promote_types(base.dtype, factors[0].a.dtype), torch.float32)
        return MergedTensor(base.stream, base.offset, base.shape, dtype, base, factors, scale)

    def __getitem__(self, rows: slice) -> MergedTensor:
        base, first_row = self.base[rows], self.first_row + rows.indices(len(self))[0]
        return dataclasses.replace(self, offset=base.offset, shape=base.shape, base=base, first_row=first_row)

    def read(self) -> Tensor:
        merged, first = self.base.read().to(self.dtype), self.first_row
        for each in self.factors:
            start, stop = max(first, each.rows.start), min(first + len(merged), each.rows.stop)
            if start < stop:
                b = each.b[start - each.rows.start : stop - each.rows.start]
                merged[start - first : stop - first].addmm_(b.to(merged), each.a.to(merged), alpha=self.scale)
        return merged
