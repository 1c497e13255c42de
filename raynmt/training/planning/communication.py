"""An estimate of how long a GPU waits for the other replicas in a step. The links' speeds are assumed, not measured.

It follows the engine's buckets. It leaves out that NCCL's kernels take some of the GPU from those beside them.
"""

import functools
from dataclasses import dataclass

from raynmt.engine.buckets import Bucket, plan_buckets
from raynmt.engine.layout import Layout
from raynmt.engine.parts import build_meta_part
from raynmt.engine.step import EngineSettings
from raynmt.models.base import Model
from raynmt.models.spec import ModelSpec

BACKWARD_FRACTION = 0.5  # Of a micro-batch's time. The loss's own backward pass comes before the layers'.
_FLOAT32, _BFLOAT16 = 4, 2  # Bytes.


@dataclass(frozen=True)
class Link:
    """The bytes a second that each GPU of a ring can send, and the seconds that a collective takes besides."""

    bandwidth: float
    latency: float


WITHIN_NODE = Link(300e9, 30e-6)  # Two thirds of the 450 GB/s each way of an H100's NVLink.
BETWEEN_NODES = Link(12.5e9, 150e-6)  # 100 Gbit/s.


@dataclass(frozen=True)
class Transfers:
    """Some of a step's collectives: the bytes that each GPU sends, their time, and the part that nothing hides."""

    calls: int
    sent_bytes: float
    seconds: float
    unhidden_seconds: float


@dataclass(frozen=True)
class Communication:
    gradients: Transfers
    norm: Transfers
    weights: Transfers

    @property
    def unhidden_seconds(self) -> float:
        return sum(each.unhidden_seconds for each in (self.gradients, self.norm, self.weights))


@functools.cache
def _whole_model(spec: ModelSpec) -> Model:
    return build_meta_part(spec, Layout(), 0)


@functools.cache
def _buckets(spec: ModelSpec, segments: int) -> list[Bucket]:
    return plan_buckets(_whole_model(spec), segments)


def _transfers(link: Link, sizes: list[float], head_starts: list[float]) -> Transfers:
    """Collectives run in turn. Each may begin so many seconds before the GPU has nothing else to do."""
    durations = [link.latency + size / link.bandwidth for size in sizes]
    end = -max(head_starts, default=0)
    for duration, head_start in zip(durations, head_starts, strict=True):
        end = max(end, -head_start) + duration
    return Transfers(len(sizes), sum(sizes), sum(durations), max(0, end))


def estimate_communication(
    spec: ModelSpec, settings: EngineSettings, replicas: int, link: Link, backward_seconds: float, muon_seconds: float
) -> Communication:
    """For a replica whose last backward pass and whose Muon take so long. The stages of a pipeline share one link."""
    if replicas == 1:
        return Communication(*[_transfers(link, [], [])] * 3)
    is_sharded = settings.shard_optimizer
    buckets = _buckets(spec, replicas if is_sharded else 1)
    sent = (replicas - 1) / replicas  # Of a bucket, in a reduce-scatter or an all-gather. An all-reduce is both.
    gradient_bytes = (_BFLOAT16 if settings.bfloat16_traffic else _FLOAT32) * sent * (1 if is_sharded else 2)

    # The backward pass spends its time on the layers' buckets in proportion to their sizes.
    work = [0 if bucket.is_table or bucket.is_late else bucket.size for bucket in buckets]
    head_starts = [backward_seconds * sum(work[index + 1 :]) / max(1, sum(work)) for index in range(len(work))]
    gathered = sorted(buckets, key=lambda bucket: not bucket.is_table) if is_sharded else []
    return Communication(
        gradients=_transfers(link, [gradient_bytes * bucket.size for bucket in buckets], head_starts),
        norm=_transfers(link, [0], [0]),
        weights=_transfers(
            link,
            [_FLOAT32 * sent * bucket.size for bucket in gathered],
            [muon_seconds if bucket.is_table else 0 for bucket in gathered],
        ),
    )
