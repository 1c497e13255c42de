"""The Transformer (Vaswani et al. 2017). Its spec can also make it Marian's, M2M100, T5 or T5Gemma."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Tensor, nn

from raynmt.models.base import DecoderState, position_bias_layers
from raynmt.models.encoder_decoder import EncoderDecoder
from raynmt.models.guided_alignment import Guide
from raynmt.models.key_value_cache import KeyValueCache
from raynmt.models.layers import Dropout
from raynmt.models.norms import make_norm
from raynmt.models.packing import AnyPacked, Packed
from raynmt.models.positions import relative_bias, rotation_table, sinusoid_table
from raynmt.models.ragged import Ragged
from raynmt.models.spec import ModelSpec
from raynmt.models.transformer_layers import DecoderLayer, EncoderLayer, run_stack


@dataclass
class TransformerState:
    """`source` has each decoder layer's keys and values of the sentences, and `cache` those of the beams."""

    summary: Tensor
    mask: Tensor
    source: list[Tensor]
    cache: KeyValueCache

    def select(self, sentences: Tensor | None, beams: Tensor) -> TransformerState:
        if sentences is None:
            return replace(self, cache=self.cache.select(beams, len(self.summary), same_sentences=True))
        source = [x.index_select(0, sentences) for x in self.source]
        cache = self.cache.select(beams, len(sentences), same_sentences=False)
        return TransformerState(self.summary[sentences], self.mask[sentences], source, cache)


def _scale_and_place(
    embeddings: Tensor, scale: float, sinusoids: Tensor | None, positions: Tensor | int, dropout: Dropout
) -> Tensor:
    return dropout(
        embeddings * scale if sinusoids is None else torch.add(sinusoids[positions], embeddings, alpha=scale)
    )


