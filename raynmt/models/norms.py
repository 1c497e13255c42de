"""The norms that a `ModelSpec` can describe."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raynmt.models.spec import ModelSpec

Norm = nn.LayerNorm | nn.RMSNorm


class OffsetRMSNorm(nn.RMSNorm):
    """Gemma's norm, whose gain is `offset + weight`. In bfloat16 that sum would lose most of the weight's digits."""

    def __init__(self, width: int, epsilon: float, offset: float) -> None:
        super().__init__(width, eps=epsilon)
        self.offset = offset
        with torch.no_grad():
            self.weight.sub_(offset)

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, gain(self), self.eps)


def gain(norm: Norm) -> Tensor:
    """[width]: what the normalized states are multiplied by."""
    return norm.weight + norm.offset if isinstance(norm, OffsetRMSNorm) else norm.weight


def make_norm(spec: ModelSpec, width: int | None = None) -> Norm:
    width = width or spec.width
    if spec.norm_offset:
        return OffsetRMSNorm(width, spec.norm_epsilon, spec.norm_offset)
    return (nn.RMSNorm if spec.norm_kind == "rms" else nn.LayerNorm)(width, eps=spec.norm_epsilon)
