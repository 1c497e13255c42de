"""What the Transformer and the LSTM share: the source and the target are packed apart, and each has its own states."""

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from raynmt.models.alignment import Alignment
from raynmt.models.base import Model
from raynmt.models.guided_alignment import Guide
from raynmt.models.packing import AnyPacked, Packed, VarlenPacked, decoder_input, encoder_input, packed_size
from raynmt.models.ragged import Ragged


@dataclass(frozen=True)
class PackedPairs:
    source: AnyPacked
    target: AnyPacked
    guide: Guide | None = None


class EncoderDecoder(Model):
    """The state between two stages has the rows of the source's tokens, and then those of the target's."""

    backward_order = ("decoder_norm", "decoder", "encoder_norm", "encoder")

    def pack_source(self, ids: Ragged, device: torch.device) -> Packed:
        """Lay out the result of `encoder_input` as this architecture reads it."""
        return Packed.of(ids, self.spec.tokens.pad, device)

    def pack_target(self, ids: Ragged, device: torch.device) -> Packed:
        """Lay out the result of `decoder_input`."""
        return Packed.of(ids, self.spec.tokens.pad, device)

    def pack(
        self, source: Ragged, target: Ragged, device: torch.device, decoder_prefixes: np.ndarray | None = None
    ) -> PackedPairs:
        source, target = encoder_input(source, self.spec), decoder_input(target, self.spec, decoder_prefixes)
        pad = self.spec.tokens.pad
        if self.is_compiled:
            return PackedPairs(
                VarlenPacked.of(source, target, pad, device), VarlenPacked.of(target, source, pad, device)
            )
        return PackedPairs(self.pack_source(source, device), self.pack_target(target, device))

    def with_alignment(self, inputs: object, alignment: Alignment, source: Ragged) -> PackedPairs:
        assert isinstance(inputs, PackedPairs)
        tokens = inputs.target.tokens
        return replace(inputs, guide=Guide.of(alignment, source, len(tokens), self.spec, tokens.device, self.dtype))

    def state_shape(self, source: Ragged, target: Ragged) -> tuple[int, ...]:
        rows = packed_size(encoder_input(source, self.spec)) + packed_size(decoder_input(target, self.spec))
        return rows, self.spec.width

    def forward(self, inputs: object, received: Tensor | None) -> Tensor:
        assert isinstance(inputs, PackedPairs)
        source, target = inputs.source, inputs.target
        states = None if received is None else received.split([len(source.tokens), len(target.tokens)])
        source_states, target_states = self.run_layers(source, target, states, inputs.guide)
        return target_states if self.is_last_stage else torch.cat([source_states, target_states])

    @abstractmethod
    def run_layers(
        self, source: AnyPacked, target: AnyPacked, states: tuple[Tensor, Tensor] | None, guide: Guide | None
    ) -> tuple[Tensor, Tensor]:
        """Run this part's layers on the states [packed tokens, width] of both sides. The first stage is given None."""
