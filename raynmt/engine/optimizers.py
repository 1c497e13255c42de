"""Adam, Muon and plain SGD over named parameters, so that their state is independent of the layout."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw

from raynmt.models.base import is_hidden_matrix
from raynmt.models.blocks import group_by_size
from raynmt.models.lora_spec import is_factor
from raynmt.models.packing import to_device

MUON_GROUP_ELEMENTS = 2**24  # The iteration holds several copies of the matrices that go through it together.
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_USUAL_ITERATIONS = 5
_ADAM_EPSILON = 1e-9
_ADAM_UPDATE_RMS = 0.2  # Muon's updates are scaled to this, so that Adam's learning rate suits both.


def orthogonalize(matrices: Tensor, dtype: torch.dtype, iterations: int = _USUAL_ITERATIONS) -> Tensor:
    """Bring the singular values of [count, rows, columns] near 1, by Newton-Schulz steps (Jordan et al. 2024).

    They must start at 1 or below. With fewer steps than usual, they start nearer to it: the first step's products give
    their 8-norm, which bounds them more tightly than the matrix's own norm.
    """
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = (x / _norms(x)).to(dtype)
    a, b, c = _NEWTON_SCHULZ
    if iterations < _USUAL_ITERATIONS:
        gram = x @ x.mT
        square = gram @ gram
        norms = _norms(square)
        x = _add_product(a, x, b * gram / norms**0.5 + c * square / norms) / norms**0.25
        iterations -= 1
    for _ in range(iterations):
        gram = x @ x.mT
        x = _add_product(a, x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c))
    return x.mT if tall else x


def _add_product(factor: float, x: Tensor, square: Tensor) -> Tensor:
    """`factor * x + square @ x`. A GPU's `baddbmm` would first copy `x`, and transpose a transposed one."""
    if not x.is_cuda:
        return torch.baddbmm(x, square, x, beta=factor)
    square.diagonal(dim1=1, dim2=2).add_(factor)
    return square @ x if x.is_contiguous() else (x.mT @ square.mT).mT


def _norms(matrices: Tensor) -> Tensor:
    return matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)


@functools.lru_cache(maxsize=256)
def _address_table(addresses: tuple[int, ...], device: torch.device) -> Tensor:
    return to_device(np.array(addresses, np.int64).reshape(-1, 3), device)


@dataclass(frozen=True)
class OptimizerSettings:
    kind: str
    betas: tuple[float, float] = (0.9, 0.98)
    weight_decay: float = 0.0
    average_decay: float = 0.0
    muon_momentum: float = 0.95
    muon_iterations: int = _USUAL_ITERATIONS


def _zeros_like(parameter: Tensor) -> Tensor:
    """On the meta device, where memory is estimated, `torch.zeros_like` spends half a second importing SymPy."""
    return parameter.new_zeros(parameter.shape)


