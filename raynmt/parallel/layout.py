"""Which actor holds what: replicas x (pipeline stages + softmax shards)."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from raynmt.models.spec import ModelSpec


def even_range(total: int, parts: int, index: int) -> range:
    """Part `index` of `total` things in `parts` runs whose sizes differ by one at most, the larger first."""
    size, extra = divmod(total, parts)
    start = index * size + min(index, extra)
    return range(start, start + size + (index < extra))


def balance(work: Sequence[int], parts: int) -> tuple[int, ...]:
    """The sizes of `parts` runs of `work` whose largest sum is least, and then the next largest, and so on."""

    @functools.cache
    def best(start: int, parts: int) -> tuple[list[int], tuple[int, ...]]:
        if parts == 1:
            return [sum(work[start:])], (len(work) - start,)
        options = []
        for end in range(start + 1, len(work) - parts + 2):
            sums, sizes = best(end, parts - 1)
            options.append((sorted([sum(work[start:end]), *sums], reverse=True), (end - start, *sizes)))
        return min(options)

    return best(0, parts)[1]


@dataclass(frozen=True)
class Layout:
    """A replica's ranks are consecutive. A rank's *seat* is its place among them: the stages, then the shards."""

    replicas: int = 1
    stages: int = 1
    softmax_shards: int = 0
    stage_layers: tuple[int, ...] | None = None

    def __str__(self) -> str:
        return f"{self.replicas} x {self.stages} x {self.softmax_shards}"

    @property
    def ranks_per_replica(self) -> int:
        return self.stages + self.softmax_shards

    @property
    def actors(self) -> int:
        return self.replicas * self.ranks_per_replica

    @property
    def depth(self) -> int:
        """The length of the pipeline, in which the shards together are the last stage."""
        return self.stages + bool(self.softmax_shards)

    @property
    def output_ranks(self) -> range:
        return (
            range(self.stages, self.ranks_per_replica) if self.softmax_shards else range(self.stages - 1, self.stages)
        )

    def layers(self, seat: int, spec: ModelSpec) -> range:
        """The slowest stage sets the pace, and without shards the last one also has the output layer."""
        if seat >= self.stages:
            return range(0)
        work = spec.layer_work
        if not self.softmax_shards:
            work[-1] += spec.width * spec.target_vocab
        bounds = [0, *itertools.accumulate(self.stage_layers or balance(work, self.stages))]
        return range(bounds[seat], bounds[seat + 1])

    def output_rows(self, seat: int, vocabulary: int) -> range:
        seats = self.output_ranks
        return even_range(vocabulary, len(seats), seat - seats.start) if seat in seats else range(0)

    def role(self, rank: int) -> str:
        replica, seat = divmod(rank, self.ranks_per_replica)
        role = f"stage {seat}" if seat < self.stages else f"softmax shard {seat - self.stages}"
        return role if self.replicas == 1 else f"replica {replica} {role}"
