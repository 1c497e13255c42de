"""Guided alignment (Chen et al. 2016; Garg et al. 2019): a loss that tells cross-attention where to look.

It is the cross-entropy from a word aligner's posteriors to the attention of half the heads in each decoder layer. Only
its gradient is computed, within each layer, so the engine needs no second loss on any pipeline stage.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import FunctionCtx

from raynmt.models.alignment import Alignment
from raynmt.models.packing import to_device
from raynmt.models.ragged import Ragged
from raynmt.models.spec import ModelSpec


@dataclass(frozen=True)
class Guide:
    """An `Alignment` on the device. Both are [packed target tokens, links], and `rows` are of the packed source."""

    rows: Tensor
    weights: Tensor

    @classmethod
    def of(
        cls, alignment: Alignment, source: Ragged, size: int, spec: ModelSpec, device: torch.device, dtype: torch.dtype
    ) -> Guide:
        """`source` has no special tokens, and `size` is the number of packed target tokens."""
        tokens, sentences, places = spec.tokens, alignment.places.rows(), alignment.places.values
        lengths, special = source.lengths[sentences, None], len(tokens.source_prefix) + len(tokens.source_suffix)
        if spec.reverse_source:
            places = np.where(places < lengths, lengths - 1 - places, places)
        places = np.minimum(places + len(tokens.source_prefix), lengths + special - 1)
        own_rows = np.arange(len(places)) + (sentences + 1) * len(tokens.forced_prefix)
        rows, weights = np.zeros((size, places.shape[1]), np.int64), np.zeros((size, places.shape[1]))
        rows[own_rows] = places + (source.starts[sentences] + sentences * special)[:, None]
        weights[own_rows] = alignment.weights.values / (guided_heads(spec.heads) * spec.decoder_layers)
        return cls(to_device(rows, device), to_device(weights, device).to(dtype))


def guided_heads(heads: int) -> int:
    """So many of a layer's first heads are guided. The others are free to attend to context."""
    return max(1, heads // 2)


class _AddLoss(torch.autograd.Function):
    @staticmethod
    def forward(context: FunctionCtx, x: Tensor, loss: Tensor) -> Tensor:
        return x.clone()

    @staticmethod
    def backward(context: FunctionCtx, gradient: Tensor) -> tuple[Tensor, Tensor]:
        return gradient, gradient.new_ones(())


def with_guidance(x: Tensor, scaled_query: Tensor, key: Tensor, mean_key: Tensor, guide: Guide) -> Tensor:
    """`x`, with a backward pass that also gives the queries and the keys the gradient of the loss.

    The loss of a query is its scores' log-sum-exp less its aligned keys' scores. Fused attention gives no gradient of a
    log-sum-exp, but `query . mean_key` has the same one, if `mean_key` is the attention's average of the keys, with the
    attention itself held constant. Those two are [target tokens, guided width], and `key` [source tokens, the same].
    """
    weights = guide.weights[:, :, None]
    aligned_key = (F.embedding(guide.rows, key.to(weights.dtype)) * weights).sum(1)
    return _AddLoss.apply(x, (scaled_query * (mean_key * weights.sum(1) - aligned_key)).sum().to(x.dtype))
