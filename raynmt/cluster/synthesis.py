"""A pool of Ray actors that translates the shards of a synthetic corpus."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property

import pyarrow as pa
import ray.data

from raynmt.cluster import data, gpus
from raynmt.cluster.paths import check_shared
from raynmt.cluster.ray_internals import has_autoscaler
from raynmt.config.schema import ParallelConfig
from raynmt.corpus.synthetic.inputs import model_files
from raynmt.corpus.synthetic.store import Translations
from raynmt.decoding.synthesis import ShardDone, ShardTranslator
from raynmt.errors import InputError

log = logging.getLogger(__name__)
_ACTOR_BYTES = 2**29  # What an actor needs beside its models.


class _Actor:
    """Ray gives it one thread, so the number of actors cannot change a sum's rounding."""

    def __init__(self, translations: Translations, device: str) -> None:
        self._translations, self._device = translations, device

    @cached_property
    def _translator(self) -> ShardTranslator:
        """Not in the constructor, whose failure Ray would report with a traceback."""
        return ShardTranslator(self._translations, self._device)

    def __call__(self, block: pa.Table) -> pa.Table:
        return data.returning_failures(self._translate)(block)

    def _translate(self, block: pa.Table) -> pa.Table:
        return pa.Table.from_pylist([vars(self._translator.translate(index)) for index in block["index"].to_pylist()])


def count_actors(resources: gpus.Resources, on_gpus: bool, model_bytes: int) -> int:
    """One for each GPU, or else for each CPU as far as the memory goes. Weights stored in 16 bits double on loading."""
    if on_gpus:
        return int(resources.get("GPU", 0))
    with_room = int(resources.get("memory", 0) // (_ACTOR_BYTES + 2 * model_bytes))
    return min(int(resources.get("CPU", 0)), max(1, with_room))


def on_actors(parallel: ParallelConfig, translations: Translations, shards: Sequence[int]) -> Iterator[ShardDone]:
    """With `parallel` bound, this is a `decoding.synthesis.Pool`. Ray Data replaces an actor that is lost."""
    files = [file for model in translations.corpus.models for file in model_files(model)]
    check_shared([translations.contents_file, *files])
    on_gpus = gpus.uses_gpus(parallel.device)
    if on_gpus:
        gpus.require_some("translate_with", on_cpus="parallel.device=cpu")
    available = count_actors(gpus.total_resources(on_gpus), on_gpus, sum(file.info().size or 0 for file in files))
    kind = "GPU" if on_gpus else "CPU"
    if not available and not has_autoscaler():
        raise InputError("translate_with needs a CPU, but there is none and nothing autoscales. Add a node.")
    most = translations.corpus.actors or max(available, parallel.max_replicas if has_autoscaler() else 1)
    most = min(most, len(shards))
    at_first = max(1, min(most, available))
    log.info("Starting %d %s %s to translate", at_first, kind, "actor" if at_first == 1 else "actors")
    dataset = data.items(shards).map_batches(
        _Actor,
        fn_constructor_args=(translations, "cuda" if on_gpus else "cpu"),
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=at_first, max_size=most),
        num_cpus=1,
        num_gpus=int(on_gpus),
        label_selector=gpus.avoiding(gpus.unusable_nodes()) if on_gpus else None,
    )
    for block in data.stream(dataset):
        yield from (ShardDone(**row) for row in block.to_pylist())
