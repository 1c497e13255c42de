"""A decoder-only language model, which reads the source in a prompt and writes the translation after it.

Its spec can make it Llama, Mistral, Qwen, Gemma or Hunyuan. Only the translation's rows reach the output layer.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from raynmt.models.base import DecoderState, Model
from raynmt.models.grouped_attention import GroupedQueryAttention
from raynmt.models.key_value_cache import KeyValueCache
from raynmt.models.norms import make_norm
from raynmt.models.packing import Packed, decoder_input, encoder_input, packed_size, pad_tail, to_device
from raynmt.models.positions import rotation_table
from raynmt.models.prompt_packing import AnyPrompts, PackedPrompts, PromptRows, VarlenPrompts
from raynmt.models.ragged import Ragged
from raynmt.models.spec import ModelSpec
from raynmt.models.transformer_layers import Layer, States, run_stack


@dataclass(frozen=True)
class PackedExamples:
    packed: AnyPrompts
    predicting_rows: Tensor
    """[packed target tokens]: the row that predicts each of `decoder_labels`, and row 0 for their tail padding."""


@dataclass
class PromptState:
    """`prompt_lengths` is [sentences]. `summary` is the mean of the prompt's states, without the shared prefix."""

    summary: Tensor
    prompt_lengths: Tensor
    cache: KeyValueCache

    def select(self, sentences: Tensor | None, beams: Tensor) -> PromptState:
        kept = slice(None) if sentences is None else sentences
        summary = self.summary[kept]
        cache = self.cache.select(beams, len(summary), same_sentences=sentences is None)
        return PromptState(summary, self.prompt_lengths[kept], cache)


class DecoderOnlyLayer(Layer):
    attention: GroupedQueryAttention

    def __init__(self, spec: ModelSpec, is_local: bool) -> None:
        super().__init__(spec, GroupedQueryAttention(spec, is_local))

    def forward(self, x: States, packed: AnyPrompts, rotations: Tensor) -> States:
        return self.run_with(self.attention, x, packed, rotations)

    def run_with(self, attend: Callable[..., Tensor], x: States, *arguments: object) -> States:
        """The layer with `attend(normed states, *arguments)` as its attention, which is a method of `attention`."""
        return self.around_feed_forward(self.around_attention(x, attend, *arguments), self.feed_forward)


