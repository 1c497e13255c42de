"""Layers that both architectures use. Their parameters start empty: see `initialization`."""

import functools
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raynmt.models.deferred_gradients import DeferredGradients
from raynmt.models.frozen_linear import adapted_linear, converting_linear, frozen_linear
from raynmt.models.kernels import product
from raynmt.models.lora_spec import AdaptedPart, LoraSpec
from raynmt.models.precision import compute_dtype


@functools.cache
def _smallest_for_onednn() -> float:
    """The size from which a matrix is better left to oneDNN than to torch's default, MKL.

    On AMD's CPUs MKL ignores AVX-512, and is slow on few rows once the matrix outgrows the cache. On Intel's it is as
    quick, and keeps no kernel for each number of rows, as oneDNN does.
    """
    if not torch.backends.mkldnn.is_available() or str(torch.cpu.get_capabilities().get("cpu_name")).startswith(
        "Intel"
    ):
        return math.inf
    return {"AVX512": 0, "AVX2": 2**20}.get(torch.backends.cpu.get_cpu_capability(), math.inf)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`. Outside autograd and autocast, a frozen `weight` may be narrower than `x` [tokens, inputs]."""
    if weight.dtype != x.dtype and not torch.is_grad_enabled() and not torch.is_autocast_enabled(x.device.type):
        return converting_linear(x, weight, bias)
    needs_torch = torch.is_grad_enabled() or torch.is_autocast_enabled("cpu")
    if x.is_cpu and x.dtype == torch.float32 and not needs_torch:
        if product.supports(x, weight):
            return product.linear(x, weight, bias)
        if weight.numel() >= _smallest_for_onednn():
            return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def look_up(tokens: Tensor, embedding: Tensor) -> Tensor:
    """[tokens] -> [tokens, width].

    A dense gradient builds and adds a whole second matrix for each micro-batch, which is slow on a CPU. But a GPU adds
    the rows of a sparse one in no fixed order, so that a run would not repeat itself.
    """
    return F.embedding(tokens, embedding, sparse=not embedding.is_cuda)


def add_to_rows(total: Tensor, rows: Tensor, terms: Tensor) -> None:
    """Add `terms[i]` to `total[rows[i]]`, where rows may repeat, with the same rounding each time.

    On a GPU, `index_add_` adds in whatever order its threads arrive, and `index_put_` sorts the rows first.
    """
    terms = terms.to(total.dtype)
    if total.is_cuda:
        total.index_put_((rows,), terms, accumulate=True)
    else:
        total.index_add_(0, rows, terms)


class Linear(nn.Module):
    """[tokens, inputs] -> [tokens, outputs]. Under LoRA its own weights are frozen, in the dtype of their file."""

    def __init__(self, inputs: int, outputs: int, bias: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(outputs, inputs))
        self.bias = nn.Parameter(torch.empty(outputs)) if bias else None
        self.deferred_gradients: DeferredGradients | None = None
        self.is_base = False  # Whether the model has LoRA, be this layer a target or not.
        self.lora: LowRankUpdate | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self.is_base:
            return self._forward_frozen(x)
        if self.deferred_gradients and x.requires_grad and self.weight.requires_grad:
            return self.deferred_gradients.linear(x, self.weight, self.bias)
        return linear(x, self.weight, self.bias)

    def _forward_frozen(self, x: Tensor) -> Tensor:
        """The factors' gradients are never deferred, since they take a small part of the backward pass."""
        lora, dtype = self.lora, compute_dtype(x)
        x, bias = x.to(dtype), None if self.bias is None else self.bias.to(dtype)
        if lora is None:
            return frozen_linear(x, self.weight, bias)
        dropped = lora.dropout(x).to(dtype) if lora.dropout.rate and self.training else None
        a, b = lora.a.to(dtype), lora.b.to(dtype)
        return adapted_linear(x, dropped, a, b, self.weight, bias, lora.bounds, lora.scale)


class LowRankUpdate(nn.Module):
    """LoRA's factors for the `parts` of one linear layer, one after the other.

    So `a` [parts x rank, inputs] takes one product for them all, and they share its dropout. `b` is [rows, rank].
    """

    def __init__(self, spec: LoraSpec, inputs: int, parts: list[AdaptedPart]) -> None:
        super().__init__()
        self.parts, self.scale = parts, spec.scale
        self.bounds = [bound for part in parts for bound in (part.rows.start, part.rows.stop)]
        self.a = nn.Parameter(torch.empty(parts[-1].rows_of_a.stop, inputs))
        self.b = nn.Parameter(torch.empty(parts[-1].rows_of_b.stop, spec.rank))
        self.dropout = Dropout(spec.dropout)


class Dropout(nn.Module):
    """Dropout that draws one random byte per element on a CPU, where torch's own takes a tenth of a step.

    There the rate is rounded to a multiple of 1/256.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate, self._is_suspended = rate, False
        self.rate_tensor: Tensor | None = None  # A compiled layer reads this, whose value may change.

    @property
    def active_rate(self) -> float:
        return self.rate if self.training and not self._is_suspended else 0

    def suspend(self, is_suspended: bool) -> None:
        self._is_suspended = is_suspended
        if self.rate_tensor is not None:
            self.rate_tensor.fill_(0 if is_suspended else self.rate)

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_compiling() and self.rate_tensor is not None:
            rate = self.rate_tensor
            return x * ((torch.rand(x.shape, device=x.device) >= rate) / (1 - rate)) if self.rate else x
        if not self.active_rate:
            return x
        if x.is_cuda:
            return F.dropout(x, self.rate)
        threshold = min(255, max(1, round(self.rate * 256)))
        random_words = torch.empty((x.numel() + 7) // 8, dtype=torch.int64).random_(-(2**63), None)
        random_bytes = random_words.view(torch.uint8)[: x.numel()].view(x.shape)
        kept = random_bytes.ge_(threshold)
        return x * kept.to(x.dtype).mul_(256 / (256 - threshold))
