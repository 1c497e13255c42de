"""One rank's gradients in one buffer, which is all-reduced over the replicas in buckets during the backward pass.

This is the scheme of DistributedDataParallel (Li et al. 2020, section 3.2), for a pipeline whose replicas may have
different numbers of micro-batches, or none.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from raynmt.engine.mesh import Mesh
from raynmt.engine.tied_weights import reduce_tied_gradients
from raynmt.models.base import OUTPUT_PARAMETERS, Model
from raynmt.models.blocks import group_by_size
from raynmt.models.precision import Precision

BUCKET_ELEMENTS = 2**22


@dataclass(frozen=True)
class _Bucket:
    """A slice of the buffer, which holds the gradients of these parameters."""

    names: frozenset[str]
    values: Tensor


class Gradients:
    """Gives each trainable parameter a `.grad`. The owned ones lie in `flat`, for one call to zero or scale them.

    NCCL pairs collectives by their order. So buckets start in a fixed order, and between the same two transfers of the
    pipeline on every replica. Embeddings and position biases are in no bucket: they are all-reduced last, since they
    are complete only once their tied copies' gradients have been added.
    """

    def __init__(self, model: Model, mesh: Mesh, precision: Precision) -> None:
        self._model, self._mesh, self._traffic = model, mesh, precision.traffic
        order = (*OUTPUT_PARAMETERS, *model.backward_order)

        def backward_position(name: str) -> int:
            module = name.partition(".")[0]
            return order.index(module) if module in order else len(order)

        for parameter in model.parameters():
            parameter.grad_dtype = precision.gradients
        trainable = {name: x for name, x in reversed(model.owned_parameters().items()) if x.requires_grad}
        sizes = {name: trainable[name].numel() for name in sorted(trainable, key=backward_position)}
        self.flat = torch.zeros(sum(sizes.values()), dtype=precision.gradients, device=mesh.device)
        for name, gradient in zip(sizes, self.flat.split(list(sizes.values())), strict=True):
            trainable[name].grad = gradient.view_as(trainable[name])
        self._buffers = [self.flat]
        for copy in map(model.get_parameter, model.tied_copies):
            if copy.requires_grad:
                copy.grad = torch.zeros_like(copy, dtype=precision.gradients)
                self._buffers.append(copy.grad)

        has_replicas = mesh.layout.replicas > 1
        bucketed = {name: size for name, size in sizes.items() if has_replicas and backward_position(name) < len(order)}
        self._buckets, self._remainder = _cut_buckets(bucketed, self.flat)
        self._waits: list[Callable[[], object]] = []  # One for each bucket that has started.
        self._watcher: Callable[[str], None] | None = None
        for name in bucketed:
            trainable[name].register_post_accumulate_grad_hook(functools.partial(self._on_gradient, name))

    def zero(self) -> None:
        for buffer in self._buffers:
            buffer.zero_()

    @contextlib.contextmanager
    def watching_buckets(self, on_complete: Callable[[int], None]) -> Iterator[None]:
        """For one backward pass, call `on_complete(count)` whenever it has finished with the first `count` buckets.

        The loss has already written the output layer's gradients.
        """
        finished, count = set[str](), 0

        def on_gradients(*names: str) -> None:
            nonlocal count
            finished.update(names)
            before = count
            while count < len(self._buckets) and self._buckets[count].names <= finished:
                count += 1
            if count > before:
                on_complete(count)

        self._watcher = on_gradients
        try:
            on_gradients(*OUTPUT_PARAMETERS)
            yield
        finally:
            self._watcher = None

    def _on_gradient(self, name: str, parameter: Tensor) -> None:
        if self._watcher:
            self._watcher(name)

    def start_buckets(self, count: int | None = None) -> None:
        """Begin the all-reduce of the first `count` buckets, or of all, unless it has begun."""
        for bucket in self._buckets[len(self._waits) : count]:
            self._waits.append(self._mesh.start_all_reduce_replicas(bucket.values, self._traffic))

    def reduce(self) -> None:
        """Add the tied copies' gradients to their owners', and finish the all-reduce over the replicas."""
        self.start_buckets()  # A replica without sentences has had no backward pass.
        reduce_tied_gradients(self._model, self._mesh, self._traffic)
        for matrix, row in self._model.zero_rows():
            if matrix.grad is not None:
                matrix.grad[row].zero_()
        for wait in self._waits:
            wait()
        self._waits = []
        if len(self._remainder):
            self._mesh.all_reduce_replicas(self._remainder, self._traffic)


def _cut_buckets(sizes: dict[str, int], flat: Tensor) -> tuple[list[_Bucket], Tensor]:
    """Buckets for the gradients of these `sizes`, with which `flat` begins, and the rest of `flat`."""
    buckets, start = [], 0
    for names in group_by_size(sizes, BUCKET_ELEMENTS):
        stop = start + sum(sizes[name] for name in names)
        buckets.append(_Bucket(frozenset(names), flat[start:stop]))
        start = stop
    return buckets, flat[start:]
