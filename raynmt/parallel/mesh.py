"""One actor's links to the others. All communication goes through here. The NCCL path has never run on a GPU."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, Literal, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from raynmt.parallel.layout import Layout

T = TypeVar("T")


class Mesh:
    """Control goes over gloo, and tensors over `backend`. The default process group must exist.

    A layout of one actor needs no process group, and every method then does what is trivially right.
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
        self._wire = device if backend == "nccl" else torch.device("cpu")
        self._prompt, self._patient = (
            dist.new_group(backend="gloo", timeout=limit) if layout.actors > 1 else None
            for limit in (timeout, long_timeout)
        )

        def join(teams: Sequence[range]) -> Any:
            """Every rank must make every group, in the same order."""
            mine = None
            for team in teams:
                if len(team) > 1:
                    group = dist.new_group(list(team), timeout, backend)
                    mine = group if rank in team else mine
            if mine is not None:
                # NCCL connects on first use, and then needs all members, which a transfer between two lacks.
                dist.all_reduce(torch.zeros(1, device=self._wire), group=mine)
            return mine

        firsts = range(0, layout.actors, layout.ranks_per_replica)
        self._everyone = join([range(layout.actors)])
        self._twins = join(
            [range(seat, layout.actors, layout.ranks_per_replica) for seat in range(layout.ranks_per_replica)]
        )
        self._shards = join([range(first + layout.stages, first + layout.ranks_per_replica) for first in firsts])

    @property
    def is_leader(self) -> bool:
        """Whether this is the rank that decides."""
        return self.rank == 0

    def _rank_of(self, seat: int) -> int:
        return self.replica * self.layout.ranks_per_replica + seat

    def exchange(self, sends: Sequence[tuple[Tensor, int]], receives: Sequence[tuple[Tensor, int]]) -> None:
        """Send and fill contiguous tensors, each paired with a seat of this replica, all at once."""
        landings = [x if x.device == self._wire else torch.empty_like(x, device=self._wire) for x, _ in receives]
        operations = [
            dist.P2POp(dist.isend, x.to(self._wire), self._rank_of(seat), self._everyone) for x, seat in sends
        ]
        for landing, (_, seat) in zip(landings, receives, strict=True):
            operations.append(dist.P2POp(dist.irecv, landing, self._rank_of(seat), self._everyone))
        for request in dist.batch_isend_irecv(operations) if operations else []:
            request.wait()
        for landing, (tensor, _) in zip(landings, receives, strict=True):
            if landing is not tensor:
                tensor.copy_(landing)

    def _sum(self, tensor: Tensor, group: Any) -> None:
        if group is not None:
            staged = tensor.to(self._wire)
            dist.all_reduce(staged, group=group)
            if staged is not tensor:
                tensor.copy_(staged)

    def sum_over_replicas(self, tensor: Tensor) -> None:
        self._sum(tensor, self._twins)

    def sum_over_everyone(self, tensor: Tensor) -> None:
        self._sum(tensor, self._everyone)

    def stack_over_shards(self, row: Tensor) -> Tensor:
        """[n] on each holder of the output layer -> [holders, n] on all of them."""
        seats = self.layout.output_ranks
        stacked = row.new_zeros(len(seats), len(row))
        stacked[self.rank_in_replica - seats.start] = row
        self._sum(stacked, self._shards)
        return stacked

    def broadcast_object(self, value: T | None, timeout: Literal["step", "long"] = "step") -> T:
        """The leader's value, on every rank. The long time-out allows for a validation or a checkpoint."""
        box: list[Any] = [value]
        if self.layout.actors > 1:
            dist.broadcast_object_list(box, src=0, group=self._patient if timeout == "long" else self._prompt)
        return box[0]

    def all_gather_object(self, value: T) -> list[T]:
        """Every rank's value, on every rank, with the long time-out."""
        values = [value] * self.layout.actors
        if self.layout.actors > 1:
            dist.all_gather_object(values, value, group=self._patient)
        return values
