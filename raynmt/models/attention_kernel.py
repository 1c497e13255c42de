"""Attention over packed sentences for training on a CPU, compiled for this machine from `attention_kernel.c`.

torch's kernels are made for long sequences, and at the length of a sentence they took a third of a step.
Where there is no C compiler with OpenMP, `attention` uses them all the same.
"""

import ctypes
import functools
import logging
import os
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

log = logging.getLogger(__name__)


@functools.cache
def _compile(heads: int, head_width: int, dtype: torch.dtype) -> ctypes.CDLL | None:
    """This takes under a second, so nothing is kept that could go stale or reach another kind of CPU."""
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


def serves(query: Tensor, heads: int) -> bool:
    """Translating never waits for a compiler, and float64 stays with torch."""
    wanted = query.requires_grad and query.is_cpu and query.dtype in (torch.bfloat16, torch.float32)
    return wanted and _compile(heads, query.shape[1] // heads, query.dtype) is not None


def _call(
    query: Tensor, key_value: Tensor, spans: np.ndarray, heads: int, causal: bool, mixed: Tensor, *gradients: Tensor
) -> None:
    library = _compile(heads, query.shape[1] // heads, query.dtype)
    assert library and query.stride(1) == key_value.stride(1) == 1 and query.dtype == key_value.dtype == mixed.dtype
    longest, threads = int(spans[:, 1::2].max()), torch.get_num_threads()
    scratch = torch.zeros(threads * library.scratch_size(longest), dtype=torch.float32)
    library.attend(
        *(query.data_ptr(), query.stride(0), key_value.data_ptr(), key_value.stride(0), mixed.data_ptr()),
        *([gradient.data_ptr() for gradient in gradients] or [0, 0]),
        *(spans.ctypes.data, len(spans), causal, scratch.data_ptr(), longest, threads),
    )


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, query: Tensor, key_value: Tensor, *settings: Any) -> Tensor:
        context.save_for_backward(query, key_value)
        context.settings = settings
        _call(query, key_value, *settings, mixed := query.new_zeros(query.shape))
        return mixed

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [x.new_zeros(x.shape) for x in context.saved_tensors]
        _call(*context.saved_tensors, *context.settings, gradient.contiguous(), *gradients)
        return *gradients, None, None, None


def attend(
    query: Tensor, query_spans: np.ndarray, key_value: Tensor, key_spans: np.ndarray, heads: int, causal: bool
) -> Tensor:
    """`query` is [tokens, width], like the result, and `key_value` [tokens, 2 x width].

    The spans are [sentences, 2]: each sentence's first row, and how many it has.
    """
    return _Attend.apply(query, key_value, np.hstack([query_spans, key_spans]).astype(np.int64), heads, causal)
