"""`--dry-run`: how long a run of a given number of steps would take on this machine."""

import math
from dataclasses import dataclass

from raynmt.config.schema import TrainConfig
from raynmt.engine.layout import Layout
from raynmt.engine.schedule import fewest_micro_batches
from raynmt.training.planning import speed
from raynmt.training.planning.fitting import Devices, fits
from raynmt.training.planning.memory import Workload


@dataclass(frozen=True)
class Duration:
    """`seconds` is the time of the `steps`, without start-up and validation. `max_minutes` may end the run sooner."""

    steps: int
    seconds: float
    tokens_per_second: float
    max_minutes: float | None


def planned_steps(config: TrainConfig, batch_tokens: int, corpus_tokens: int | None) -> int | None:
    """None if only the clock, or the epochs of a corpus of unknown size, would end the run."""
    limits = [config.max_steps] if config.max_steps else []
    if config.max_epochs and corpus_tokens:
        limits.append(math.ceil(config.max_epochs * corpus_tokens / batch_tokens))
    return min(limits, default=None)


def estimate(
    config: TrainConfig, steps: int, work: Workload, layout: Layout, devices: Devices, threads: int
) -> Duration | None:
    """None for a model that one GPU cannot hold, since one device is measured. A machine's CPUs count as one."""
    if devices.kind == "cuda" and not fits(work, Layout(), devices):
        return None
    step_seconds = speed.measure(work, threads).step_seconds(work.spec, work.batch_tokens)
    shares = work.batch_tokens / layout.replicas / work.settings.micro_batch_tokens
    micro_batches = max(fewest_micro_batches(layout), math.ceil(shares))
    step_seconds *= (micro_batches + layout.depth - 1) / micro_batches  # A pipeline fills and drains.
    step_seconds /= min(devices.count, layout.actors)
    return Duration(steps, round(steps * step_seconds, 1), round(work.batch_tokens / step_seconds), config.max_minutes)
