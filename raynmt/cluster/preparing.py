"""`prepare` from start to end: what can be checked without Ray first, then the stages."""

import logging
from dataclasses import dataclass
from typing import Any

from raynmt.config.schema import Config
from raynmt.corpus import preparation, ranking
from raynmt.corpus.parts import Mapper
from raynmt.corpus.preparation import Preparation
from raynmt.corpus.prepared import MANIFEST, PreparedCorpus
from raynmt.errors import InputError
from raynmt.storage import Location
from raynmt.training.resolution import inherited_vocabularies

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CorpusPlan:
    """A corpus that is ready, or one whose files have been read without a fault."""

    corpus: PreparedCorpus | Preparation

    @classmethod
    def make(cls, config: Config, folder: Location, replaceable: bool = False) -> "CorpusPlan":
        """Reuse the corpus in `folder`, or begin one. One from other input is refused, unless `replaceable`."""
        if config.data.prepared:
            corpus = PreparedCorpus.open(Location.of(config.data.prepared))
            ranking.check_measure(config.curriculum.measure, corpus.manifest["has_scores"])
            return cls(corpus)
        ranking.check_measure(config.curriculum.measure, bool(config.data.scores) and not config.data.extra)
        inherited = inherited_vocabularies(config)
        if (folder / MANIFEST).exists():
            corpus = PreparedCorpus.open(folder)
            if (difference := preparation.mismatch(corpus, config, inherited)) is None:
                return cls(corpus)
            if not replaceable:
                raise InputError(
                    f"{folder} was prepared from another config: {difference}. Undo that, or choose a new --out."
                )
            folder.delete()
        log.info("Reading the corpus")
        return cls(preparation.begin(config, folder, inherited))

    def is_ready(self, measure: str) -> bool:
        return isinstance(self.corpus, PreparedCorpus) and self.corpus.has_ranking(measure)

    def complete(self, measure: str, mapper: Mapper) -> tuple[PreparedCorpus, dict[str, Any]]:
        """The corpus and the index of its ranking. `mapper` is not used if `is_ready`."""
        corpus = self.corpus
        if isinstance(corpus, Preparation):
            log.info("Cleaning and encoding %s pairs", f"{corpus.read['pairs']:,}")
            corpus = corpus.finish(mapper)
            manifest = corpus.manifest
            dropped = ", ".join(f"{count:,} {reason}" for reason, count in manifest["dropped"].items()) or "none"
            log.info("Kept %s pairs; dropped: %s", f"{manifest['pairs_kept']:,}", dropped)
        return corpus, ranking.rank(corpus, measure, mapper)
