"""`raynmt prepare`, and the `CorpusPlan` through which `train`, `sweep` and `inspect` also prepare their corpora.

Everything that can be checked without Ray is checked first.
"""

from __future__ import annotations

import contextlib
import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from raynmt.cluster import runtime
from raynmt.cluster.paths import check_lasting, check_shared
from raynmt.config.schema import Config, ParallelConfig
from raynmt.data import folder as corpus_folder
from raynmt.data import inputs, reuse
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.curriculum import ranking
from raynmt.data.manifest import RankingIndex
from raynmt.data.parts import Mapper
from raynmt.data.preparation import pipeline
from raynmt.data.preparation.directions.summary import log_directions
from raynmt.data.preparation.inherited import InheritedVocabularies
from raynmt.data.preparation.pipeline import Preparation
from raynmt.data.preparation.readers import read_input
from raynmt.data.quality.scorer import Scorer
from raynmt.data.quality.scorers import make_scorer
from raynmt.data.quality.summary import log_quality
from raynmt.data.synthetic.store import Translations
from raynmt.errors import InputError
from raynmt.storage.location import Location
from raynmt.storage.locking import locked
from raynmt.storage.ownership import LOG_FILE, OwnedFolder
from raynmt.training.resolution import inherited_vocabularies, resolve
from raynmt.training.sweeps.folder import SweepFolder
from raynmt.training.sweeps.trials import fixed_trials

if TYPE_CHECKING:
    from raynmt.data.synthetic.generation import Pool

log = logging.getLogger(__name__)


def prepare(
    config: Config, folder: Location, inspect_command: str | None = None
) -> tuple[PreparedCorpus, RankingIndex]:
    """Prepare and rank the corpus in `folder`. `config` is resolved. Ray starts only if there is work to do."""
    check_lasting(folder)
    measure = config.curriculum.measure
    with locked(folder), contextlib.ExitStack() as stack:
        plan = CorpusPlan.make(config, folder)
        if not plan.is_ready(measure):
            files = corpus_folder.owned(folder)
            stack.enter_context(files.tidied())
            output = stack.enter_context(runtime.redirect_library_output(files.reserve(LOG_FILE)))
            stack.enter_context(runtime.connected(output))
        corpus, index = plan.complete_on_ray(measure)
        log_directions(corpus.manifest, config.balance)
        log_quality(corpus.manifest, config.quality, inspect_command)
        return corpus, index


def plan_translations(config: Config, owner: OwnedFolder) -> dict[int, Translations]:
    """Check the synthetic corpora. Returns their translations by corpus id, located in the folder of the `owner`."""
    corpora = inputs.synthetic_corpora(config.data)
    if not corpora:
        return {}
    from raynmt.data.synthetic import generation  # This imports torch.

    owner.check([corpus_folder.SYNTHETIC])
    directions = {
        index: generation.check(each.synthetic, each.direction.applied_to(config.data))
        for index, each in enumerate(inputs.training_corpora(config.data))
        if each.synthetic
    }
    store = owner.folder / corpus_folder.SYNTHETIC
    return {
        index: Translations.of(corpus, config.data.encoding, store, directions[index])
        for index, corpus in corpora.items()
    }


def plan_translations_of_arms(sweep: SweepFolder, config: Config) -> list[Translations]:
    """The translations that arms with their own corpora still need. The sweep makes them first, on all nodes."""
    waiting = [trial for trial in fixed_trials(config) if not (trial.shares_corpus or sweep.run(trial).has_results())]
    found: dict[Location, Translations] = {}
    for trial in {trial.arm: trial for trial in waiting}.values():
        arm = trial.config(config)
        if arm.data.train is not None and not arm.data.prepared and inputs.synthetic_corpora(arm.data):
            found |= {each.folder: each for each in plan_translations(resolve(arm), sweep.files).values()}
    return [translations for translations in found.values() if not translations.is_complete()]


def ray_pool(parallel: ParallelConfig) -> Pool:
    from raynmt.cluster.synthesis import on_actors  # This imports Ray Data and torch.

    return functools.partial(on_actors, parallel)


def translate(translations: Translations, owner: OwnedFolder, pool: Pool | None) -> None:
    """Without a `pool`, this process translates."""
    from raynmt.data.synthetic import generation

    owner.reserve(corpus_folder.SYNTHETIC)
    generation.complete(translations, pool or generation.in_this_process)


