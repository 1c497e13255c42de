"""Translating the shards of a synthetic corpus on a pool of actors."""

import functools
from collections.abc import Iterator, Sequence

from raynmt.cluster import gpus
from raynmt.cluster.paths import check_shared
from raynmt.cluster.pool import Pool
from raynmt.cluster.ray_internals import has_autoscaler
from raynmt.config.schema import ParallelConfig
from raynmt.data.synthetic.generation import ShardDone, ShardTranslator
from raynmt.data.synthetic.inputs import model_files
from raynmt.data.synthetic.store import Translations
from raynmt.errors import InputError

_ACTOR_BYTES = 2**29  # What an actor needs beside its models.


def count_actors(resources: gpus.Resources, on_gpus: bool, model_bytes: int) -> int:
    """One for each GPU, or else for each CPU as far as the memory goes. Weights stored in 16 bits double on loading."""
    if on_gpus:
        return int(resources.get("GPU", 0))
    with_room = int(resources.get("memory", 0) // (_ACTOR_BYTES + 2 * model_bytes))
    return min(int(resources.get("CPU", 0)), max(1, with_room))


def on_actors(parallel: ParallelConfig, translations: Translations, shards: Sequence[int]) -> Iterator[ShardDone]:
    """With `parallel` bound, this is a `decoding.synthesis.Pool`."""
    files = [file for model in translations.corpus.models for file in model_files(model)]
    check_shared([translations.contents_file, *files])
    on_gpus = gpus.uses_gpus(parallel.device)
    if on_gpus:
        gpus.require_some("translate_with", on_cpus="parallel.device=cpu")
    available = count_actors(gpus.total_resources(on_gpus), on_gpus, sum(file.info().size or 0 for file in files))
    if not available and not has_autoscaler():
        raise InputError("translate_with needs a CPU, but there is none and nothing autoscales. Add a node.")
    most = translations.corpus.actors or max(available, parallel.max_replicas if has_autoscaler() else 1)
    load = functools.partial(ShardTranslator, translations)
    return Pool(load, ShardDone, on_gpus, available, most).translate(shards)
