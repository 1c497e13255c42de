"""The Transformer's encoder and decoder layers, in all the variants that a `ModelSpec` can describe."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raynmt.models.attention import CrossAttention, SelfAttention
from raynmt.models.base import Model
from raynmt.models.guided_alignment import Guide
from raynmt.models.kernels import add_norm, gated, relu_feed_forward
from raynmt.models.kernels import residual as residual_kernel
from raynmt.models.key_value_cache import KeyValueCache
from raynmt.models.layers import Dropout, Linear
from raynmt.models.norms import make_norm
from raynmt.models.packing import AnyPacked, Packed
from raynmt.models.precision import compute_dtype
from raynmt.models.spec import ModelSpec

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu_,
    "gelu": F.gelu,
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
    "swish": F.silu,
}


class Unsummed(NamedTuple):
    """The states `x + dropout(branch)`, before that sum is taken.

    Compiled layers hand their states on like this, so that each sum is fused with the norm that reads it.
    """

    x: Tensor
    branch: Tensor

    @staticmethod
    def of(x: Tensor) -> "Unsummed":
        """These states, with nothing yet to add. The zeros are like a real branch, so one compilation serves both."""
        return Unsummed(x, torch.zeros_like(x, dtype=compute_dtype(x), requires_grad=x.requires_grad))

    def normalized(self, dropout: Dropout, norm: nn.Module) -> tuple[Tensor, Tensor]:
        """The sum, and its norm in the dtype of `branch`."""
        if isinstance(norm, nn.LayerNorm | nn.RMSNorm) and add_norm.supports(self.x):
            return add_norm.add_and_normalize(self.x, self.branch, dropout, norm)
        total = self.x + dropout(self.branch)
        return total, norm(total).to(self.branch.dtype)


States = TypeVar("States", Tensor, Unsummed)


class Residual(nn.Module):
    """The norm and the dropout around a sublayer: the norm comes before the sublayer, or after the residual sum.

    A sandwich (Ding et al. 2021) has a second norm, on the sublayer's output.
    """

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.norm = make_norm(spec)
        self.output_norm = make_norm(spec) if spec.norm == "sandwich" else None
        self.dropout = Dropout(spec.dropout)
        self.normalize_before = spec.norm != "post"

    def _normalize_output(self, branch: Tensor) -> Tensor:
        return branch if self.output_norm is None else self.output_norm(branch.to(self.output_norm.weight.dtype))

    def forward(self, x: States, sublayer: Callable[..., Tensor], *arguments: object) -> States:
        if isinstance(x, Unsummed):
            total, normed = x.normalized(self.dropout, self.norm)
            return Unsummed(total, self._normalize_output(sublayer(normed, *arguments)).to(normed.dtype))
        if not self.normalize_before:
            return self.norm(x + self.dropout(sublayer(x, *arguments)))
        if residual_kernel.supports(x):
            x, normed = residual_kernel.normalize(x, self.norm)
            return residual_kernel.add_dropped(
                x, sublayer(normed, *arguments), self.dropout.active_rate, self.output_norm
            )
        return x + self.dropout(self._normalize_output(sublayer(self.norm(x), *arguments)))


class Layer(nn.Module):
    """Self-attention and the feed-forward block. States are [tokens, width] throughout."""

    def __init__(self, spec: ModelSpec, attention: nn.Module) -> None:
        super().__init__()
        has_bias = spec.has_bias("feed_forward")
        self.attention = attention
        self.around_attention = Residual(spec)
        self.gate = Linear(spec.width, spec.inner, has_bias) if spec.gated_feed_forward else None
        self.up = Linear(spec.width, spec.inner, has_bias)
        self.down = Linear(spec.inner, spec.width, has_bias)
        self.activation_name, self.activation = spec.activation, _ACTIVATIONS[spec.activation]
        self.around_feed_forward = Residual(spec)

    def feed_forward(self, x: Tensor) -> Tensor:
        is_plain_relu = self.gate is None and self.activation is F.relu_
        if torch.compiler.is_compiling() and is_plain_relu and relu_feed_forward.supports(x, self.up):
            return relu_feed_forward.feed_forward(x, self.up, self.down)
        if self.gate is None:
            return self.down(self.activation(self.up(x)))
        gate, up = self.gate(x), self.up(x)
        if gated.supports(gate, self.activation_name):
            return self.down(gated.apply(gate, up, self.activation_name))
        return self.down(self.activation(gate) * up)  # Shazeer 2020, equation 6.


def run_stack(
    model: Model, layers: Sequence[tuple[nn.Module, tuple[object, ...]]], norm: nn.Module, x: Tensor
) -> Tensor:
    """Run consecutive `layers` of the model, each with its further arguments, and then the `norm` after them."""
    if not (layers and model.is_compiled and model.training and model.spec.norm != "post"):
        for layer, arguments in layers:
            x = model.run_layer(layer, x, *arguments)
        return norm(x)
    states = Unsummed.of(x)
    for layer, arguments in layers:
        states = model.run_layer(layer, states, *arguments)
    total, normed = model.run_compiled(Unsummed.normalized, states, model.dropout, norm)
    return total if isinstance(norm, nn.Identity) else normed


class EncoderLayer(Layer):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec, SelfAttention(spec, causal=False))

    def forward(self, x: States, source: AnyPacked, bias: Tensor | None, rotations: Tensor | None) -> States:
        x = self.around_attention(x, self.attention, source, bias, rotations)
        return self.around_feed_forward(x, self.feed_forward)


class DecoderLayer(Layer):
    attention: SelfAttention

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec, SelfAttention(spec, causal=True))
        self.source_attention = CrossAttention(spec)
        self.around_source = Residual(spec)

    def forward(
        self,
        y: States,
        target: AnyPacked,
        bias: Tensor | None,
        rotations: Tensor | None,
        encoded: Tensor,
        source: AnyPacked,
        guide: Guide | None,
    ) -> States:
        y = self.around_attention(y, self.attention, target, bias, rotations)
        y = self.around_source(y, self.source_attention, target, encoded, source, guide)
        return self.around_feed_forward(y, self.feed_forward)

    def decode(
        self,
        y: Tensor,
        target: Packed,
        bias: Tensor | None,
        rotations: Tensor | None,
        keys_values: Tensor,
        mask: Tensor,
    ) -> Tensor:
        """The same for a source whose keys and values have been projected."""
        y = self.around_attention(y, self.attention, target, bias, rotations)
        y = self.around_source(y, self.source_attention.decode, target, keys_values, mask)
        return self.around_feed_forward(y, self.feed_forward)

    def decode_step(
        self,
        y: Tensor,
        cache: KeyValueCache,
        layer: int,
        own_mask: Tensor | None,
        rotations: Tensor | None,
        keys_values: Tensor,
        mask: Tensor,
    ) -> Tensor:
        """The states of one more token on each beam. Its keys and values are added to this `layer` of the `cache`."""
        y = self.around_attention(y, self.attention.decode_step, cache, layer, own_mask, rotations)
        y = self.around_source(y, self.source_attention.decode_step, keys_values, mask)
        return self.around_feed_forward(y, self.feed_forward)