class Transformer(EncoderDecoder):
    """Its layers are numbered through the encoder and on through the decoder."""

    def __init__(self, spec: ModelSpec, layers: range, output_rows: range) -> None:
        super().__init__(spec, layers, output_rows)
        split, pre_norm = spec.encoder_layers, spec.norm != "post"
        self.encoder = nn.ModuleDict({str(i): EncoderLayer(spec) for i in layers if i < split})
        self.decoder = nn.ModuleDict({str(i - split): DecoderLayer(spec) for i in layers if i >= split})
        self.encoder_norm = make_norm(spec) if pre_norm and split - 1 in layers else nn.Identity()
        self.decoder_norm = make_norm(spec) if pre_norm and self.is_last_stage else nn.Identity()
        for name in position_bias_layers(spec, layers):
            self.register_parameter(name, nn.Parameter(torch.empty(spec.relative_buckets, spec.heads)))

    @staticmethod
    def can_compile(spec: ModelSpec) -> bool:
        return spec.positions != "relative"  # `varlen_attention` takes no bias.

    def _decoder_layers(self) -> list[DecoderLayer]:
        return cast(list[DecoderLayer], list(self.decoder.values()))

    def _embed(self, embeddings: Tensor, positions: Tensor | int, length: int) -> Tensor:
        """Scale `embeddings` [tokens, width], and add the sinusoids of `positions`, which are below `length`."""
        spec = self.spec
        scale = math.sqrt(spec.width) if spec.scale_embedding else 1.0
        table = None
        if spec.has_sinusoids:
            table = sinusoid_table(spec.positions, length, spec.width, embeddings.dtype, embeddings.device)
        return self.run_compiled(_scale_and_place, embeddings, scale, table, positions, self.dropout)

    def _embed_source(self, source: AnyPacked) -> Tensor:
        return self._embed(self.look_up_source(source.tokens), source.positions, source.longest)

    def _embed_target(self, target: AnyPacked) -> Tensor:
        return self._embed(self.look_up_target(target.tokens), target.positions, target.longest)

    def _position_bias(self, name: str, queries: range, causal: bool) -> Tensor | None:
        """[1, heads, queries, keys], or None if this part has no such parameter."""
        table = getattr(self, name, None)
        if table is None:
            return None
        return relative_bias(table, queries, queries.stop, self.spec.relative_max_distance, causal)

    def _rotations(self, positions: Tensor | slice, length: int) -> Tensor | None:
        """RoPE's rotations for these `positions`, which are below `length`. None in a model without it."""
        spec = self.spec
        if spec.positions != "rotary":
            return None
        head_width = spec.attention_width // spec.heads
        return rotation_table(spec.rotary_base, length, head_width, self.dtype, self.device)[positions]

    def _run_stack(self, layers: nn.ModuleDict, norm: nn.Module, x: Tensor, *arguments: object) -> Tensor:
        """This part's `layers` of the encoder or of the decoder, and the `norm` after them."""
        return run_stack(self, [(layer, arguments) for layer in layers.values()], norm, x)

    def _run_encoder(self, x: Tensor, source: AnyPacked) -> Tensor:
        bias = self._position_bias("encoder_position_bias", range(source.longest), causal=False)
        if bias is not None:
            assert isinstance(source, Packed)
            bias = torch.where(source.mask, bias, -math.inf)
        rotations = self._rotations(source.positions, source.longest)
        return self._run_stack(self.encoder, self.encoder_norm, x, source, bias, rotations)

    def _decoder_bias(self, target: AnyPacked) -> Tensor | None:
        return self._position_bias("decoder_position_bias", range(target.longest), causal=True)

    def _scale_output(self, y: Tensor) -> Tensor:
        return y * self.spec.width**-0.5 if self.spec.scale_output and self.is_last_stage else y

    def run_layers(
        self, source: AnyPacked, target: AnyPacked, states: tuple[Tensor, Tensor] | None, guide: Guide | None
    ) -> tuple[Tensor, Tensor]:
        x, y = states or (self._embed_source(source), self._embed_target(target))
        x, bias = self._run_encoder(x, source), self._decoder_bias(target)
        rotations = self._rotations(target.positions, target.longest)
        y = self._run_stack(self.decoder, self.decoder_norm, y, target, bias, rotations, x, source, guide)
        return x, self._scale_output(y)

    def encode_part(self, source: Ragged, received: Tensor | None) -> tuple[Tensor, TransformerState]:
        packed = self.pack_source(source, self.device)
        x = self._run_encoder(self._embed_source(packed) if received is None else received, packed)
        mean = packed.pad(x).sum(1) / packed.spans[:, 1:]
        keys_values = [layer.source_attention.project(x, packed) for layer in self._decoder_layers()]
        return x, TransformerState(mean, packed.mask, keys_values, KeyValueCache.empty(packed.sentences, x.device))

    def decode(self, target: Ragged, state: DecoderState, received: Tensor | None = None) -> Tensor:
        assert isinstance(state, TransformerState)
        packed = self.pack_target(target, self.device)
        y, bias = self._embed_target(packed) if received is None else received, self._decoder_bias(packed)
        rotations = self._rotations(packed.positions, packed.longest)
        for layer, keys_values in zip(self._decoder_layers(), state.source, strict=True):
            y = layer.decode(y, packed, bias, rotations, keys_values, state.mask)
        return self._scale_output(self.decoder_norm(y))

    def decode_step(self, tokens: Tensor, state: DecoderState, received: Tensor | None = None) -> Tensor:
        assert isinstance(state, TransformerState)
        step = state.cache.steps
        y = self._embed(self.look_up_target(tokens), step, step + 1) if received is None else received
        bias = self._position_bias("decoder_position_bias", range(step, step + 1), causal=True)
        own_mask, rotations = state.cache.begin_step(bias), self._rotations(slice(step, step + 1), step + 1)
        for index, layer in enumerate(self._decoder_layers()):
            y = layer.decode_step(y, state.cache, index, own_mask, rotations, state.source[index], state.mask)
        return self._scale_output(self.decoder_norm(y))
