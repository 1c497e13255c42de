"""Registering a function as an operator that `torch.compile` takes whole."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch

_LIBRARY = torch.library.Library("raynmt", "FRAGMENT")
P = ParamSpec("P")
R = TypeVar("R")


def operator(name: str, new_results: Callable[..., object]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """The function must change no argument. `new_results` takes the same ones, and returns its results empty.

    `torch.library.custom_op` would also wrap each call in checks and in autograd, which take longer than the kernels.
    """

    def register(function: Callable[P, R]) -> Callable[P, R]:
        _LIBRARY.define(name + torch.library.infer_schema(function, mutates_args=()))
        _LIBRARY.impl(name, function, "CompositeExplicitAutograd")
        _LIBRARY.impl(name, new_results, "Meta")
        return getattr(torch.ops.raynmt, name).default

    return register
