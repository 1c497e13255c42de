"""One rank's gradients in one buffer, summed over the replicas in buckets while the backward pass goes on.

This is the scheme of DistributedDataParallel (Li et al. 2020, section 3.2), for a pipeline whose replicas may have
different numbers of micro-batches, or none.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from raynmt.engine import sharing
from raynmt.engine.mesh import Mesh
from raynmt.models.base import Model

BUCKET_NUMBERS = 2**22
# The modules in the order in which a backward pass finishes them. Embeddings and position biases are not among them:
# they are whole only once the tied copies' gradients have been added.
_BACKWARD_ORDER = ("output", "output_bias", "decoder_norm", "decoder", "encoder_norm", "encoder")


def _backward_place(name: str) -> int:
    module = name.partition(".")[0]
    return _BACKWARD_ORDER.index(module) if module in _BACKWARD_ORDER else len(_BACKWARD_ORDER)


@dataclass(frozen=True)
class _Bucket:
    """A run of the buffer, which holds the gradients of these parameters."""

    names: frozenset[str]
    values: Tensor


class Gradients:
    """Gives each trainable parameter a `.grad`. The owned ones lie in `flat`, for one call to zero or scale them.

    NCCL pairs collectives by their order. So buckets start in a fixed order, and between the same two transfers of the
    pipeline on every replica.
    """

    def __init__(self, model: Model, mesh: Mesh, dtype: torch.dtype) -> None:
        self._model, self._mesh = model, mesh
        trainable = {name: x for name, x in reversed(model.owned_parameters().items()) if x.requires_grad}
        names = sorted(trainable, key=_backward_place)
        sizes = [trainable[name].numel() for name in names]
        self.flat = torch.zeros(sum(sizes), dtype=dtype, device=mesh.device)
        for name, gradient in zip(names, self.flat.split(sizes), strict=True):
            trainable[name].grad = gradient.view_as(trainable[name])
        for copy in map(model.get_parameter, model.tied_copies):
            if copy.requires_grad:
                copy.grad = torch.zeros_like(copy)

        overlapped = {name: size for name, size in zip(names, sizes, strict=True) if mesh.layout.replicas > 1}
        overlapped = {name: size for name, size in overlapped.items() if _backward_place(name) < len(_BACKWARD_ORDER)}
        self._buckets, self._remainder = _cut_buckets(overlapped, self.flat)
        self._waits: list[Callable[[], object]] = []  # One for each bucket that has started.
        self._finished: set[str] | None = None  # The whole gradients, during the last backward pass.
        for name in overlapped:
            trainable[name].register_post_accumulate_grad_hook(functools.partial(self._on_gradient, name))

    def zero(self) -> None:
        self.flat.zero_()

    def begin_last_backward(self) -> None:
        """From now on, a gradient that is added to is whole. The softmax has already written the output layer's."""
        self._finished = {"output", "output_bias"}
        self._start_finished_buckets()

    def _on_gradient(self, name: str, parameter: Tensor) -> None:
        if self._finished is not None:
            self._finished.add(name)
            self._start_finished_buckets()

    def _start_finished_buckets(self) -> None:
        for bucket in self._buckets[len(self._waits) :]:
            if self._finished is not None and not bucket.names <= self._finished:
                return
            self._waits.append(self._mesh.start_sum_over_replicas(bucket.values))

    def end_last_backward(self) -> None:
        """Start the buckets that are left."""
        self._finished = None
        self._start_finished_buckets()

    def reduce(self) -> None:
        """Add the tied copies' gradients to their owners', and finish the sums over the replicas."""
        self.end_last_backward()  # A replica without sentences has had no backward pass.
        sharing.reduce_tied_gradients(self._model, self._mesh)
        for matrix, row in self._model.zero_rows():
            if matrix.grad is not None:
                matrix.grad[row].zero_()
        for wait in self._waits:
            wait()
        self._waits = []
        if len(self._remainder):
            self._mesh.sum_over_replicas(self._remainder)


def _cut_buckets(sizes: dict[str, int], flat: Tensor) -> tuple[list[_Bucket], Tensor]:
    """Buckets for the gradients of these `sizes`, with which `flat` begins, and the rest of `flat`."""
    buckets, start = [], 0
    for names in sharing.group_by_size(sizes, BUCKET_NUMBERS):
        stop = start + sum(sizes[name] for name in names)
        buckets.append(_Bucket(frozenset(names), flat[start:stop]))
        start = stop
    return buckets, flat[start:]
