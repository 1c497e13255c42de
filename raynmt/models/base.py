"""What the engine and the search ask of either architecture."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raynmt.models.layers import Dropout
from raynmt.models.packing import Packed
from raynmt.models.spec import ModelSpec

VOCABULARY_MATRICES = ("source_embedding", "target_embedding", "output")


class Memory(Protocol):
    """What a decoder knows: the encoded sources, and the tokens of each beam so far."""

    @property
    def summary(self) -> Tensor:
        """[sentences, width]: one vector for each source."""

    def select(self, sentences: Tensor | None, beams: Tensor) -> Memory:
        """Keep these sentences (None for all), and these rows among the sentences x beams. Both may repeat."""


class Model(nn.Module, ABC):
    """Some consecutive layers and some rows of the output layer, up to the whole model.

    Parameters have the same names in a part as in the whole. The part with layer 0 embeds both sides.
    """

    def __init__(self, spec: ModelSpec, layers: range, output_rows: range) -> None:
        super().__init__()
        self.spec, self.layers, self.output_rows = spec, layers, output_rows
        self.dropout = Dropout(spec.dropout)
        self.embeds = 0 in layers
        if self.embeds:
            self.source_embedding = nn.Parameter(torch.empty(spec.source_vocab, spec.width))
            if spec.tie != "all":
                self.target_embedding = nn.Parameter(torch.empty(spec.target_vocab, spec.width))
        self.borrows_output = bool(output_rows) and spec.tie != "none" and not self.embeds
        if self.borrows_output or (output_rows and spec.tie == "none"):
            self.output = nn.Parameter(torch.empty(len(output_rows), spec.width))

    @property
    def output_weight(self) -> Tensor:
        """[output rows, width]."""
        return self.output if self.borrows_output else self.get_parameter(self.spec.output_name)

    def owned_parameters(self) -> dict[str, nn.Parameter]:
        """The parameters, without a copy of tied rows that another part owns."""
        return {name: p for name, p in self.named_parameters() if not (name == "output" and self.borrows_output)}

    def row_offset(self, name: str) -> int:
        """Where this part's rows of a parameter start in the whole of it."""
        return self.output_rows.start if name == "output" else 0

    def look_up_source(self, tokens: Tensor) -> Tensor:
        # A dense gradient would build and add a whole second matrix for each micro-batch.
        return F.embedding(tokens, self.source_embedding, sparse=True)

    def look_up_target(self, tokens: Tensor) -> Tensor:
        matrix = self.source_embedding if self.spec.tie == "all" else self.target_embedding
        return F.embedding(tokens, matrix, sparse=True)

    @abstractmethod
    def forward(self, source: Packed, target: Packed, states: tuple[Tensor, Tensor] | None) -> tuple[Tensor, Tensor]:
        """Run this part's layers on the states [tokens, width] of both sides. The first part is given None."""

    @abstractmethod
    def encode(self, source: Packed) -> Memory:
        """Read the sources. Like the two below, this needs the whole model."""

    @abstractmethod
    def decode(self, target: Packed, memory: Memory) -> Tensor:
        """Read one whole target for each source. Returns [tokens, width]."""

    @abstractmethod
    def decode_step(self, tokens: Tensor, memory: Memory) -> Tensor:
        """Read one more token [sentences x beams] into `memory`. Returns [sentences x beams, width]."""
