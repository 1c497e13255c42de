"""Attention over packed sentences for training on a CPU, compiled for this machine from `attention_kernel.c`.

torch's kernels are made for long sequences, and at the length of a sentence they take a third of a step.
On other systems than Linux, and where there is no C compiler with OpenMP, `attention` falls back to them.
"""

import ctypes
import functools
import logging
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

log = logging.getLogger(__name__)


@functools.cache
def _compile(heads: int, head_width: int, dtype: torch.dtype) -> ctypes.CDLL | None:
    """Compiling takes under a second, so it is not cached on disk, where it could go stale or reach another CPU."""
    if sys.platform != "linux":
        return None  # There torch brings an OpenMP runtime of its own, and a second one can abort the process.
    shape = [f"-DHEADS={heads}", f"-DHEAD_WIDTH={head_width}", f"-DBFLOAT16={int(dtype == torch.bfloat16)}"]
    command = [*shlex.split(os.environ.get("CC", "cc")), "-O2", "-march=native", "-fopenmp", "-shared", "-fPIC", *shape]
    with tempfile.TemporaryDirectory() as folder:
        try:
            source, built = Path(__file__).with_suffix(".c"), f"{folder}/attention.so"
            subprocess.run([*command, source, "-o", built], check=True, capture_output=True, start_new_session=True)
            library = ctypes.CDLL(built)
        except (OSError, subprocess.CalledProcessError):
            log.info("Training would be faster with a C compiler that has OpenMP, such as gcc.")
            return None
    library.scratch_size.argtypes, library.scratch_size.restype = [ctypes.c_int64], ctypes.c_int64
    library.attend.argtypes, library.attend.restype = [ctypes.c_int64] * 13, None
    return library


def supports(query: Tensor, heads: int) -> bool:
    """The kernel is only for training, so that translating never waits for a compiler. float64 stays with torch."""
    wanted = query.requires_grad and query.is_cpu and query.dtype in (torch.bfloat16, torch.float32)
    return wanted and _compile(heads, query.shape[1] // heads, query.dtype) is not None


def _call(
    query: Tensor,
    key_value: Tensor,
    spans: Tensor,
    heads: int,
    causal: bool,
    output: Tensor,
    gradients: tuple[Tensor, Tensor] | None = None,
) -> None:
    """Fill `output`. Or, given the `gradients` of `query` and `key_value`, fill those from the gradient in `output`."""
    library = _compile(heads, query.shape[1] // heads, query.dtype)
    assert library and query.stride(1) == key_value.stride(1) == 1 and query.dtype == key_value.dtype == output.dtype
    longest, threads = int(spans[:, 1::2].max()), torch.get_num_threads()
    scratch = torch.zeros(threads * library.scratch_size(longest), dtype=torch.float32)
    gradient_pointers = [0, 0] if gradients is None else [gradient.data_ptr() for gradient in gradients]
    library.attend(
        *(query.data_ptr(), query.stride(0), key_value.data_ptr(), key_value.stride(0), output.data_ptr()),
        *gradient_pointers,
        *(spans.data_ptr(), len(spans), causal, scratch.data_ptr(), longest, threads),
    )


class _Context(FunctionCtx):
    saved_tensors: tuple[Tensor, Tensor, Tensor]
    heads: int
    causal: bool


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(context: _Context, query: Tensor, key_value: Tensor, spans: Tensor, heads: int, causal: bool) -> Tensor:
        context.save_for_backward(query, key_value, spans)
        context.heads, context.causal = heads, causal
        output = query.new_zeros(query.shape)
        _call(query, key_value, spans, heads, causal, output)
        return output

    @staticmethod
    def backward(context: _Context, output_gradient: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        query, key_value, spans = context.saved_tensors
        gradients = query.new_zeros(query.shape), key_value.new_zeros(key_value.shape)
        _call(query, key_value, spans, context.heads, context.causal, output_gradient.contiguous(), gradients)
        return *gradients, None, None, None


def attend(
    query: Tensor, query_spans: Tensor, key_value: Tensor, key_spans: Tensor, heads: int, causal: bool
) -> Tensor:
    """`query` is [tokens, width], like the result, and `key_value` [tokens, 2 x width].

    The spans are [sentences, 2]: each sentence's first row, and how many it has.
    """
    return _Attend.apply(query, key_value, torch.cat([query_spans, key_spans], dim=1).long(), heads, causal)
