"""Compiling the C files of this folder, and calling their functions with tensors.

It works on Linux, given a C compiler with OpenMP. Elsewhere torch brings an OpenMP runtime of its own, and a second
one can abort the process.
"""

import contextlib
import ctypes
import functools
import hashlib
import logging
import os
import shlex
import subprocess
import sys
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

log = logging.getLogger(__name__)
_FLAGS = ("-O2", "-march=native", "-fno-math-errno", "-fopenmp", "-shared", "-fPIC")
_WIDEST_VECTORS = ["-mprefer-vector-width=512"] if torch.backends.cpu.get_cpu_capability() == "AVX512" else []
_MIN_SEARCH_ROWS = 64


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
    """Whether a kernel could compute on `x` in this dtype. float64 stays with torch, as the tests' reference."""
    return x.is_cpu and dtype in (torch.bfloat16, torch.float32)


def suits_search(x: Tensor) -> bool:
    """Whether a search step on these rows should use the kernels. A few sentences never wait for the compiler."""
    return x.is_cpu and x.dtype == torch.float32 and not x.requires_grad and len(x) >= _MIN_SEARCH_ROWS


@functools.cache
def _advise_a_compiler() -> None:
    log.info("Training and translating would be faster with a C compiler that has OpenMP, such as gcc.")


def _run_compiler(compiler: str, *arguments: str | Path) -> bytes:
    command = [*shlex.split(compiler), *_FLAGS, *_WIDEST_VECTORS, *arguments]
    return subprocess.run(command, check=True, capture_output=True, start_new_session=True).stdout


@functools.cache
def _predefined_macros(compiler: str) -> bytes:
    """These name the compiler's version and this CPU's instruction sets, and so tell apart nodes with one home."""
    return _run_compiler(compiler, "-E", "-dM", "-x", "c", os.devnull)


def _compile(compiler: str, source: Path, macros: list[str], folder: Path) -> Library:
    """Load the library from `folder`, where it is compiled first unless an intact one is there."""
    inputs = _predefined_macros(compiler), [file.read_bytes() for file in (source, *sorted(source.parent.glob("*.h")))]
    key = hashlib.sha256(repr((inputs, compiler, _FLAGS, macros)).encode()).hexdigest()[:32]
    for built in folder.glob(f"{source.stem}-{key}-*.so"):
        if built.stem.endswith(_checksum(built)):  # Loading a truncated library would crash the process.
            return Library(ctypes.CDLL(str(built)))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        draft = Path(scratch) / "library.so"
        _run_compiler(compiler, *macros, source, "-o", draft, "-lm")
        built = draft.replace(folder / f"{source.stem}-{key}-{_checksum(draft)}.so")
    return Library(ctypes.CDLL(str(built)))


def _checksum(file: Path) -> str:
    return f"{zlib.crc32(file.read_bytes()):08x}"


@functools.cache
def load(name: str, dtype: torch.dtype, **sizes: int) -> Library | None:
    """`NAME.c`, with `sizes` as macros. None if it cannot be compiled.

    Libraries are cached between runs in `raynmt/kernels` under `XDG_CACHE_HOME`, which defaults to `~/.cache`.
    """
    if sys.platform != "linux":
        return None
    macros = [f"-D{key.upper()}={value}" for key, value in (sizes | {"bfloat16": int(dtype == torch.bfloat16)}).items()]
    compile_into = functools.partial(
        _compile, os.environ.get("CC", "cc"), Path(__file__).with_name(f"{name}.c"), macros
    )
    try:
        with contextlib.suppress(OSError, RuntimeError):  # There may be no home, or one that is read-only or noexec.
            return compile_into(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "raynmt" / "kernels")
        with tempfile.TemporaryDirectory() as folder:
            return compile_into(Path(folder))
    except (OSError, subprocess.CalledProcessError):
        _advise_a_compiler()
        return None
