"""An LSTM layer over packed sentences. torch's fused kernel for a CPU takes only padded ones.

Only the state's own product is made step by step. The input's, and every weight's gradient, are one product each.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.autograd.function import FunctionCtx

from raynmt.models.kernels import compiler
from raynmt.models.packing import LengthSorted


def _library(x: Tensor) -> compiler.Library | None:
    return compiler.load("recurrence", torch.float32, width=x.shape[1])


def supports(x: Tensor) -> bool:
    """This is for training in float32. In bfloat16, torch would build and keep a product for each step's size."""
    is_float32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return torch.is_grad_enabled() and x.is_cpu and is_float32 and _library(x) is not None


@dataclass(frozen=True)
class _Steps:
    """The sentences go longest first, so those that are still running at a time are the first `running[time]`."""

    order: Tensor
    starts: Tensor
    running: list[int]
    tokens: int  # Without the tail padding.

    @staticmethod
    def of(packed: LengthSorted) -> "_Steps":
        order, running = torch.from_numpy(packed.order), packed.batch_sizes.tolist()
        return _Steps(order, packed.spans[order, 0], running, sum(running))

    def new_rows(self, x: Tensor, width: int) -> Tensor:
        """A row for each of `x`. The kernel fills all but the tail padding's."""
        rows = x.new_empty(len(x), width)
        rows[self.tokens :] = 0
        return rows

    def call(self, function: str, x: Tensor, time: int, *arrays: Tensor) -> None:
        library = _library(x)
        assert library
        library.call(function, self.starts, self.running[time], time, *arrays, torch.get_num_threads())


class _RecurrenceContext(FunctionCtx):
    saved_tensors: tuple[Tensor, ...]
    steps: _Steps


class _Recur(torch.autograd.Function):
    @staticmethod
    def forward(
        context: _RecurrenceContext, steps: _Steps, token_gates: Tensor, weight: Tensor, hidden: Tensor, cell: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """`token_gates` [tokens, 4 * width] is the input's term of the gates. The state is [sentences, width]."""
        gates, hidden, cell = torch.empty_like(token_gates), hidden[steps.order], cell[steps.order]
        hidden_before, cell_before, outputs = (steps.new_rows(gates, hidden.shape[1]) for _ in range(3))
        step_gates = gates.new_empty(len(hidden), gates.shape[1])
        for time, running in enumerate(steps.running):
            torch.mm(hidden[:running], weight.T, out=step_gates[:running])
            arrays = token_gates, step_gates, hidden, cell, gates, hidden_before, cell_before, outputs
            steps.call("step", hidden, time, *arrays)
        context.steps = steps
        context.save_for_backward(weight, gates, hidden_before, cell_before)
        ranks = steps.order.argsort()
        return outputs, hidden[ranks], cell[ranks]

    @staticmethod
    def backward(
        context: _RecurrenceContext, outputs: Tensor, hidden: Tensor, cell: Tensor
    ) -> tuple[None, Tensor, Tensor, Tensor, Tensor]:
        """The arguments are the gradients of what `forward` returned."""
        steps, (weight, gates, hidden_before, cell_before) = context.steps, context.saved_tensors
        outputs, hidden, cell = outputs.contiguous(), hidden[steps.order].contiguous(), cell[steps.order].contiguous()
        step_gates, token_gates = gates.new_empty(len(hidden), gates.shape[1]), steps.new_rows(gates, gates.shape[1])
        for time, running in reversed(list(enumerate(steps.running))):
            arrays = gates, cell_before, outputs, hidden, cell, step_gates, token_gates
            steps.call("step_backward", hidden, time, *arrays)
            torch.mm(step_gates[:running], weight, out=hidden[:running])
        ranks = steps.order.argsort()
        return None, token_gates, token_gates.T @ hidden_before, hidden[ranks], cell[ranks]


def run_packed(
    lstm: nn.Module, x: Tensor, packed: LengthSorted, first: tuple[Tensor, Tensor] | None = None
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """Run `lstm` over `x` [tokens, width] from the state `first`, or from zero. Returns its outputs and final state."""
    input_weight, state_weight, input_bias, state_bias = lstm.parameters()
    hidden, cell = first or x.new_zeros(2, 1, packed.sentences, x.shape[1])
    gates = nn.functional.linear(x, input_weight, input_bias + state_bias)
    state = hidden[0].contiguous(), cell[0].contiguous()
    outputs, hidden, cell = _Recur.apply(_Steps.of(packed), gates, state_weight, *state)
    return outputs, (hidden[None], cell[None])
