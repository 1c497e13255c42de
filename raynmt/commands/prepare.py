"""`prepare` from start to end: what can be checked without Ray first, then the stages."""

from __future__ import annotations

import functools
import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

from raynmt.config.schema import Config, ParallelConfig
from raynmt.data import folder as corpus_folder
from raynmt.data import inputs, reuse
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.curriculum import ranking
from raynmt.data.manifest import RankingIndex
from raynmt.data.parts import Mapper
from raynmt.data.preparation import pipeline, reading
from raynmt.data.preparation.inherited import Inherited
from raynmt.data.preparation.pipeline import Preparation
from raynmt.data.quality.scorer import Scorer
from raynmt.data.quality.scorers import make_scorer
from raynmt.data.synthetic.store import Translations
from raynmt.errors import InputError
from raynmt.storage.location import Location
from raynmt.storage.ownership import OwnedFolder
from raynmt.training.resolution import inherited_vocabularies, resolve
from raynmt.training.sweeps.folder import SweepFolder
from raynmt.training.sweeps.trials import fixed_trials

if TYPE_CHECKING:
    from raynmt.data.synthetic.generation import Pool

log = logging.getLogger(__name__)


def plan_translations(config: Config, keeper: OwnedFolder) -> dict[int, Translations]:
    """Check the synthetic corpora, and find their places in the folder of the `keeper`. They are given by corpus id."""
    corpora = inputs.synthetic_corpora(config.data)
    if not corpora:
        return {}
    from raynmt.data.synthetic import generation  # This brings torch.

    keeper.check([corpus_folder.SYNTHETIC])
    for each in inputs.training_corpora(config.data):
        if each.synthetic:
            generation.check(each.synthetic, each.direction.applied_to(config.data))
    store = keeper.folder / corpus_folder.SYNTHETIC
    return {index: Translations.of(corpus, config.data.encoding, store) for index, corpus in corpora.items()}


def plan_translations_of_arms(sweep: SweepFolder, config: Config) -> list[Translations]:
    """What arms with corpora of their own still need. The sweep does it first, with the whole cluster and in view."""
    waiting = [trial for trial in fixed_trials(config) if not (trial.shares_corpus or sweep.run(trial).has_results())]
    found: dict[Location, Translations] = {}
    for trial in {trial.arm: trial for trial in waiting}.values():
        arm = trial.config(config)
        if arm.data.train is not None and not arm.data.prepared and inputs.synthetic_corpora(arm.data):
            found |= {each.folder: each for each in plan_translations(resolve(arm), sweep.files).values()}
    return [translations for translations in found.values() if not translations.is_complete()]


def ray_pool(parallel: ParallelConfig) -> Pool:
    from raynmt.cluster.synthesis import on_actors  # This brings Ray Data and torch.

    return functools.partial(on_actors, parallel)


def translate(translations: Translations, keeper: OwnedFolder, pool: Pool | None) -> None:
    """Without a `pool`, this process translates."""
    from raynmt.data.synthetic import generation

    keeper.reserve(corpus_folder.SYNTHETIC)
    generation.complete(translations, pool or generation.in_this_process)


@dataclass(frozen=True)
class Untranslated:
    """A corpus whose input has no fault, and which has yet to get some of its `translations`."""

    config: Config
    folder: Location
    inherited: Inherited | None
    scorer: Scorer | None
    translations: dict[int, Translations]
    keeper: OwnedFolder

    def check(self) -> None:
        """Find now, and not after hours of translating, whatever would stop `Preparation.begin`."""
        with corpus_folder.owned(self.folder).tidied():
            pipeline.claim(self.config, self.folder, self.inherited)
        reading.read_all(self.config, None)

    def begin(self) -> Preparation:
        return Preparation.begin(self.config, self.folder, self.inherited, self.scorer, self.translations)

    def translate(self, pool: Pool | None) -> Preparation:
        corpus_folder.claim_unfinished(self.folder)
        for translations in self.translations.values():
            translate(translations, self.keeper, pool)
        return self.begin()


@dataclass(frozen=True)
class CorpusPlan:
    """A corpus that is ready, or one whose files have been read without a fault."""

    corpus: PreparedCorpus | Preparation | Untranslated

    @classmethod
    def make(
        cls, config: Config, folder: Location, replaceable: bool = False, keeper: OwnedFolder | None = None
    ) -> CorpusPlan:
        """Reuse the corpus in `folder`, or begin one.

        One from other input is refused, unless it is `replaceable`: made by this run, which has not trained on it.
        Translations are kept in the corpus's own folder, unless there is another `keeper`, such as a sweep.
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
            scorer, keeper = make_scorer(config), keeper or corpus_folder.owned(folder)
            planned = Untranslated(config, folder, inherited, scorer, plan_translations(config, keeper), keeper)
            log.info("Reading the corpus")
            if all(translations.is_complete() for translations in planned.translations.values()):
                return cls(planned.begin())
            planned.check()
            return cls(planned)
        except InputError:
            if not folder.children():
                folder.delete_empty_folders()
            raise

    def pool_on_ray(self) -> Pool | None:
        """None if there is nothing to translate."""
        return ray_pool(self.corpus.config.parallel) if isinstance(self.corpus, Untranslated) else None

    def is_ready(self, measure: str) -> bool:
        return isinstance(self.corpus, PreparedCorpus) and self.corpus.has_ranking(measure)

    def finish(self, mapper: Mapper, pool: Pool | None = None) -> PreparedCorpus:
        """The corpus, which may lack a ranking."""
        corpus = self.corpus
        if isinstance(corpus, Untranslated):
            corpus = corpus.translate(pool)
        return corpus.finish(mapper) if isinstance(corpus, Preparation) else corpus

    def complete(self, measure: str, mapper: Mapper, pool: Pool | None = None) -> tuple[PreparedCorpus, RankingIndex]:
        """The corpus and the index of its ranking. `mapper` is not used if `is_ready`."""
        corpus = self.finish(mapper, pool)
        if corpus is not self.corpus:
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
