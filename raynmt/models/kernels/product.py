"""A small model's linear layers in a search, with weights that are packed once.

torch's libraries pack a layer's weights at every call, and on AMD's CPUs with AVX2 their kernels are slower too.
"""

import contextlib
import functools
from collections.abc import Iterator
from contextvars import ContextVar

import torch
import torch.nn.functional as F
from torch import Tensor

from raynmt.models.kernels import compiler

_MAX_WEIGHTS = 2**20  # Those of one layer, which the kernel reads from the cache for each few rows.
_MAX_WIDTH = 511  # A wider model's copies would cost much memory, and torch multiplies such matrices nearly as fast.
# By a weight's id. Each entry holds the weight too, so that no other tensor can get that id.
_packed = ContextVar[dict[int, tuple[Tensor, Tensor]] | None]("packed", default=None)


@functools.cache
def _beats_torch() -> bool:
    name = str(torch.cpu.get_capabilities().get("cpu_name"))
    return name.startswith("AMD") and torch.backends.cpu.get_cpu_capability() == "AVX2"


@contextlib.contextmanager
def packing_weights() -> Iterator[None]:
    """In this block, which must change no weight, this thread's linear layers may keep packed copies of theirs."""
    token = _packed.set({} if _beats_torch() else None)
    try:
        yield
    finally:
        _packed.reset(token)


def supports(x: Tensor, weight: Tensor) -> bool:
    """For float32 on a CPU, with no gradient and no autocast. Weights that are packed serve any number of rows."""
    packed = _packed.get()
    if packed is None or x.dim() != 2:
        return False
    if id(weight) in packed:
        return True
    is_small = weight.numel() <= _MAX_WEIGHTS and min(weight.shape) <= _MAX_WIDTH
    return is_small and compiler.suits_search(x) and _library() is not None


def _library() -> compiler.Library | None:
    return compiler.load("product", torch.float32)


def _pack(weight: Tensor, bias: Tensor | None, panel_columns: int) -> Tensor:
    """[panels, 1 + inputs, `panel_columns`]: the bias and then the weights of each few outputs."""
    rows = torch.cat([weight.new_zeros(len(weight), 1) if bias is None else bias[:, None], weight], dim=1)
    return F.pad(rows, (0, 0, 0, -len(rows) % panel_columns)).unflatten(0, (-1, panel_columns)).mT.contiguous()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear` for `x` [rows, inputs]."""
    library, packed, (rows, inputs), outputs = _library(), _packed.get(), x.shape, weight.shape[0]
    assert library and packed is not None and weight.shape[1] == inputs and weight.dtype == x.dtype == torch.float32
    if id(weight) not in packed:
        packed[id(weight)] = weight, _pack(weight, bias, library.call("panel_columns"))
    x, result = x.contiguous(), x.new_empty(rows, outputs)
    library.call("multiply", x, packed[id(weight)][1], result, rows, inputs, outputs, torch.get_num_threads())
    return result
