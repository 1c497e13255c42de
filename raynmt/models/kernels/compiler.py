"""Compiling the C files of this folder, and calling their functions with tensors.

It works on Linux, given a C compiler with OpenMP. Elsewhere torch brings an OpenMP runtime of its own, and a second
one can abort the process.
"""

import ctypes
import functools
import logging
import os
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

log = logging.getLogger(__name__)
_FLAGS = ("-O2", "-march=native", "-fno-math-errno", "-fopenmp", "-shared", "-fPIC")
_WIDEST_VECTORS = ["-mprefer-vector-width=512"] if torch.backends.cpu.get_cpu_capability() == "AVX512" else []
_FEWEST_SEARCH_ROWS = 64


@dataclass(frozen=True)
class Library:
    _functions: ctypes.CDLL

    def call(self, function: str, *arguments: Tensor | int | float | None) -> int:
        """A tensor is passed as its address, an int as `int64_t`, and a float as `double`."""
        converted = [
            ctypes.c_double(each)
            if isinstance(each, float)
            else ctypes.c_int64(each.data_ptr() if isinstance(each, Tensor) else each or 0)
            for each in arguments
        ]
        return int(self._functions[function](*converted))


def can_take(x: Tensor, dtype: torch.dtype) -> bool:
    """Whether a kernel could compute on `x` in this format. float64 stays with torch, as the tests' reference."""
    return x.is_cpu and dtype in (torch.bfloat16, torch.float32)


def suits_search(x: Tensor) -> bool:
    """Whether a step of a search on these rows is one for the kernels. A few sentences never wait for the compiler."""
    return x.is_cpu and x.dtype == torch.float32 and not x.requires_grad and len(x) >= _FEWEST_SEARCH_ROWS


@functools.cache
def _advise_a_compiler() -> None:
    log.info("This would be faster with a C compiler that has OpenMP, such as gcc.")


@functools.cache
def load(name: str, dtype: torch.dtype, **sizes: int) -> Library | None:
    """`NAME.c`, with `sizes` as macros. None if it cannot be compiled.

    Compiling takes under a second, so it is not cached on disk, where it could go stale or reach another CPU.
    """
    if sys.platform != "linux":
        return None
    macros = [f"-D{key.upper()}={value}" for key, value in (sizes | {"bfloat16": int(dtype == torch.bfloat16)}).items()]
    command = [*shlex.split(os.environ.get("CC", "cc")), *_FLAGS, *_WIDEST_VECTORS, *macros]
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name(f"{name}.c"), f"{folder}/{name}.so"
        try:
            subprocess.run(
                [*command, source, "-o", built, "-lm"], check=True, capture_output=True, start_new_session=True
            )
            return Library(ctypes.CDLL(built))
        except (OSError, subprocess.CalledProcessError):
            _advise_a_compiler()
            return None