class DecoderOnly(Model):
    """The state between two stages has the rows of `PromptRows`."""

    backward_order = ("decoder_norm", "decoder")

    def __init__(self, spec: ModelSpec, layers: range, output_rows: range) -> None:
        super().__init__(spec, layers, output_rows)
        self.decoder = nn.ModuleDict({str(i): DecoderOnlyLayer(spec, i in spec.local_layers) for i in layers})
        self.decoder_norm = make_norm(spec) if self.is_last_stage else nn.Identity()

    @staticmethod
    def can_compile(spec: ModelSpec) -> bool:
        return True

    @property
    def pads_sentences(self) -> bool:
        return False  # Where attention does, it is a small part of so wide a layer.

    def _input(self, tokens: Tensor, received: Tensor | None) -> Tensor:
        if received is not None:
            return received
        embeddings = self.look_up_source(tokens)
        return embeddings * math.sqrt(self.spec.width) if self.spec.scale_embedding else embeddings

    def _layers_with_rotations(self, positions: Tensor, length: int) -> list[tuple[DecoderOnlyLayer, Tensor]]:
        """This part's layers, each with RoPE's rotations for these `positions`, which are below `length`."""
        spec = self.spec
        table = length, spec.attention_width // spec.heads, self.dtype, self.device
        rotations = local_rotations = rotation_table(spec.rotary_base, *table, spec.rotary_scaling)[positions]
        if spec.local_rotary_base:
            local_rotations = rotation_table(spec.local_rotary_base, *table)[positions]
        layers = cast(list[DecoderOnlyLayer], list(self.decoder.values()))
        return [(layer, local_rotations if layer.attention.window else rotations) for layer in layers]

    def _rows(self, source: Ragged, read: Ragged) -> PromptRows:
        """`read` is the result of `decoder_input`."""
        return PromptRows.of(encoder_input(source, self.spec).followed_by(read), self.spec)

    def pack(
        self, source: Ragged, target: Ragged, device: torch.device, decoder_prefixes: np.ndarray | None = None
    ) -> PackedExamples:
        read = decoder_input(target, self.spec, decoder_prefixes)
        rows = self._rows(source, read)
        packed = (VarlenPrompts if self.is_compiled else PackedPrompts).of(rows, self.spec.tokens.pad, device)
        return PackedExamples(packed, to_device(pad_tail(rows.last_rows(read.lengths), packed_size(read)), device))

    def state_shape(self, source: Ragged, target: Ragged) -> tuple[int, ...]:
        return self._rows(source, decoder_input(target, self.spec)).size, self.spec.width

    def forward(self, inputs: object, received: Tensor | None) -> Tensor:
        assert isinstance(inputs, PackedExamples)
        packed = inputs.packed
        x = self._input(packed.tokens, received)
        layers = self._layers_with_rotations(packed.positions, packed.longest)
        x = run_stack(self, [(layer, (packed, rotations)) for layer, rotations in layers], self.decoder_norm, x)
        return x.index_select(0, inputs.predicting_rows) if self.is_last_stage else x

    def encoded_rows(self, source: Ragged) -> int:
        return PromptRows.of(source, self.spec).size

    def encode_part(self, source: Ragged, received: Tensor | None) -> tuple[Tensor, PromptState]:
        """The prefill, of all but the prompt's last token."""
        packed = PackedPrompts.of(PromptRows.of(source, self.spec), self.spec.tokens.pad, self.device)
        x, cache = self._input(packed.tokens, received), KeyValueCache.for_prompts(packed.is_token)
        for index, (layer, rotations) in enumerate(self._layers_with_rotations(packed.positions, packed.longest)):
            x = layer.run_with(layer.attention.prefill, x, packed, rotations, cache, index)
        x, own_lengths = self.decoder_norm(x), source.lengths - len(self.spec.tokens.source_prefix)
        is_own = np.arange(-packed.longest, 0) >= -own_lengths[:, None]
        weights = to_device(is_own / own_lengths.clip(1)[:, None], self.device).to(x.dtype)
        summary = (x[packed.padded_rows] * weights[:, :, None]).sum(1)
        return x, PromptState(summary, to_device(source.lengths.astype(np.int64), self.device), cache)

    def decode(self, target: Ragged, state: DecoderState, received: Tensor | None = None) -> Tensor:
        assert isinstance(state, PromptState)
        packed, cache = Packed.of(target, self.spec.tokens.pad, self.device), state.cache
        sentences = to_device(pad_tail(target.rows(), len(packed.tokens)), self.device)
        positions, x = state.prompt_lengths[sentences] + packed.positions, self._input(packed.tokens, received)
        layers = self._layers_with_rotations(positions, cache.steps + packed.longest)
        for index, (layer, rotations) in enumerate(layers):
            x = layer.run_with(layer.attention.decode, x, packed, rotations, cache, index)
        return self.decoder_norm(x)

    def decode_step(self, tokens: Tensor, state: DecoderState, received: Tensor | None = None) -> Tensor:
        assert isinstance(state, PromptState)
        x, cache, beams = self._input(tokens, received), state.cache, len(tokens) // len(state.summary)
        positions = (state.prompt_lengths + (cache.steps - cache.prompt_steps)).repeat_interleave(beams)
        cache.begin_step(None)
        for index, (layer, rotations) in enumerate(self._layers_with_rotations(positions, cache.steps)):
            x = layer.run_with(layer.attention.decode_step, x, rotations, cache, index)
        return self.decoder_norm(x)
