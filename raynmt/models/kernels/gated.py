"""A gated feed-forward block's `activation(gate) * up` in one pass, which keeps only its two inputs."""

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from raynmt.models.kernels import compiler


def _library(activation: str, dtype: torch.dtype) -> compiler.Library | None:
    return compiler.load("gated", dtype, gelu=int(activation == "gelu_tanh"))


def supports(gate: Tensor, activation: str) -> bool:
    """This kernel is for training on a CPU. Inductor has its own."""
    if torch.compiler.is_compiling() or activation not in ("swish", "gelu_tanh") or not gate.requires_grad:
        return False
    return compiler.can_take(gate, gate.dtype) and _library(activation, gate.dtype) is not None


def _call(activation: str, gate: Tensor, *others: Tensor | None) -> None:
    library = _library(activation, gate.dtype)
    assert library and all(each is None or (each.is_contiguous() and each.dtype == gate.dtype) for each in others)
    library.call("gate", gate, *others, gate.numel(), torch.get_num_threads())


class _GateContext(FunctionCtx):
    saved_tensors: tuple[Tensor, Tensor]
    activation: str


class _Gate(torch.autograd.Function):
    @staticmethod
    def forward(context: _GateContext, gate: Tensor, up: Tensor, activation: str) -> Tensor:
        context.save_for_backward(gate, up)
        context.activation, result = activation, torch.empty_like(gate)
        _call(activation, gate, up, None, result, None)
        return result

    @staticmethod
    def backward(context: _GateContext, incoming: Tensor) -> tuple[Tensor, Tensor, None]:
        gate, up = context.saved_tensors
        gradients = torch.empty_like(gate), torch.empty_like(up)
        _call(context.activation, gate, up, incoming.contiguous(), *gradients)
        return *gradients, None


def apply(gate: Tensor, up: Tensor, activation: str) -> Tensor:
    """Both are [tokens, inner], like the result."""
    return _Gate.apply(gate.contiguous(), up.contiguous(), activation)
