"""Multi-head attention (Vaswani et al. 2017, section 3.2) over packed sentences, and over beams with a cache."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raynmt.models import attention_kernel
from raynmt.models.layers import Linear
from raynmt.models.packing import Packed

_GROWTH = 4


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, causal: bool = False) -> Tensor:
    """All are [sentences, length, heads, head width], and so is the result."""
    query, key, value = (x.transpose(1, 2) for x in (query, key, value))
    if query.dtype == torch.bfloat16 and not query.is_cuda:
        # At the length of a sentence, a CPU's bfloat16 kernels lose to float32.
        with torch.autocast("cpu", enabled=False):
            mixed = F.scaled_dot_product_attention(query.float(), key.float(), value.float(), mask, is_causal=causal)
    else:
        mixed = F.scaled_dot_product_attention(query, key, value, mask, is_causal=causal)
    return mixed.transpose(1, 2)


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query_key_value = Linear(width, 3 * width)
        self.out = Linear(width, width)

    def forward(self, x: Tensor, sentences: Packed, causal: bool) -> Tensor:
        """[tokens, width] -> the same. Padding follows a sentence, so the causal mask hides it too."""
        projected, width = self.query_key_value(x), x.shape[1]
        if attention_kernel.serves(projected[:, :width], self.heads):
            (query, key_value), spans = projected.split([width, 2 * width], 1), sentences.spans
            return self.out(attention_kernel.attend(query, spans, key_value, spans, self.heads, causal))
        query, key, value = sentences.pad(projected).unflatten(2, (3, self.heads, -1)).unbind(2)
        return self.out(sentences.unpad(_attend(query, key, value, None if causal else sentences.mask, causal)))

    def decode_step(self, x: Tensor, past: Tensor | None, step: int) -> tuple[Tensor, Tensor]:
        """`x` is [beams, width] and `past` [beams, `step` or more, 2, heads, head width]. Returns both, a step later.

        `past` grows by several steps at once, and is written in place, so that most steps do not copy it.
        """
        projected = self.query_key_value(x).view(len(x), 1, 3, self.heads, -1)
        if past is None or step == past.shape[1]:
            room = projected[:, :, 1:].expand(-1, _GROWTH, -1, -1, -1)
            past = torch.cat([room] if past is None else [past, room], dim=1)
        past[:, step] = projected[:, 0, 1:]
        key, value = past[:, : step + 1].unbind(2)
        return self.out(_attend(projected[:, :, 0], key, value).flatten(1)), past


class SourceAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = Linear(width, width)
        self.key_value = Linear(width, 2 * width)
        self.out = Linear(width, width)

    def project(self, encoded: Tensor, source: Packed) -> Tensor:
        """[source tokens, width] -> keys and values [sentences, longest, 2, heads, head width]."""
        return source.pad(self.key_value(encoded)).unflatten(2, (2, self.heads, -1))

    def forward(self, x: Tensor, target: Packed, keys_values: Tensor, mask: Tensor) -> Tensor:
        query = self.query(x)
        if attention_kernel.serves(query, self.heads):
            spans = np.stack([np.arange(len(mask)) * mask.shape[3], mask.numpy().sum((1, 2, 3))], axis=1)
            rows = keys_values.flatten(2).flatten(0, 1)
            return self.out(attention_kernel.attend(query, target.spans, rows, spans, self.heads, causal=False))
        key, value = keys_values.unbind(2)
        return self.out(target.unpad(_attend(target.pad(query).unflatten(2, (self.heads, -1)), key, value, mask)))

    def decode_step(self, x: Tensor, keys_values: Tensor, mask: Tensor) -> Tensor:
        """A sentence's beams ask as one sequence of queries, so its keys are never copied for each beam."""
        key, value = keys_values.unbind(2)
        query = self.query(x).view(len(key), -1, *key.shape[2:])
        return self.out(_attend(query, key, value, mask).reshape(x.shape))
