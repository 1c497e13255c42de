"""The Transformer (Vaswani et al. 2017). With pre-norm and one vocabulary it is M2M100 with zero biases."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raynmt.models.attention import SelfAttention, SourceAttention
from raynmt.models.base import Model
from raynmt.models.layers import Dropout, Linear
from raynmt.models.packing import Packed
from raynmt.models.spec import ModelSpec

_ACTIVATIONS: dict[str, Any] = {"relu": F.relu_, "gelu": F.gelu, "swish": F.silu}
_FIRST_POSITION = 2  # As in M2M100.


@functools.lru_cache(maxsize=8)
def sinusoids(length: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """[length, width]: all the sines, then all the cosines."""
    rates = torch.exp(torch.arange(width // 2, dtype=torch.float64) * -math.log(10_000) / (width // 2 - 1))
    angles = torch.arange(_FIRST_POSITION, _FIRST_POSITION + length)[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], dim=1).to(device, dtype)


class Residual(nn.Module):
    """A residual branch's norm and dropout, with the norm before the branch or after the sum."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.norm, self.dropout, self.pre = nn.LayerNorm(spec.width), Dropout(spec.dropout), spec.norm == "pre"

    def enter(self, x: Tensor) -> Tensor:
        return self.norm(x) if self.pre else x

    def leave(self, x: Tensor, branch: Tensor) -> Tensor:
        x = x + self.dropout(branch)
        return x if self.pre else self.norm(x)


class Layer(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.attention, self.around_attention = SelfAttention(spec.width, spec.heads), Residual(spec)
        self.up, self.down = Linear(spec.width, spec.inner), Linear(spec.inner, spec.width)
        self.activation, self.around_feed_forward = _ACTIVATIONS[spec.activation], Residual(spec)

    def attend(self, x: Tensor, sentences: Packed, causal: bool) -> Tensor:
        return self.around_attention.leave(x, self.attention(self.around_attention.enter(x), sentences, causal))

    def feed_forward(self, x: Tensor) -> Tensor:
        return self.around_feed_forward.leave(x, self.down(self.activation(self.up(self.around_feed_forward.enter(x)))))


class EncoderLayer(Layer):
    def forward(self, x: Tensor, source: Packed) -> Tensor:
        return self.feed_forward(self.attend(x, source, causal=False))


class DecoderLayer(Layer):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.source_attention, self.around_source = SourceAttention(spec.width, spec.heads), Residual(spec)

    def forward(self, y: Tensor, target: Packed, keys_values: Tensor, mask: Tensor) -> Tensor:
        y = self.attend(y, target, causal=True)
        y = self.around_source.leave(y, self.source_attention(self.around_source.enter(y), target, keys_values, mask))
        return self.feed_forward(y)

    def decode_step(
        self, y: Tensor, past: Tensor | None, step: int, keys_values: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        attended, grown = self.attention.decode_step(self.around_attention.enter(y), past, step)
        y = self.around_attention.leave(y, attended)
        y = self.around_source.leave(
            y, self.source_attention.decode_step(self.around_source.enter(y), keys_values, mask)
        )
        return self.feed_forward(y), grown


@dataclass
class Cache:
    """For each decoder layer, the sources' keys and values, and those of the beams' own past."""

    summary: Tensor
    mask: Tensor
    source: list[Tensor]
    past: list[Tensor]
    steps: int = 0

    def select(self, sentences: Tensor | None, beams: Tensor) -> Cache:
        past = [x.index_select(0, beams) for x in self.past]
        if sentences is None:
            return replace(self, past=past)
        source = [x.index_select(0, sentences) for x in self.source]
        return Cache(self.summary[sentences], self.mask[sentences], source, past, self.steps)


class Transformer(Model):
    """Its layers are numbered through the encoder and on through the decoder."""

    def __init__(self, spec: ModelSpec, layers: range, output_rows: range) -> None:
        super().__init__(spec, layers, output_rows)
        split, pre = spec.encoder_layers, spec.norm == "pre"
        self.encoder: Any = nn.ModuleDict({str(i): EncoderLayer(spec) for i in layers if i < split})
        self.decoder: Any = nn.ModuleDict({str(i - split): DecoderLayer(spec) for i in layers if i >= split})
        self.encoder_norm = nn.LayerNorm(spec.width) if pre and split - 1 in layers else nn.Identity()
        self.decoder_norm = nn.LayerNorm(spec.width) if pre and spec.layers - 1 in layers else nn.Identity()

    def _place(self, embedded: Tensor, positions: Tensor | int, longest: int) -> Tensor:
        table = sinusoids(256 * (longest // 256 + 1), self.spec.width, embedded.dtype, embedded.device)
        return self.dropout(torch.add(table[positions], embedded, alpha=math.sqrt(self.spec.width)))

    def _embed_source(self, source: Packed) -> Tensor:
        return self._place(self.look_up_source(source.tokens), source.positions, source.longest)

    def _embed_target(self, target: Packed) -> Tensor:
        return self._place(self.look_up_target(target.tokens), target.positions, target.longest)

    def _run_encoder(self, x: Tensor, source: Packed) -> Tensor:
        for layer in self.encoder.values():
            x = layer(x, source)
        return self.encoder_norm(x)

    def _run_decoder(self, y: Tensor, target: Packed, keys_values: list[Tensor], mask: Tensor) -> Tensor:
        for layer, projected in zip(self.decoder.values(), keys_values, strict=True):
            y = layer(y, target, projected, mask)
        return self.decoder_norm(y)

    def _project(self, encoded: Tensor, source: Packed) -> list[Tensor]:
        return [layer.source_attention.project(encoded, source) for layer in self.decoder.values()]

    def forward(self, source: Packed, target: Packed, states: tuple[Tensor, Tensor] | None) -> tuple[Tensor, Tensor]:
        x, y = states or (self._embed_source(source), self._embed_target(target))
        x = self._run_encoder(x, source)
        return x, self._run_decoder(y, target, self._project(x, source), source.mask)

    def encode(self, source: Packed) -> Cache:
        x = self._run_encoder(self._embed_source(source), source)
        mean = source.pad(x).sum(1) / source.mask.sum((1, 2, 3))[:, None]
        return Cache(mean, source.mask, self._project(x, source), [])

    def decode(self, target: Packed, memory: Any) -> Tensor:
        return self._run_decoder(self._embed_target(target), target, memory.source, memory.mask)

    def decode_step(self, tokens: Tensor, memory: Any) -> Tensor:
        y = self._place(self.look_up_target(tokens), memory.steps, memory.steps)
        pasts, memory.past = memory.past or [None] * len(self.decoder), []
        for layer, past, keys_values in zip(self.decoder.values(), pasts, memory.source, strict=True):
            y, grown = layer.decode_step(y, past, memory.steps, keys_values, memory.mask)
            memory.past.append(grown)
        memory.steps += 1
        return self.decoder_norm(y)
