"""`prepare` from start to end: what can be checked without Ray first, then the stages."""

import logging
from dataclasses import dataclass

from raynmt.config.schema import Config
from raynmt.corpus import folder as corpus_folder
from raynmt.corpus import ranking, reuse
from raynmt.corpus.manifest import RankingIndex
from raynmt.corpus.parts import Mapper
from raynmt.corpus.preparation import Preparation
from raynmt.corpus.prepared import PreparedCorpus
from raynmt.errors import InputError
from raynmt.scorers import make_scorer
from raynmt.storage import Location
from raynmt.training.resolution import inherited_vocabularies

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CorpusPlan:
    """A corpus that is ready, or one whose files have been read without a fault."""

    corpus: PreparedCorpus | Preparation

    @classmethod
    def make(cls, config: Config, folder: Location, replaceable: bool = False) -> "CorpusPlan":
        """Reuse the corpus in `folder`, or begin one.

        One from other input is refused, unless it is `replaceable`: made by this run, which has not trained on it.
        """
        measure = config.curriculum.measure
        if config.data.prepared:
            corpus = PreparedCorpus.open(Location.of(config.data.prepared))
            ranking.check_measure(measure, corpus.manifest.has_scores)
            corpus.verify(measure)
            return cls(corpus)
        ranking.check_measure(measure, bool(config.data.scores) and not config.data.extra)
        inherited = inherited_vocabularies(config)
        if (folder / corpus_folder.MANIFEST).exists():
            corpus = PreparedCorpus.open(folder)
            difference = reuse.mismatch(corpus.manifest, config, inherited)
            if difference and not replaceable:
                raise InputError(
                    f"{folder} was prepared from another config: {difference}. Undo that, or choose a new --out."
                )
            corpus_folder.adopt_finished(folder, corpus.manifest)
            if not difference:
                corpus.verify(measure)
                return cls(corpus)
            _check_input_survives(config, folder)
            corpus_folder.delete_corpus(folder)
        try:
            scorer = make_scorer(config)
            log.info("Reading the corpus")
            return cls(Preparation.begin(config, folder, inherited, scorer))
        except InputError:
            if not folder.children():
                folder.delete_empty_folders()
            raise

    def is_ready(self, measure: str) -> bool:
        return isinstance(self.corpus, PreparedCorpus) and self.corpus.has_ranking(measure)

    def complete(self, measure: str, mapper: Mapper) -> tuple[PreparedCorpus, RankingIndex]:
        """The corpus and the index of its ranking. `mapper` is not used if `is_ready`."""
        corpus = self.corpus
        if isinstance(corpus, Preparation):
            corpus = corpus.finish(mapper)
            manifest = corpus.manifest
            dropped = ", ".join(f"{count:,} {reason}" for reason, count in manifest.dropped.items()) or "none"
            log.info("Kept %s pairs; dropped: %s", f"{manifest.pairs_kept:,}", dropped)
        return corpus, ranking.rank(corpus, measure, mapper)


def _check_input_survives(config: Config, folder: Location) -> None:
    """A held-out `valid.parquet` can be given as `data.valid`, and must then not go with the rest of its corpus."""
    named = config.model_dump_json(include={"data", "quality"})
    for name in corpus_folder.ENTRIES:
        if f'"{folder / name}"' in named:
            raise InputError(f"{folder / name} is an input, and would be replaced. Copy it elsewhere, or change --out.")
