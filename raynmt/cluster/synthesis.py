"""Translating the shards of a synthetic corpus on the actor pool."""

import functools
from collections.abc import Iterator, Sequence

from raynmt.cluster.paths import check_shared
from raynmt.cluster.pool import ActorPool
from raynmt.cluster.ray_internals import has_autoscaler
from raynmt.config.schema import ParallelConfig
from raynmt.data.synthetic.generation import ShardDone, ShardTranslator
from raynmt.data.synthetic.store import Translations


def on_actors(parallel: ParallelConfig, translations: Translations, shards: Sequence[int]) -> Iterator[ShardDone]:
    """With `parallel` bound, this is a `data.synthetic.generation.Pool`."""
    check_shared([translations.contents_file])
    pool = ActorPool.for_models(translations.corpus.models, parallel.device, "translate_with", "parallel.device=cpu")
    limit = translations.corpus.actors or max(pool.capacity, parallel.max_replicas if has_autoscaler() else 1)
    return pool.translate(functools.partial(ShardTranslator, translations), ShardDone, shards, limit)
