"""A model of a step's time on H100s, which says how many GPUs pay without needing one.

A step is a fixed part, a part in proportion to a replica's tokens, the replica's part of the optimizer, and the
communication that neither hides. Only the communication has never been measured. On a
slower GPU the fixed part and the communication matter less, so more of those pay than this says.
"""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass

from raynmt.engine.layout import Layout
from raynmt.training.planning.communication import (
    BACKWARD_FRACTION,
    BETWEEN_NODES,
    WITHIN_NODE,
    estimate_communication,
)
from raynmt.training.planning.memory import Workload
from raynmt.training.planning.speed import Speed, optimizer_kind, token_work, update_work

# These are fitted to the compiled step of `base` on one H100, with 32,768 and with 4,096 tokens.
_STEP_SECONDS = 0.5e-3  # Clipping and the optimizer's launches.
_LAYER_SECONDS = 0.24e-3  # For each micro-batch: a layer's kernels on hardly any tokens.
_TOKEN_WORK_PER_SECOND = 6.5e13
_UPDATE_WORK_PER_SECOND = {"muon": 1.3e13, "adam": 9e10, "sgd": 1.8e11}

WORTHWHILE_GAIN = 0.25
"""More GPUs pay if they raise the speed by at least this fraction of what they raise the cost by."""
_MAX_BATCH_DOUBLINGS = 5


def _assumed_speed(work: Workload) -> Speed:
    spec, kind = work.spec, optimizer_kind(work)
    # Each matrix has a product for its output, its input's gradient and its own, and one more if it is recomputed.
    products = (2 if spec.lora else 3) + work.settings.activation_checkpointing
    token_seconds = products / 3 * token_work(spec) / _TOKEN_WORK_PER_SECOND
    return Speed(spec, kind, token_seconds, update_work(spec, kind) / _UPDATE_WORK_PER_SECOND[kind])


def step_seconds(work: Workload, layout: Layout, gpus_per_node: int, measured: Speed | None = None) -> float:
    """On H100s, or on GPUs whose speed for this model was `measured`.

    A replica's ranks are taken to have equal work, and what they send each other to cost nothing.
    """
    spec, settings, ranks, count = work.spec, work.settings, layout.ranks_per_replica, work.micro_batches(layout)
    speed, tokens = measured or _assumed_speed(work), work.batch_tokens / layout.replicas / count
    micro_batch = (spec.layers * _LAYER_SECONDS + tokens * speed.token_seconds) / ranks
    update = speed.update_seconds / ranks / (layout.replicas if settings.shard_optimizer else 1)
    link = WITHIN_NODE if layout.actors <= gpus_per_node else BETWEEN_NODES
    backward, muon = BACKWARD_FRACTION * micro_batch, update if speed.optimizer == "muon" else 0
    unhidden = estimate_communication(spec, settings, layout.replicas, link, backward, muon).unhidden_seconds
    with_bubble = count + layout.depth - 1
    return _STEP_SECONDS + with_bubble * micro_batch + update + unhidden


def least_batch_tokens(work: Workload) -> int:
    """For one GPU: the largest power of two whose tokens take less time than the step's fixed part."""
    fixed = _STEP_SECONDS + work.spec.layers * _LAYER_SECONDS
    return 1 << max(0, math.floor(math.log2(fixed / _assumed_speed(work).token_seconds)))


@dataclass(frozen=True)
class Scaling:
    """`gpus` train `speed_up` times as fast as the `replica_gpus` of one replica.

    More than `useful_gpus` do not pay, but `more_gpus` would with the keys of `remedy`, if it has any. Both are None if
    several times as many as `gpus` would still pay.
    """

    gpus: int
    replica_gpus: int
    speed_up: float
    useful_gpus: int | None
    more_gpus: int | None
    remedy: dict[str, int | bool]


@dataclass(frozen=True)
class Replication:
    """Replicas with the stages and shards of `layout`, on nodes with so many GPUs."""

    layout: Layout
    gpus_per_node: int

    def _seconds(self, work: Workload, replicas: int) -> float:
        return step_seconds(work, dataclasses.replace(self.layout, replicas=replicas), self.gpus_per_node)

    def speed_up(self, work: Workload, replicas: int) -> float:
        return self._seconds(work, 1) / self._seconds(work, replicas)

    def _sizes(self, most: int) -> Iterator[int]:
        """The numbers of replicas to consider: each on one node, and then twice the nodes each time."""
        replicas, on_a_node = 1, self.gpus_per_node // self.layout.ranks_per_replica
        while replicas < most:
            replicas = min(most, replicas + 1 if replicas < on_a_node else 2 * replicas)
            yield replicas

    def useful_replicas(self, work: Workload, most: int) -> int:
        """How many of `most` replicas pay. See `WORTHWHILE_GAIN`."""
        useful = 1
        for replicas in self._sizes(most):
            gain = self._seconds(work, useful) / self._seconds(work, replicas) - 1
            if gain >= WORTHWHILE_GAIN * (replicas / useful - 1):
                useful = replicas
        return useful

    def _remedy(self, work: Workload, replicas: int, batch_sentences: int | None) -> dict[str, int | bool]:
        """The keys with which so many replicas would pay, with the smallest batch that does it."""
        for factor in (2**doublings for doublings in range(_MAX_BATCH_DOUBLINGS + 1)):
            for is_narrow in (work.settings.bfloat16_traffic, True):
                settings = dataclasses.replace(work.settings, bfloat16_traffic=is_narrow)
                changed = dataclasses.replace(work, settings=settings, batch_tokens=factor * work.batch_tokens)
                if self.useful_replicas(changed, replicas) == replicas:
                    key = "train.batch_sentences" if batch_sentences else "train.batch_tokens"
                    keys = {key: factor * (batch_sentences or work.batch_tokens)} if factor > 1 else {}
                    return keys | ({"parallel.bfloat16_traffic": True} if settings != work.settings else {})
        return {}

    def scaling(self, work: Workload, replicas: int, batch_sentences: int | None) -> Scaling:
        """For so many replicas. If they all pay, the remedy is for the next GPU or node that would not."""
        ranks, most = self.layout.ranks_per_replica, 4 * max(replicas, self.gpus_per_node)
        useful = self.useful_replicas(work, replicas)
        more: int | None = replicas
        if useful == replicas:
            useful = max(replicas, self.useful_replicas(work, most))
            more = next((size for size in self._sizes(most) if size > useful), None)
        return Scaling(
            gpus=replicas * ranks,
            replica_gpus=ranks,
            speed_up=round(self.speed_up(work, replicas), 2),
            useful_gpus=useful * ranks if more else None,
            more_gpus=more * ranks if more else None,
            remedy=self._remedy(work, more, batch_sentences) if more else {},
        )
