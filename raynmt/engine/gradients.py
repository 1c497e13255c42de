"""One rank's gradients in one buffer, which is summed over the replicas in buckets during the backward pass.

This is the scheme of DistributedDataParallel (Li et al. 2020, section 3.2), for a pipeline whose replicas may have
different numbers of micro-batches, or none. Under a sharded optimizer a bucket is reduce-scattered, and otherwise it is
all-reduced.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from raynmt.engine.buckets import Bucket, aligned
from raynmt.engine.mesh import Mesh, Wait
from raynmt.engine.tied_weights import reduce_tied_gradients
from raynmt.models.base import OUTPUT_PARAMETERS, Model
from raynmt.models.precision import Precision

_NORM_BLOCK = 2**22  # One float32 sum over a whole large model would lose digits.


class Gradients:
    """Gives each trainable parameter a `.grad`. The owned ones lie in `flat`, of which `by_bucket` has the slices.

    After `reduce`, only `own_segments` hold sums over the replicas. They are the gradients of this replica's optimizer
    shard, and nothing may read the rest of `flat`.

    NCCL pairs collectives by their order. So buckets start in a fixed order, and between the same two transfers of the
    pipeline on every replica.
    """

    def __init__(self, model: Model, mesh: Mesh, precision: Precision, buckets: list[Bucket]) -> None:
        self._model, self._mesh, self._traffic = model, mesh, precision.traffic
        for parameter in model.parameters():
            parameter.grad_dtype = precision.gradients
        sizes = [aligned(bucket.size) for bucket in buckets]
        self.flat = torch.zeros(sum(sizes), dtype=precision.gradients, device=mesh.device)
        self.by_bucket = [values[: each.size] for each, values in zip(buckets, self.flat.split(sizes), strict=True)]
        for bucket, values in zip(buckets, self.by_bucket, strict=True):
            for name, offset in bucket.offsets.items():
                parameter = model.get_parameter(name)
                parameter.grad = values.narrow(0, offset, parameter.numel()).view_as(parameter)
        self._buffers = [self.flat]
        for copy in map(model.get_parameter, model.tied_copies):
            if copy.requires_grad:
                copy.grad = torch.zeros_like(copy, dtype=precision.gradients)
                self._buffers.append(copy.grad)

        self._is_scattered = any(len(bucket.shards) > 1 for bucket in buckets)
        self.own_segments = [mesh.own_segment(each) for each in self.by_bucket] if self._is_scattered else [self.flat]
        has_replicas = mesh.layout.replicas > 1
        self._early = [frozenset(bucket.offsets) for bucket in buckets if has_replicas and not bucket.is_late]
        self._waits: list[Wait] = []  # One for each bucket that has started.
        self._watcher: Callable[[str], None] | None = None
        for name in frozenset[str]().union(*self._early):
            model.get_parameter(name).register_post_accumulate_grad_hook(functools.partial(self._on_gradient, name))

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
            while count < len(self._early) and self._early[count] <= finished:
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
        """Begin to sum the first `count` buckets, or all that a backward pass completes, unless that has begun."""
        mesh = self._mesh
        start = mesh.start_reduce_scatter_replicas if self._is_scattered else mesh.start_all_reduce_replicas
        for values in self.by_bucket[len(self._waits) : len(self._early) if count is None else count]:
            self._waits.append(start(values, self._traffic))

    def reduce(self) -> None:
        """Add the tied copies' gradients to their owners', and finish the sum over the replicas."""
        self.start_buckets()  # A replica without sentences has had no backward pass.
        reduce_tied_gradients(self._model, self._mesh, self._traffic)
        for matrix, row in self._model.zero_rows():
            if matrix.grad is not None:
                matrix.grad[row].zero_()
        self.start_buckets(len(self.by_bucket))
        for wait in self._waits:
            wait()
        self._waits = []

    def squared_norm(self, dtype: torch.dtype) -> Tensor:
        """This rank's term of the whole model's squared gradient norm."""
        if self._mesh.replica and not self._is_scattered:  # The first replica has the same gradients, which count once.
            return self.flat.new_zeros((), dtype=dtype)
        if self.flat.is_cuda:  # One kernel, which sums in blocks by itself.
            return torch.stack(torch._foreach_norm(self.own_segments, 2, dtype)).square().sum()
        blocks = (block.to(dtype) for segment in self.own_segments for block in segment.split(_NORM_BLOCK))
        return torch.stack([torch.dot(block, block) for block in blocks]).sum()

    def scale(self, factor: float) -> None:
        torch._foreach_mul_(self.own_segments, factor)

    def scale_on_device(self, factor: Tensor) -> None:
        """A `factor` of 0 leaves zeros, also where a gradient was not finite."""
        for segment in self.own_segments:
            segment.nan_to_num_(0, 0, 0)
        torch._foreach_mul_(self.own_segments, factor)
