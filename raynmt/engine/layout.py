"""Which actor holds what: replicas x (pipeline stages + softmax shards)."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from raynmt.models.spec import ModelSpec


def even_range(total: int, parts: int, index: int) -> range:
    """Cut `range(total)` into `parts` whose sizes differ by one at most, the larger first, and return one of them."""
    size, extra = divmod(total, parts)
    start = index * size + min(index, extra)
    return range(start, start + size + (index < extra))


def balance(work: Sequence[int], parts: int) -> tuple[int, ...]:
    """Split `work` into `parts` consecutive groups, and return their sizes.

    The largest group's sum is as small as it can be. Ties are settled by the next largest, and so on.
    """

    @functools.cache
    def best(start: int, parts: int) -> tuple[list[int], tuple[int, ...]]:
        """The best split of `work[start:]`: its sums, largest first, and its sizes."""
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
    """A replica's ranks are consecutive: first its pipeline stages, then its softmax shards."""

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

    def stage_of(self, rank_in_replica: int) -> int:
        """A rank's place in the pipeline, below `depth`."""
        return min(rank_in_replica, self.stages)

    def ranks_of_stage(self, stage: int) -> range:
        """The ranks in a replica at this place in the pipeline. There are none beyond its ends."""
        if stage == self.stages:
            return range(self.stages, self.ranks_per_replica)
        return range(stage, stage + 1) if 0 <= stage < self.stages else range(0)

    @property
    def output_ranks(self) -> range:
        """The ranks in a replica that hold the output layer: the shards, or else the last stage."""
        return self.ranks_of_stage(self.depth - 1)

    def layers(self, rank_in_replica: int, spec: ModelSpec) -> range:
        """A rank's layers. Stages get about equal work, in which the output layer counts unless shards hold it."""
        if rank_in_replica >= self.stages:
            return range(0)
        work = spec.layer_work
        if not self.softmax_shards:
            work[-1] += spec.width * spec.target_vocab
        bounds = [0, *itertools.accumulate(self.stage_layers or balance(work, self.stages))]
        return range(bounds[rank_in_replica], bounds[rank_in_replica + 1])

    def output_rows(self, rank_in_replica: int, vocabulary: int) -> range:
        """A rank's rows of the output layer."""
        ranks = self.output_ranks
        if rank_in_replica not in ranks:
            return range(0)
        return even_range(vocabulary, len(ranks), rank_in_replica - ranks.start)

    def role(self, rank: int) -> str:
        replica, index = divmod(rank, self.ranks_per_replica)
        role = f"stage {index}" if index < self.stages else f"softmax shard {index - self.stages}"
        return role if self.replicas == 1 else f"replica {replica} {role}"