class Optimizer:
    """Updates those of `parameters` that require a gradient. `slots[slot][name]` is its state for one of them.

    Weight decay applies to the layers' matrices. So does Muon, which leaves the other parameters to Adam. Those include
    LoRA's factors, since an orthogonal step for each is none for their product.
    """

    def __init__(self, parameters: dict[str, torch.nn.Parameter], settings: OptimizerSettings, compute: torch.dtype):
        self.parameters = {name: parameter for name, parameter in parameters.items() if parameter.requires_grad}
        self.settings, self._compute = settings, compute
        self._hidden = [name for name, parameter in self.parameters.items() if is_hidden_matrix(name, parameter)]
        muon = [name for name in self._hidden if settings.kind == "muon" and not is_factor(name)]
        self._adam = [] if settings.kind == "sgd" else [name for name in self.parameters if name not in muon]
        sizes_by_shape: dict[torch.Size, dict[str, int]] = defaultdict(dict)
        for name in muon:
            sizes_by_shape[parameters[name].shape][name] = parameters[name].numel()
        self.muon_groups = [
            names for sizes in sizes_by_shape.values() for names in group_by_size(sizes, MUON_GROUP_ELEMENTS)
        ]
        self.fuses_muon = False
        """Whether Muon runs `muon_triton` where it is given a gate. See `can_fuse_muon`."""
        averaged = list(self.parameters) if settings.average_decay else []
        self.slots: dict[str, dict[str, Tensor]] = {
            "momentum": {name: _zeros_like(parameters[name]) for name in muon},
            "adam_mean": {name: _zeros_like(parameters[name]) for name in self._adam},
            "adam_square": {name: _zeros_like(parameters[name]) for name in self._adam},
            "average": {name: parameters[name].detach().clone() for name in averaged},
        }

    def _muon_tensors(self, name: str) -> tuple[Tensor, Tensor, Tensor]:
        gradient = self.parameters[name].grad
        assert gradient is not None
        return self.parameters[name], gradient, self.slots["momentum"][name]

    @property
    def can_fuse_muon(self) -> bool:
        tensors = [tensor for name in self.slots["momentum"] for tensor in self._muon_tensors(name)]
        is_suitable = (
            x.is_cuda and x.dtype == torch.float32 and x.is_contiguous() and x.data_ptr() % 16 == 0 for x in tensors
        )
        return bool(tensors) and all(is_suitable)

    def _gradient(self, name: str) -> Tensor:
        parameter = self.parameters[name]
        assert parameter.grad is not None
        return parameter.grad.to(parameter.dtype)

    @torch.no_grad()
    def step(
        self,
        learning_rate: float,
        updates: int,
        gate: Tensor | None = None,
        before_muon: Callable[[], None] = lambda: None,
    ) -> None:
        """Apply the gradients. `updates` is how many came before. `before_muon` is called once the tables are updated.

        `gate` lets the device skip a step without telling the host: it is 1, or else 0 and the gradients are all zero.
        The moving average then still moves, towards the unchanged weights.
        """
        if not self.parameters:
            return
        is_fused = self.fuses_muon and gate is not None
        if self.settings.weight_decay and self._hidden and not is_fused:
            matrices: list[Tensor] = [self.parameters[name] for name in self._hidden]
            if gate is None:
                torch._foreach_mul_(matrices, 1 - learning_rate * self.settings.weight_decay)
            else:
                torch._foreach_mul_(matrices, 1 - learning_rate * self.settings.weight_decay * gate)
        if self.settings.kind == "sgd":
            gradients = [self._gradient(name) for name in self.parameters]
            torch._foreach_sub_(list(self.parameters.values()), gradients, alpha=learning_rate)
        if self._adam:
            self._step_adam(learning_rate, updates, gate)
        before_muon()
        for names in self.muon_groups:
            rate = learning_rate * _ADAM_UPDATE_RMS * math.sqrt(max(self.parameters[names[0]].shape))
            if gate is not None and is_fused:
                self._step_fused_muon(names, rate, learning_rate * self.settings.weight_decay, gate)
            else:
                self._step_muon(names, rate, gate)
        if self.settings.average_decay:
            # The average forgets faster at first, so the initial weights do not linger in a short run.
            decay = min(self.settings.average_decay, (1 + updates) / (10 + updates))
            torch._foreach_lerp_(list(self.slots["average"].values()), list(self.parameters.values()), 1 - decay)

    def _step_adam(self, learning_rate: float, updates: int, gate: Tensor | None) -> None:
        parameters: list[Tensor] = [self.parameters[name] for name in self._adam]
        step_counts = torch.full((len(parameters),), float(updates), device=parameters[0].device)
        adamw(
            params=parameters,
            grads=[self._gradient(name) for name in self._adam],
            exp_avgs=list(self.slots["adam_mean"].values()),
            exp_avg_sqs=list(self.slots["adam_square"].values()),
            max_exp_avg_sqs=[],
            state_steps=list(step_counts.unbind()),
            fused=True,
            amsgrad=False,
            beta1=self.settings.betas[0],
            beta2=self.settings.betas[1],
            lr=learning_rate,
            weight_decay=0.0,
            eps=_ADAM_EPSILON,
            maximize=False,
            found_inf=None if gate is None else (1 - gate).float(),
        )

    def _step_muon(self, names: list[str], learning_rate: float, gate: Tensor | None) -> None:
        """Nesterov momentum, orthogonalised. Matrices of one shape go through the iteration together."""
        parameters: list[Tensor] = [self.parameters[name] for name in names]
        gradients, momenta = [self._gradient(name) for name in names], [self.slots["momentum"][name] for name in names]
        momentum = self.settings.muon_momentum
        if gate is None:
            torch._foreach_lerp_(momenta, gradients, 1 - momentum)
        else:
            torch._foreach_mul_(momenta, 1 - (1 - momentum) * gate)
            torch._foreach_add_(momenta, gradients, alpha=1 - momentum)
        nesterov = torch.stack(torch._foreach_lerp(gradients, momenta, momentum))
        updates = orthogonalize(nesterov, self._compute, self.settings.muon_iterations)
        if gate is not None:  # With the parameters' dtype and strides, a GPU updates them all in one kernel.
            updates = torch.mul(updates, gate, out=nesterov)
        torch._foreach_sub_(parameters, updates.unbind(), alpha=learning_rate)

    def _step_fused_muon(self, names: list[str], learning_rate: float, decay: float, gate: Tensor) -> None:
        """`_step_muon` and weight decay, with a third of the memory traffic."""
        from raynmt.models.kernels import muon_triton  # Only torch's builds for CUDA bring Triton.

        addresses = tuple(tensor.data_ptr() for name in names for tensor in self._muon_tensors(name))
        table, shape = _address_table(addresses, gate.device), self.parameters[names[0]].shape
        nesterov = muon_triton.nesterov(table, gate, shape, self.settings.muon_momentum, self._compute)
        updates = orthogonalize(nesterov, self._compute, self.settings.muon_iterations)
        muon_triton.update(table, gate, updates, learning_rate, decay)
