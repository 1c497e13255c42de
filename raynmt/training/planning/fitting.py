"""Finding the layout that fits a model into the memory of the available devices."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from raynmt.devices.limits import usable_memory
from raynmt.devices.selection import gpus_problem
from raynmt.engine.layout import Layout
from raynmt.training.planning.memory import Workload, footprint

_USABLE_FRACTION = 0.85  # Of a device's memory. The rest allows for the estimate's error.
_MIN_MICRO_BATCH = 1024  # Below this, matrix products are too small to be efficient.
_MIN_LANGUAGE_MODEL_MICRO_BATCH = 256  # It multiplies the source's and the prompt's rows too, by far wider matrices.
_MAX_MICRO_BATCH = 65_536  # Above this, a GPU gains nothing.
_MAX_RANKS_PER_REPLICA = 16
GPUS_PER_NODE = 8  # Assumed, unless a cluster or the user says otherwise.


@dataclass(frozen=True)
class Devices:
    """`count` GPUs with `memory_mib` each, or the CPUs of one machine, whose actors share that much."""

    kind: str
    count: int
    memory_mib: int
    gpus_per_node: int = GPUS_PER_NODE

    @staticmethod
    def here(device: str) -> "Devices | None":
        """What `parallel.device` would use on this machine. None if it asks for GPUs, and torch can use none."""
        count = 0 if device == "cpu" else torch.cuda.device_count()
        if count and not gpus_problem(count):
            least = min(torch.cuda.get_device_properties(index).total_memory for index in range(count))
            return Devices("cuda", count, least >> 20, max(count, GPUS_PER_NODE))
        return None if device == "cuda" else Devices("cpu", 1, usable_memory() >> 20)


@dataclass(frozen=True)
class LayoutFit:
    layout: Layout
    micro_batch_tokens: int
    activation_checkpointing: bool


def fits(work: Workload, layout: Layout, devices: Devices, actors_per_gpu: int = 1) -> bool:
    usable_bytes = _USABLE_FRACTION * devices.memory_mib * 2**20
    if devices.kind == "cpu":
        return sum(footprint(work, layout, rank).peak for rank in range(layout.actors)) <= usable_bytes
    peaks = (footprint(work, layout, rank).peak for rank in range(layout.ranks_per_replica))  # Replicas are alike.
    return layout.actors <= devices.count * actors_per_gpu and all(
        actors_per_gpu * peak <= usable_bytes for peak in peaks
    )


def _min_micro_batch(work: Workload) -> int:
    return _MIN_LANGUAGE_MODEL_MICRO_BATCH if work.spec.arch == "decoder_only" else _MIN_MICRO_BATCH


def largest_micro_batch(work: Workload, layout: Layout, gpu_memory_mib: int) -> int:
    """`train.micro_batch_tokens=auto` for actors that each have so much of a GPU.

    It must fit twice over, since CUDA graphs keep activations of their own beside those of the steps that they do not
    replay. The batch's size does not matter: a limit above it gives one micro-batch.
    """
    devices, tokens = Devices("cuda", layout.actors, gpu_memory_mib), _MAX_MICRO_BATCH
    while tokens > _min_micro_batch(work):
        enough_to_fill_the_pipeline = 2 * tokens * layout.replicas * 2 * layout.depth
        doubled = dataclasses.replace(with_micro_batches(work, 2 * tokens), batch_tokens=enough_to_fill_the_pipeline)
        if fits(doubled, layout, devices):
            break
        tokens //= 2
    return tokens


def with_micro_batches(work: Workload, tokens: int) -> Workload:
    return dataclasses.replace(work, settings=dataclasses.replace(work.settings, micro_batch_tokens=tokens))


def _layouts(layers: int, devices: Devices) -> Iterator[Layout]:
    """Data parallelism is faster than pipelining, so the layouts with the fewest ranks in a replica come first."""
    for ranks in range(1, min(devices.count, _MAX_RANKS_PER_REPLICA) + 1):
        for stages in range(min(ranks, layers), 0, -1):
            yield Layout(devices.count // ranks, stages, ranks - stages)


def _memory_options(work: Workload) -> Iterator[tuple[int, bool]]:
    """Micro-batch sizes, and whether to checkpoint activations, which comes last as it costs a second forward pass."""
    for activation_checkpointing in (False, True):
        tokens, least = work.settings.micro_batch_tokens, _min_micro_batch(work)
        yield tokens, activation_checkpointing
        while tokens > least:
            tokens = max(tokens // 2, least)
            yield tokens, activation_checkpointing


def quickest_fit(work: Workload, devices: Devices) -> LayoutFit | None:
    """The fastest layout that fits, or None if none does."""
    for layout in _layouts(work.spec.layers, devices):
        for tokens, activation_checkpointing in _memory_options(work):
            settings = dataclasses.replace(
                work.settings, micro_batch_tokens=tokens, activation_checkpointing=activation_checkpointing
            )
            if fits(dataclasses.replace(work, settings=settings), layout, devices):
                return LayoutFit(layout, tokens, activation_checkpointing)
    return None
