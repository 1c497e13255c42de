"""The dtypes in which a model is held, computed, sent and saved."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Precision:
    """Each dtype is a choice of its own. `named` gives the usual ones, in which only `compute` may be narrow."""

    weights: torch.dtype
    """Of the parameters and the optimizer's state, and so of checkpoints, which must hold those exactly."""
    compute: torch.dtype
    """Of matrix products."""
    gradients: torch.dtype
    """Of the buffer in which the parameters' gradients are accumulated."""
    traffic: torch.dtype
    """Of the activations and gradients that ranks send each other. Weights are always sent as they are."""
    files: torch.dtype
    """Of the weights in a model folder."""

    @classmethod
    def named(cls, name: str, device: torch.device) -> "Precision":
        """`auto` is what suits this one device. Ranks that train together must still agree on one.

        It is never float16, in whose narrow range the activations of some models, such as T5, overflow.
        """
        if name == "auto":
            name = "bfloat16" if _has_bfloat16(device) else "float32"
        compute = getattr(torch, name)
        wide = torch.promote_types(compute, torch.float32)
        return cls(weights=wide, compute=compute, gradients=wide, traffic=wide, files=wide)

    @classmethod
    def for_decoding(cls, name: str, device: torch.device) -> "Precision":
        """`auto` is float32 on a CPU, so that a translation does not depend on the rest of its batch."""
        return cls.named("float32" if name == "auto" and device.type == "cpu" else name, device)

    @property
    def loss(self) -> torch.dtype:
        """The dtype of the loss and the gradient norm, which are sums of many terms: at least float32."""
        return torch.promote_types(self.weights, torch.float32)

    def autocast(self, device: torch.device) -> torch.autocast:
        is_mixed = self.compute != self.weights
        return torch.autocast(device.type, self.compute if is_mixed else None, enabled=is_mixed)


def compute_dtype(x: torch.Tensor) -> torch.dtype:
    """The dtype that a matrix product with `x` has now."""
    kind = x.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported())