@dataclass(frozen=True)
class Untranslated:
    """A corpus whose input has been checked, and whose synthetic `translations` are not all made yet."""

    config: Config
    folder: Location
    inherited: InheritedVocabularies | None
    scorer: Scorer | None
    translations: dict[int, Translations]
    owner: OwnedFolder

    def check(self) -> None:
        """Find now, and not after hours of translating, whatever would stop `Preparation.begin`."""
        with corpus_folder.owned(self.folder).tidied():
            pipeline.claim(self.config, self.folder, self.inherited)
        read_input(self.config, None)

    def begin(self) -> Preparation:
        return Preparation.begin(self.config, self.folder, self.inherited, self.scorer, self.translations)

    def translate(self, pool: Pool | None) -> Preparation:
        corpus_folder.claim_unfinished(self.folder)
        for translations in self.translations.values():
            translate(translations, self.owner, pool)
        return self.begin()


@dataclass(frozen=True)
class CorpusPlan:
    """A corpus that is prepared, or one whose input has been read without error and which can be finished."""

    corpus: PreparedCorpus | Preparation | Untranslated

    @classmethod
    def make(
        cls, config: Config, folder: Location, replaceable: bool = False, owner: OwnedFolder | None = None
    ) -> CorpusPlan:
        """Reuse the corpus in `folder`, or begin one.

        A corpus from other input is refused, unless it is `replaceable`: made by this run, and not yet trained on.
        Synthetic translations are stored in the corpus's own folder, unless they have another `owner`, such as a sweep.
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
            scorer, owner = make_scorer(config), owner or corpus_folder.owned(folder)
            planned = Untranslated(config, folder, inherited, scorer, plan_translations(config, owner), owner)
            log.info("Reading the corpus")
            if all(translations.is_complete() for translations in planned.translations.values()):
                return cls(planned.begin())
            planned.check()
            return cls(planned)
        except InputError:
            if not folder.children():
                folder.delete_empty_folders()
            raise

    def _map_on_ray(self, task: Callable[[int], None], indices: Sequence[int]) -> None:
        from raynmt.cluster.data import map_tasks  # Ray Data is slow to import, and often there is no task to run.

        check_shared(self.corpus.folder.children()[-1:])
        map_tasks(task, indices)

    def _pool_on_ray(self) -> Pool | None:
        """None if there is nothing to translate."""
        return ray_pool(self.corpus.config.parallel) if isinstance(self.corpus, Untranslated) else None

    def is_ready(self, measure: str) -> bool:
        return isinstance(self.corpus, PreparedCorpus) and self.corpus.has_ranking(measure)

    def finish(self, mapper: Mapper, pool: Pool | None = None) -> PreparedCorpus:
        """Run the remaining stages, except the ranking. Without a `pool`, this process does any translating."""
        corpus = self.corpus
        if isinstance(corpus, Untranslated):
            corpus = corpus.translate(pool)
        return corpus.finish(mapper) if isinstance(corpus, Preparation) else corpus

    def complete(self, measure: str, mapper: Mapper, pool: Pool | None = None) -> tuple[PreparedCorpus, RankingIndex]:
        """Finish and rank the corpus. Returns it with its ranking's index. `mapper` is not used if `is_ready`."""
        corpus = self.finish(mapper, pool)
        if corpus is not self.corpus:
            manifest = corpus.manifest
            dropped = ", ".join(f"{count:,} {reason}" for reason, count in manifest.dropped.items()) or "none"
            log.info("Kept %s pairs; dropped: %s", f"{manifest.pairs_kept:,}", dropped)
        return corpus, ranking.rank(corpus, measure, mapper)

    def finish_on_ray(self) -> PreparedCorpus:
        return self.finish(self._map_on_ray, self._pool_on_ray())

    def complete_on_ray(self, measure: str) -> tuple[PreparedCorpus, RankingIndex]:
        return self.complete(measure, self._map_on_ray, self._pool_on_ray())


def _check_input_survives(config: Config, folder: Location) -> None:
    """A held-out `valid.parquet` can be given as `data.valid`, and must then not be deleted with its corpus."""
    named = config.model_dump_json(include={"data", "quality"})
    for name in corpus_folder.ENTRIES:
        if f'"{folder / name}"' in named:
            raise InputError(f"{folder / name} is an input, and would be replaced. Copy it elsewhere, or change --out.")
