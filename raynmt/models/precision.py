"""Which number format a device computes in."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Precision:
    """Weights and sums are kept in `weights`; matrix products run in `compute`."""

    weights: torch.dtype
    compute: torch.dtype

    @classmethod
    def named(cls, name: str, device: torch.device) -> "Precision":
        """`auto` is what suits this one device. Ranks that train together must still agree on one.

        It is never float16, in whose narrow range the activations of some models, such as T5, overflow.
        """
        if name == "auto":
            name = "bfloat16" if _has_bfloat16(device) else "float32"
        compute = getattr(torch, name)
        return cls(torch.promote_types(compute, torch.float32), compute)

    @classmethod
    def for_decoding(cls, name: str, device: torch.device) -> "Precision":
        """`auto` is float32 on a CPU, so that a translation does not depend on the rest of its batch."""
        return cls.named("float32" if name == "auto" and device.type == "cpu" else name, device)

    def autocast(self, device: torch.device) -> torch.autocast:
        is_mixed = self.compute != self.weights
        return torch.autocast(device.type, self.compute if is_mixed else None, enabled=is_mixed)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported())
