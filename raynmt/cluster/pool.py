"""A pool of Ray actors that each load the models once, and then translate shard after shard."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, Protocol, TypeVar

import pyarrow as pa
import ray.data

from raynmt.cluster import data, gpus, ray_internals, runtime

log = logging.getLogger(__name__)
Result = TypeVar("Result", covariant=True)


class ShardWorker(Protocol[Result]):
    def translate(self, index: int) -> Result:
        """Read the shard, and store its translation whole. The result is a flat dataclass."""


@dataclass(frozen=True)
class Pool(Generic[Result]):
    """`load` is called on each actor with its device. The pool begins with `at_first` actors, and grows to `most`."""

    load: Callable[[str], ShardWorker[Result]]
    result_type: type[Result]
    on_gpus: bool
    at_first: int
    most: int

    def translate(self, shards: Sequence[int]) -> Iterator[Result]:
        """Yield each shard's result, in order. Ray Data replaces an actor that is lost."""
        most = min(self.most, len(shards))
        at_first, kind = max(1, min(self.at_first, most)), "GPU" if self.on_gpus else "CPU"
        log.info("Starting %d %s %s to translate", at_first, kind, "actor" if at_first == 1 else "actors")
        with runtime.native_output_to_log():
            ray_internals.provoke_restart_warning()
        dataset = data.items(shards).map_batches(
            _Actor,
            fn_constructor_args=(self.load, "cuda" if self.on_gpus else "cpu"),
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=at_first, max_size=most),
            num_cpus=1,
            num_gpus=int(self.on_gpus),
            label_selector=gpus.avoiding(gpus.unusable_nodes()) if self.on_gpus else None,
        )
        for block in data.stream(dataset):
            yield from (self.result_type(**row) for row in block.to_pylist())


class _Actor:
    """Ray gives it one thread, so the number of actors cannot change a sum's rounding."""

    def __init__(self, load: Callable[[str], ShardWorker[object]], device: str) -> None:
        self._load, self._device = load, device

    @cached_property
    def _worker(self) -> ShardWorker[object]:
        """Not in the constructor, whose failure Ray would report with a traceback."""
        return self._load(self._device)

    def __call__(self, block: pa.Table) -> pa.Table:
        return data.returning_failures(self._translate)(block)

    def _translate(self, block: pa.Table) -> pa.Table:
        return pa.Table.from_pylist([vars(self._worker.translate(index)) for index in block["index"].to_pylist()])
