"""Multi-head attention (Vaswani et al. 2017, section 3.2) over packed sentences, and over beams with a cache."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from raynmt.models.guided_alignment import Guide, guided_heads, with_guidance
from raynmt.models.kernels import attention as attention_kernel
from raynmt.models.kernels import beam_attention, varlen_attention
from raynmt.models.key_value_cache import KeyValueCache
from raynmt.models.layers import Linear
from raynmt.models.packing import AnyPacked, Packed, VarlenPacked
from raynmt.models.positions import rotate
from raynmt.models.spec import ModelSpec

# From the H100 on, torch would choose cuDNN, which plans each new shape at length. Most batches have a new one.
_CUDA_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Attention(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.heads, self.attention_width = spec.heads, spec.attention_width
        self.key_heads, self.head_width = spec.key_value_heads or spec.heads, spec.attention_width // spec.heads
        self.scale = None if spec.scale_attention else 1.0  # None is torch's 1 / sqrt(head width).

    def _attend_varlen(
        self, projections: list[Tensor], query_ranges: Tensor, key_ranges: Tensor, causal: bool
    ) -> Tensor:
        heads = projections[0].shape[1] // self.head_width if len(projections) > 1 else self.heads
        options = varlen_attention.Options(heads, heads, self.scale or self.head_width**-0.5, causal)
        return varlen_attention.attend(projections, query_ranges, key_ranges, options)

    def _uses_kernel(self, query: Tensor) -> bool:
        return self.scale is None and attention_kernel.supports(query, self.heads)

    def _rotate(self, projected: Tensor, rotations: Tensor | None) -> Tensor:
        """Turn the queries and the keys in `projected` [tokens, queries + keys + values]."""
        if rotations is None:
            return projected
        if not torch.is_grad_enabled() and beam_attention.can_rotate(projected, self.key_heads, self.head_width):
            return beam_attention.rotate_(projected, rotations, self.key_heads)
        queries_keys, values = projected.unflatten(1, (-1, self.head_width)).split(self.heads + self.key_heads, dim=1)
        return torch.cat([rotate(queries_keys, rotations), values], dim=1).flatten(1)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool = False) -> Tensor:
        """`query`, `key`, `value` and the result are [sentences, length, heads, head width].

        `mask` broadcasts to [sentences, heads, queries, keys]. It is true at visible keys, or is added to the scores.
        """
        query, key, value = (x.transpose(1, 2) for x in (query, key, value))
        if query.is_cuda:
            with sdpa_kernel(_CUDA_BACKENDS):
                context = F.scaled_dot_product_attention(query, key, value, mask, is_causal=causal, scale=self.scale)
        elif query.dtype == torch.bfloat16:
            # At the length of a sentence, a CPU's bfloat16 kernels are slower than its float32 ones.
            query, key, value = query.float(), key.float(), value.float()
            with torch.autocast("cpu", enabled=False):
                context = F.scaled_dot_product_attention(query, key, value, mask, is_causal=causal, scale=self.scale)
        else:
            context = F.scaled_dot_product_attention(query, key, value, mask, is_causal=causal, scale=self.scale)
        return context.transpose(1, 2)

    def _attend_from_beams(self, query: Tensor, keys_values: Tensor, mask: Tensor | None) -> Tensor:
        """[groups x beams, width] -> the same. `keys_values` is [groups, entries, 2, heads, head width].

        A group's beams are treated as one sequence of queries, so its keys are never copied for each beam.
        """
        if self.scale is None and beam_attention.supports(query, keys_values, mask):
            return beam_attention.attend(query, keys_values, mask)
        key, value = keys_values.unbind(2)
        by_group = query.view(len(key), -1, self.heads, self.head_width)
        return self._attend(by_group, key, value, mask).reshape(query.shape)


class SelfAttention(Attention):
    def __init__(self, spec: ModelSpec, causal: bool) -> None:
        super().__init__(spec)
        self.causal = causal
        self.query_key_value = Linear(spec.width, 3 * spec.attention_width, spec.linear_bias)
        self.out = Linear(spec.attention_width, spec.width, spec.linear_bias)

    def forward(self, x: Tensor, packed: AnyPacked, bias: Tensor | None, rotations: Tensor | None = None) -> Tensor:
        """[tokens, width] -> the same. `rotations` are those of the tokens' positions, under RoPE.

        A `bias` is added to the scores, and must itself hide what may not be seen.
        """
        projected = self.query_key_value(x)
        if isinstance(packed, Packed) and bias is None and self._uses_kernel(projected[:, : self.attention_width]):
            context = attention_kernel.attend_to_self(projected, packed.spans, self.heads, self.causal, rotations)
            return self.out(context)
        projected = self._rotate(projected, rotations)
        if isinstance(packed, VarlenPacked):
            assert bias is None
            return self.out(self._attend_varlen([projected], packed.own_ranges, packed.own_ranges, self.causal))
        query, key, value = packed.pad(projected).unflatten(2, (3, self.heads, -1)).unbind(2)
        if bias is not None:
            context = self._attend(query, key, value, bias)
        elif self.causal:  # Padding follows a sentence, so the causal mask hides it too.
            context = self._attend(query, key, value, None, causal=True)
        else:
            context = self._attend(query, key, value, packed.mask)
        return self.out(packed.unpad(context))

    def decode_step(
        self, x: Tensor, cache: KeyValueCache, layer: int, mask: Tensor | None, rotations: Tensor | None
    ) -> Tensor:
        """Attend from `x` [beams, width] to itself and to the earlier steps. `mask` is from `cache.begin_step`."""
        projected = self._rotate(self.query_key_value(x), rotations).view(len(x), 3, self.heads, -1)
        keys_values = cache.write(layer, projected[:, 1:])
        return self.out(self._attend_from_beams(projected[:, 0].flatten(1), keys_values, mask))


class CrossAttention(Attention):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.query = Linear(spec.width, spec.attention_width, spec.linear_bias)
        self.key_value = Linear(spec.width, 2 * spec.attention_width, spec.linear_bias)
        self.out = Linear(spec.attention_width, spec.width, spec.linear_bias)

    def project(self, encoded: Tensor, source: Packed) -> Tensor:
        """[source tokens, width] -> keys and values [sentences, longest, 2, heads, head width]."""
        return source.pad(self.key_value(encoded)).unflatten(2, (2, self.heads, -1))

    def forward(
        self, x: Tensor, target: AnyPacked, encoded: Tensor, source: AnyPacked, guide: Guide | None = None
    ) -> Tensor:
        """[target tokens, width] -> the same, in training, where the keys and values of `encoded` are used once."""
        query, key_value = self.query(x), self.key_value(encoded)
        if isinstance(target, Packed) and isinstance(source, Packed) and self._uses_kernel(query):
            return self.out(attention_kernel.attend(query, target.spans, key_value, source.spans, self.heads, guide))
        context = self._attend_packed(query, target, key_value, source)
        if guide is not None:
            width = guided_heads(self.heads) * self.head_width
            query, key = query[:, :width], key_value[:, :width]
            mean_key = self._attend_packed(
                query.detach().contiguous(), target, torch.cat([key.detach(), key], 1), source
            )
            context = with_guidance(context, query * (self.scale or self.head_width**-0.5), key, mean_key, guide)
        return self.out(context)

    def _attend_packed(self, query: Tensor, target: AnyPacked, key_value: Tensor, source: AnyPacked) -> Tensor:
        """`query` and the result are [target tokens, some heads' width], and `key_value` [source tokens, twice it]."""
        if isinstance(target, VarlenPacked) or isinstance(source, VarlenPacked):
            assert isinstance(target, VarlenPacked) and isinstance(source, VarlenPacked)
            return self._attend_varlen([query, key_value], target.other_ranges, source.other_ranges, causal=False)
        keys_values = source.pad(key_value).unflatten(2, (2, -1, self.head_width))
        return self._attend_padded(query, target, keys_values, source.mask)

    def decode(self, x: Tensor, target: Packed, keys_values: Tensor, mask: Tensor) -> Tensor:
        """The same with `keys_values` from `project`. `mask` is the source's."""
        return self.out(self._attend_padded(self.query(x), target, keys_values, mask))

    def _attend_padded(self, query: Tensor, target: Packed, keys_values: Tensor, mask: Tensor) -> Tensor:
        key, value = keys_values.unbind(2)
        query = target.pad(query).unflatten(2, (-1, self.head_width))
        return target.unpad(self._attend(query, key, value, mask))

    def decode_step(self, x: Tensor, keys_values: Tensor, mask: Tensor) -> Tensor:
        """[sentences x beams, width] -> the same."""
        return self.out(self._attend_from_beams(self.query(x), keys_values, mask))
