"""One rank's process groups. All communication goes through here. The NCCL path has run only in imitation."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Literal, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from raynmt.engine.layout import Layout

T = TypeVar("T")
Wait = Callable[[], object]
"""Finishes a collective. Its tensor must not be written, nor its result read, before this is called."""


def _finishing(requests: Sequence[dist.Work], result: Tensor, destination: Tensor | None) -> Wait:
    """The `requests` write `result`, which is then copied to any `destination`."""

    def finish() -> None:
        for request in requests:
            request.wait()
        if destination is not None:
            destination.copy_(result)

    return finish


class Mesh:
    """Python objects go over gloo, and tensors over `backend`. The default process group must exist.

    A group of one rank is None, and a collective over it does nothing. So one actor needs no process group at all.
    """

    def __init__(
        self,
        layout: Layout,
        rank: int,
        device: torch.device,
        backend: str = "gloo",
        timeout: timedelta = timedelta(minutes=10),
        long_timeout: timedelta = timedelta(minutes=60),
    ) -> None:
        self.layout, self.rank, self.device = layout, rank, device
        self.replica, self.rank_in_replica = divmod(rank, layout.ranks_per_replica)
        self._backend, self._timeout = backend, timeout
        self._communication_device = device if backend == "nccl" else torch.device("cpu")

        distributed = layout.actors > 1
        self._control_group = dist.new_group(backend="gloo", timeout=timeout) if distributed else None
        self._long_control_group = dist.new_group(backend="gloo", timeout=long_timeout) if distributed else None

        size = layout.ranks_per_replica
        self._replica_control_group = self._long_control_group
        if layout.replicas > 1 and size > 1:
            replicas = [list(range(first, first + size)) for first in range(0, layout.actors, size)]
            groups = [dist.new_group(ranks, long_timeout, "gloo") for ranks in replicas]
            self._replica_control_group = groups[self.replica]
        self._world_group = self._new_groups([range(layout.actors)])
        self._data_parallel_group = self._new_groups([range(first, layout.actors, size) for first in range(size)])
        self._softmax_group = self._new_groups(
            [range(first + layout.stages, first + size) for first in range(0, layout.actors, size)]
        )

    def _new_groups(self, memberships: Sequence[range]) -> "dist.ProcessGroup | None":
        """Create a group for each range of ranks, and return this rank's. Every rank must create them all, in order."""
        own_group = None
        for ranks in memberships:
            if len(ranks) > 1:
                group = dist.new_group(list(ranks), self._timeout, self._backend)
                if self.rank in ranks:
                    own_group = group
        if own_group is not None:
            # NCCL connects on a group's first use, and needs every member then. A send between two would hang.
            dist.all_reduce(torch.zeros(1, device=self._communication_device), group=own_group)
        return own_group

    @property
    def is_leader(self) -> bool:
        """Whether this is rank 0, which reads the data and the clock for all."""
        return self.rank == 0

    def _global_rank(self, rank_in_replica: int) -> int:
        return self.replica * self.layout.ranks_per_replica + rank_in_replica

    def exchange(self, sends: Sequence[tuple[Tensor, int]], receives: Sequence[tuple[Tensor, int]]) -> None:
        """Send and fill contiguous tensors, all in one batch. Each comes with its peer's rank in this replica."""
        if not sends and not receives:
            return
        device, operations, staged = self._communication_device, [], []
        for tensor, peer in sends:
            operations.append(dist.P2POp(dist.isend, tensor.to(device), self._global_rank(peer), self._world_group))
        for tensor, peer in receives:
            buffer = tensor
            if tensor.device != device:
                buffer = torch.empty_like(tensor, device=device)
                staged.append((tensor, buffer))
            operations.append(dist.P2POp(dist.irecv, buffer, self._global_rank(peer), self._world_group))
        for request in dist.batch_isend_irecv(operations):
            request.wait()
        for tensor, buffer in staged:
            tensor.copy_(buffer)

    def _all_reduce(self, tensor: Tensor, group: "dist.ProcessGroup | None", dtype: torch.dtype | None = None) -> None:
        if group is None:
            return
        buffer = tensor.to(self._communication_device, dtype)
        dist.all_reduce(buffer, group=group)
        if buffer is not tensor:
            tensor.copy_(buffer)

    def own_segment(self, tensor: Tensor) -> Tensor:
        """This replica's slice of a flat tensor that has an equal one for each replica."""
        return tensor.view(self.layout.replicas, -1)[self.replica]

    def start_all_reduce_replicas(self, tensor: Tensor, traffic: torch.dtype) -> Wait:
        """Begin to sum in place over the ranks that hold the same part of the model, sending the dtype `traffic`."""
        if self._data_parallel_group is None or tensor.device != self._communication_device:
            # A copy to the host now would stall the backward pass.
            return lambda: self._all_reduce(tensor, self._data_parallel_group, traffic)
        buffer = tensor.to(traffic)
        request = dist.all_reduce(buffer, group=self._data_parallel_group, async_op=True)
        return _finishing([request], buffer, None if buffer is tensor else tensor)

    def start_reduce_scatter_replicas(self, tensor: Tensor, traffic: torch.dtype) -> Wait:
        """The same, but only `own_segment(tensor)` gets its sum, and the rest is left undefined."""
        if self._data_parallel_group is None or self._backend != "nccl":  # gloo's all-reduce is the quicker of its two.
            return self.start_all_reduce_replicas(tensor, traffic)
        buffer = tensor.to(traffic)
        sums = self.own_segment(buffer)
        request = dist.reduce_scatter_single(sums, buffer, group=self._data_parallel_group, async_op=True)
        return _finishing([request], sums, None if buffer is tensor else self.own_segment(tensor))

    def start_all_gather_replicas(self, tensor: Tensor) -> Wait:
        """Begin to fill each other replica's segment of `tensor` with that replica's `own_segment(tensor)`."""
        if (group := self._data_parallel_group) is None:
            return lambda: None
        buffer = tensor.to(self._communication_device)
        if self._backend == "nccl":
            requests = [dist.all_gather_single(buffer, self.own_segment(buffer), group=group, async_op=True)]
        else:  # gloo's all-gather goes through buffers of its own, and its broadcast does not.
            segments = enumerate(buffer.view(self.layout.replicas, -1))
            requests = [dist.broadcast(each, group_src=index, group=group, async_op=True) for index, each in segments]
        return _finishing(requests, buffer, None if buffer is tensor else tensor)

    def all_reduce_world(self, tensor: Tensor) -> None:
        """Sum in place over all ranks."""
        self._all_reduce(tensor, self._world_group)

    def all_gather_shards(self, tensor: Tensor) -> Tensor:
        """All-gather among this replica's ranks of the output layer: [...] on each -> [shards, ...] on all."""
        ranks = self.layout.output_ranks
        stacked = tensor.new_zeros(len(ranks), *tensor.shape)
        stacked[self.rank_in_replica - ranks.start] = tensor
        self._all_reduce(stacked, self._softmax_group)
        return stacked

    @contextlib.contextmanager
    def without_peers(self) -> Iterator[None]:
        """For this block, `all_gather_shards` communicates nothing, and gives zeros for the other shards."""
        group, self._softmax_group = self._softmax_group, None
        try:
            yield
        finally:
            self._softmax_group = group

    def broadcast_object(self, value: T | None, timeout: Literal["step", "long"] = "step") -> T:
        """The leader's value, on every rank. The long timeout allows for a validation or a checkpoint."""
        values = [value]
        if self.layout.actors > 1:
            group = self._long_control_group if timeout == "long" else self._control_group
            dist.broadcast_object_list(values, src=0, group=group)
        return cast(T, values[0])

    def broadcast_object_in_replica(self, value: T | None) -> T:
        """The value of this replica's stage 0, on each of its ranks, with the long timeout."""
        values = [value]
        if self.layout.ranks_per_replica > 1:
            dist.broadcast_object_list(values, src=self._global_rank(0), group=self._replica_control_group)
        return cast(T, values[0])

    def all_gather_object(self, value: T) -> list[T]:
        """Every rank's value, on every rank, with the long timeout."""
        values = [value] * self.layout.actors
        if self._long_control_group is not None:
            dist.all_gather_object(values, value, group=self._long_control_group)
        return values
