"""Products of float32 states with a frozen bfloat16 matrix on a CPU, exact to float32.

torch would first write the matrix out in float32, and its BLAS would then copy that again in order to pack it.
"""

import torch
from torch import Tensor

from raynmt.models.kernels import compiler

_SMALLEST_MATRIX = 2**16  # Elements. A smaller one stays in the cache when it is converted.


def _library() -> compiler.Library | None:
    is_tuned = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return compiler.load("mixed_product", torch.bfloat16) if is_tuned else None


def supports(x: Tensor, weight: Tensor) -> bool:
    is_mixed = x.is_cpu and x.dtype == torch.float32 and weight.dtype == torch.bfloat16
    return is_mixed and weight.is_contiguous() and weight.numel() >= _SMALLEST_MATRIX and _library() is not None


def multiply(x: Tensor, weight: Tensor, transposes: bool, out: Tensor | None = None) -> Tensor:
    """`x @ weight`, or `x @ weight.T`, for `x` [rows, inputs]. It has no gradient."""
    library, (inputs, outputs) = _library(), weight.T.shape if transposes else weight.shape
    x = x if x.stride(1) == 1 else x.contiguous()
    out = x.new_empty(len(x), outputs) if out is None else out
    assert library and x.shape[1] == inputs and out.shape == (len(x), outputs) and out.is_contiguous()
    if len(x):
        scratch, threads = x.new_empty(library.call("scratch_size")), torch.get_num_threads()
        library.call("multiply", x, x.stride(0), weight, transposes, out, len(x), inputs, outputs, scratch, threads)
    return out
