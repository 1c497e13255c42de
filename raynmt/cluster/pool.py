"""The pool of Ray actors behind `translate --actors` and `translate_with`. Each actor loads the models once."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self, TypeVar

import pyarrow as pa
import ray.data

from raynmt.cluster import data, gpus, ray_internals, runtime
from raynmt.cluster.paths import check_shared
from raynmt.data.synthetic.inputs import model_files
from raynmt.devices.selection import check_device_name
from raynmt.errors import InputError

log = logging.getLogger(__name__)
Result = TypeVar("Result", covariant=True)
_ACTOR_BYTES = 2**29  # The memory that an actor needs in addition to its models.


class ShardWorker(Protocol[Result]):
    def translate(self, index: int) -> Result:
        """Read the shard, and store its translation atomically. The result is a flat dataclass."""


def check_actors(actors: int, device: str) -> None:
    """Refuse the values of `--actors` and `--device` that no cluster could satisfy."""
    if actors < 0:
        raise InputError(f"actors is {actors}. Give a number of actors, or 0 to fill the cluster.")
    check_device_name(device)
    if device not in ("auto", "cpu", "cuda", "cuda:0"):
        raise InputError(
            f"Ray chooses the actors' GPUs, so {device} cannot take effect. Use the device cuda. To keep to that "
            f"GPU on one machine, also set CUDA_VISIBLE_DEVICES={device.removeprefix('cuda:')}."
        )


def count_actors(resources: gpus.Resources, on_gpus: bool, model_bytes: int) -> int:
    """One actor per GPU, or else per CPU as far as memory allows. Weights stored in 16 bits double on loading."""
    if on_gpus:
        return int(resources.get("GPU", 0))
    fit_in_memory = int(resources.get("memory", 0) // (_ACTOR_BYTES + 2 * model_bytes))
    return min(int(resources.get("CPU", 0)), max(1, fit_in_memory))


@dataclass(frozen=True)
class ActorPool:
    """`capacity` is the number of actors that the cluster's present nodes can hold."""

    on_gpus: bool
    capacity: int

    @classmethod
    def for_models(cls, models: Sequence[str], device: str, work: str, on_cpus: str) -> Self:
        """Refuse a cluster that cannot run these models. Messages name the `work`, and suggest `on_cpus`."""
        files = [file for model in models for file in model_files(model)]
        check_shared(files)
        on_gpus = gpus.uses_gpus(device, on_cpus)
        capacity = count_actors(gpus.total_resources(on_gpus), on_gpus, sum(file.info().size or 0 for file in files))
        if capacity or ray_internals.has_autoscaler():
            return cls(on_gpus, capacity)
        if on_gpus:
            raise InputError(
                f"{work} needs a GPU, and nothing autoscales. {gpus.why_none()} To do without one, use {on_cpus}"
            )
        raise InputError(f"{work} needs a CPU, but there is none and nothing autoscales. Add a node.")

    def translate(
        self, load: Callable[[str], ShardWorker[Result]], result_type: type[Result], shards: Sequence[int], limit: int
    ) -> Iterator[Result]:
        """Yield each shard's result, in order. `load` is called on each actor, with the name of its device.

        The pool starts with the actors that fit, and may grow to `limit`. Ray Data replaces an actor that is lost.
        """
        max_size = max(1, min(limit, len(shards)))
        initial_size, kind = max(1, min(self.capacity, max_size)), "GPU" if self.on_gpus else "CPU"
        log.info("Starting %d %s %s to translate", initial_size, kind, "actor" if initial_size == 1 else "actors")
        with runtime.native_output_to_log():
            ray_internals.provoke_restart_warning()
        dataset = data.items(shards).map_batches(
            _PoolActor,
            fn_constructor_args=(load, "cuda" if self.on_gpus else "cpu"),
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=initial_size, max_size=max_size),
            num_cpus=1,
            num_gpus=int(self.on_gpus),
            label_selector=gpus.avoiding(gpus.unusable_nodes()) if self.on_gpus else None,
        )
        for block in data.stream(dataset):
            yield from (result_type(**row) for row in block.to_pylist())


class _PoolActor:
    """Ray gives each actor one thread, so the number of actors cannot change the rounding of any result."""

    def __init__(self, load: Callable[[str], ShardWorker[object]], device: str) -> None:
        self._load, self._device = load, device

    @cached_property
    def _worker(self) -> ShardWorker[object]:
        """Loaded on first use, since Ray would report an error in the constructor with a traceback."""
        return self._load(self._device)

    def __call__(self, block: pa.Table) -> pa.Table:
        return data.returning_failures(self._translate)(block)

    def _translate(self, block: pa.Table) -> pa.Table:
        return pa.Table.from_pylist([vars(self._worker.translate(index)) for index in block["index"].to_pylist()])
