"""A language model's self-attention: causal, with grouped queries, and perhaps a sliding window and a soft cap."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from raynmt.models.attention import Attention
from raynmt.models.kernels import prompt_attention, varlen_attention
from raynmt.models.key_value_cache import KeyValueCache
from raynmt.models.layers import Linear
from raynmt.models.norms import make_norm
from raynmt.models.output_layer import soft_capped
from raynmt.models.packing import Packed
from raynmt.models.prompt_packing import AnyPrompts, PackedPrompts, VarlenPrompts
from raynmt.models.spec import ModelSpec


def _visible(is_token: Tensor, queries: int, window: int | None) -> Tensor:
    """[sequences, 1, queries, keys]: what the last `queries` of the keys `is_token` [sequences, keys] see.

    Padding sees itself, so that no softmax is empty.
    """
    places = torch.arange(is_token.shape[1], device=is_token.device)
    distances = places[-queries:, None] - places
    is_near = (distances > 0) & (distances < window) if window else distances > 0
    return (is_near & is_token[:, None, None]) | (distances == 0)


class GroupedQueryAttention(Attention):
    """States are [rows, width]. `rotations` are always those of the rows' positions."""

    def __init__(self, spec: ModelSpec, is_local: bool) -> None:
        super().__init__(spec)
        self.query_key_value = Linear(spec.width, sum(spec.query_key_value_rows), spec.has_bias("query_key_value"))
        self.out = Linear(spec.attention_width, spec.width, spec.has_bias("out"))
        self.norm_place, self.soft_cap = spec.query_key_norm, spec.attention_soft_cap
        if self.norm_place:
            self.query_norm, self.key_norm = make_norm(spec, self.head_width), make_norm(spec, self.head_width)
        self.window = spec.sliding_window if is_local else None
        # The kernels divide scores by the root of a head's width, so another scale goes into the queries.
        is_usual_scale = spec.attention_scale is None or math.isclose(spec.attention_scale, self.head_width**-0.5)
        self.query_factor = None if is_usual_scale else (spec.attention_scale or 1) * self.head_width**0.5

    def _adjust(self, projected: Tensor) -> Tensor:
        """Normalize and scale the heads of `projected` [rows, queries + keys + values], as far as this model does."""
        if not (self.norm_place or self.query_factor):
            return projected
        by_head = projected.unflatten(1, (-1, self.head_width))
        query, key, value = by_head.split([self.heads, self.key_heads, self.key_heads], dim=1)
        if self.norm_place:
            dtype = self.query_norm.weight.dtype
            query, key = self.query_norm(query.to(dtype)), self.key_norm(key.to(dtype))
        if self.query_factor:
            query = query * self.query_factor
        return torch.cat([query.to(value.dtype), key.to(value.dtype), value], dim=1).flatten(1)

    def _project(self, x: Tensor, rotations: Tensor) -> tuple[Tensor, Tensor | None]:
        """[rows, queries + keys + values], and the rotations if they are still to be applied, which a kernel can do."""
        if self.norm_place == "after_rotation":
            return self._adjust(self._rotate(self.query_key_value(x), rotations)), None
        return self._adjust(self.query_key_value(x)), rotations

    def _split(self, projected: Tensor) -> tuple[Tensor, Tensor]:
        """[..., queries + keys + values] -> [..., heads, head width] and [..., 2, key heads, head width]."""
        query, key_value = projected.tensor_split([self.attention_width], dim=-1)
        return query.unflatten(-1, (self.heads, -1)), key_value.unflatten(-1, (2, self.key_heads, -1))

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool = False) -> Tensor:
        """The heads that share a key are taken as further queries of one head, so that no key is copied."""
        assert mask is not None and not causal
        group = self.heads // self.key_heads
        query = query.unflatten(2, (self.key_heads, group)).transpose(2, 3).flatten(1, 2)
        mask = mask.repeat_interleave(group, dim=2)
        if self.soft_cap:
            scores = torch.einsum("sqhd,skhd->shqk", query, key) * self.head_width**-0.5
            scores = soft_capped(scores.to(torch.promote_types(scores.dtype, torch.float32)), self.soft_cap)
            weights = scores.masked_fill(~mask, -math.inf).softmax(3)
            context = torch.einsum("shqk,skhd->sqhd", weights.to(value.dtype), value)
        else:
            context = super()._attend(query, key, value, mask)
        return context.unflatten(1, (-1, group)).transpose(2, 3).flatten(2, 3)

    def _attend_padded(self, projected: Tensor, packed: PackedPrompts) -> tuple[Tensor, Tensor]:
        """The context [rows, queries], and the keys and values [examples, longest, 2, key heads, head width]."""
        # Unlike indexing, an embedding sums the gradients of the prefix's copies in a fixed order on a GPU.
        query, keys_values = self._split(F.embedding(packed.padded_rows, projected))
        mask = _visible(packed.is_token, packed.longest, self.window)
        key, value = keys_values.unbind(2)
        context = self._attend(query, key, value, mask).reshape(-1, self.attention_width)
        return F.pad(context, (0, 0, 0, 1)).index_select(0, packed.places), keys_values

    def forward(self, x: Tensor, packed: AnyPrompts, rotations: Tensor) -> Tensor:
        projected, pending = self._project(x, rotations)
        if isinstance(packed, VarlenPrompts):
            ranges = packed.local_ranges if self.window else packed.ranges
            options = varlen_attention.Options(
                self.heads, self.key_heads, self.head_width**-0.5, True, packed.shared, self.soft_cap or 0.0
            )
            return self.out(varlen_attention.attend([self._rotate(projected, pending)], ranges, ranges, options))
        heads = prompt_attention.Heads(self.heads, self.key_heads, self.head_width)
        if not self.soft_cap and not (self.window and packed.window) and prompt_attention.supports(projected, heads):
            return self.out(prompt_attention.attend(projected, packed.spans, pending, heads))
        return self.out(self._attend_padded(self._rotate(projected, pending), packed)[0])

    def prefill(self, x: Tensor, packed: PackedPrompts, rotations: Tensor, cache: KeyValueCache, layer: int) -> Tensor:
        """Read the prompts into this `layer` of the `cache`."""
        context, keys_values = self._attend_padded(self._rotate(*self._project(x, rotations)), packed)
        cache.write_prompts(layer, keys_values)
        return self.out(context)

    def decode(self, x: Tensor, target: Packed, rotations: Tensor, cache: KeyValueCache, layer: int) -> Tensor:
        """Read one whole target after each prompt. The `cache` holds only the prompts, and does not change."""
        query, own = self._split(target.pad(self._rotate(*self._project(x, rotations))))
        key, value = torch.cat([cache.layers[layer][:, : cache.prompt_steps], own], dim=1).unbind(2)
        mask = _visible(torch.cat([cache.visible[:, 0], target.mask[:, 0, 0]], dim=1), target.longest, self.window)
        return self.out(target.unpad(self._attend(query, key, value, mask)))

    def decode_step(self, x: Tensor, rotations: Tensor, cache: KeyValueCache, layer: int) -> Tensor:
        """Attend from one more token on each beam. `cache.begin_step` must have been called."""
        query, key_value = self._split(self._rotate(*self._project(x, rotations)))
        keys_values, mask = cache.write(layer, key_value), cache.visible[:, None]
        if self.window and cache.steps > self.window:
            mask = mask & (cache.entry_steps >= cache.steps - self.window)[:, None, None]
        if not self.soft_cap:
            return self.out(self._attend_from_beams(query.flatten(1), keys_values, mask))
        key, value = keys_values.unbind(2)
        return self.out(self._attend(query.unflatten(0, (len(key), -1)), key, value, mask).reshape(len(x), -1))
