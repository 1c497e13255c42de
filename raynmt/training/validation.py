"""Validation: when a run validates, and scoring a model on an evaluation set that is divided among the replicas."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from raynmt.config.directions import Direction
from raynmt.config.schema import Config
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.curriculum.stream import pairs_per_batch
from raynmt.data.manifest import Manifest, named_set
from raynmt.engine.decoding import whole_model
from raynmt.engine.step import Engine
from raynmt.evaluation.metrics import Metrics, perplexity
from raynmt.model_io.languages import ModelLanguages
from raynmt.models.precision import Precision
from raynmt.training.direction_competence import PROBE_PAIRS
from raynmt.training.progress import Forecast
from raynmt.training.records import Scores, ValidatedStep
from raynmt.training.run_folder import Job
from raynmt.training.validation_sample import PAIRS_PER_SEARCH, evenly_spaced
from raynmt.translation.mixed_directions import MixedTranslator, Text

_TRAINING_PER_VALIDATION = 25  # The minimum ratio of their times under `auto`. Rounding the interval up raises it.
_SHORTEST_INTERVAL = 125  # Longer ones are this times a power of two, so that trials validate at the same steps.


@dataclass(frozen=True)
class Evaluation:
    """`is_finite` is False for a model that has diverged. Its translations are then blank."""

    translations: list[str]
    is_finite: bool
    bleu: float
    chrf: float
    perplexity: float
    signature: str
    log_probabilities_and_tokens: np.ndarray
    """[sentences, 2]: each reference's log-probability, and its number of tokens."""
    named_sets: dict[str, Scores] = field(default_factory=dict)
    directions: dict[str, Scores] = field(default_factory=dict)
    """Under `data.directions`, each one's scores, of which the others are the means."""

    def at_step(self, step: int) -> ValidatedStep:
        scores = self.bleu, self.chrf, self.perplexity
        return ValidatedStep(step, *scores, self.signature, self.named_sets, self.directions)


@dataclass(frozen=True)
class _Part:
    """A set's text in one direction, whose `index` is None in a run that has only one."""

    index: int | None
    direction: Direction
    sources: list[str]
    references: list[str]


@dataclass(frozen=True)
class _Scored:
    """`likelihoods` [sentences, 2] has each reference's log-probability, and its number of tokens."""

    translations: list[str]
    likelihoods: np.ndarray

    @property
    def log_probability(self) -> float:
        return float(self.likelihoods[:, 0].sum())

    @property
    def tokens(self) -> float:
        return float(self.likelihoods[:, 1].sum())


_Scorer = Callable[[MixedTranslator, Text, Text], list[_Scored]]


def _precision(job: Job, engine: Engine) -> Precision:
    """The precision of training, except that under `auto` a CPU decodes in float32."""
    if engine.mesh.device.type == "cpu":
        return Precision.for_decoding(job.config.train.precision, engine.mesh.device)
    return engine.precision


def _score(translator: MixedTranslator, sources: Text, references: Text) -> list[_Scored]:
    """By teacher forcing alone, so the translations are blank."""
    return [_Scored([""] * len(each), each) for each in translator.score(sources, references)]


def _score_and_translate(
    translator: MixedTranslator, sources: Text, references: Text, beam: int | None
) -> list[_Scored]:
    scored = _score(translator, sources, references)
    if all(math.isfinite(each.log_probability) for each in scored):
        return list(map(_Scored, translator.translate(sources, beam), (each.likelihoods for each in scored)))
    for each in scored:
        each.likelihoods[:, 0] = -math.inf
    return scored


def _parts_of(corpus: PreparedCorpus, dataset: str) -> list[_Part]:
    manifest = corpus.manifest
    indices: Sequence[int | None] = range(len(manifest.directions)) or [None]
    texts = {index: corpus.text(dataset, index) for index in indices}
    return [_Part(index, manifest.direction_of(dataset, index), *text) for index, text in texts.items() if text]


def _deal_rows(sizes: Sequence[int], replicas: int) -> list[dict[int, slice]]:
    """For each part of a set, the rows of each replica that has any.

    A search takes nearly as long for a few sentences as for many. So a part goes to only as many replicas as its size
    warrants, and with many directions each replica searches only some of them.
    """
    dealt, total = [], sum(sizes)
    for size, stop in zip(sizes, itertools.accumulate(sizes), strict=True):
        sharing = range((stop - size) * replicas // total, math.ceil(stop * replicas / total))[:size]
        dealt.append({replica: slice(place, None, len(sharing)) for place, replica in enumerate(sharing)})
    return dealt


class Validator:
    """Scores a rank's model on the run's sets, each of which is read once.

    Every rank calls a method, and computes its part of the model. Only the leader gets the result.
    """

    def __init__(self, job: Job, engine: Engine, languages: ModelLanguages) -> None:
        self._job, self._engine, self._languages = job, engine, languages
        self._parts = functools.cache(functools.partial(_parts_of, job.corpus))
        self._metrics = functools.cache(functools.partial(Metrics.for_corpus, job.corpus))

    def _score_parts(self, parts: list[_Part], score: _Scorer) -> list[_Scored] | None:
        """Each replica scores its rows of the parts."""
        mesh, precision, own = self._engine.mesh, _precision(self._job, self._engine), None
        dealt = _deal_rows([len(part.sources) for part in parts], mesh.layout.replicas)
        with whole_model(self._engine.model, mesh, precision) as model:
            if model is not None:
                rows = {index: each[mesh.replica] for index, each in enumerate(dealt) if mesh.replica in each}
                directions = [parts[index].direction for index in rows]
                sources = [parts[index].sources[each] for index, each in rows.items()]
                references = [parts[index].references[each] for index, each in rows.items()]
                translator = MixedTranslator(model, self._languages, directions, precision)
                own = dict(zip(rows, score(translator, sources, references), strict=True))
        by_replica = [each for each in mesh.all_gather_object(own) if each is not None]
        if not mesh.is_leader:
            return None
        results = [_Scored([""] * len(part.sources), np.zeros((len(part.sources), 2))) for part in parts]
        for replica, scored_parts in enumerate(by_replica):
            for index, scored in scored_parts.items():
                results[index].translations[dealt[index][replica]] = scored.translations
                results[index].likelihoods[dealt[index][replica]] = scored.likelihoods
        return results

    def evaluate(self, dataset: str) -> Evaluation | None:
        beam = None if dataset == "test" else self._job.config.decode.valid_beam
        results = self._score_parts(self._parts(dataset), functools.partial(_score_and_translate, beam=beam))
        if results is None:
            return None
        translations = [line for each in results for line in each.translations]
        # Each direction counts as if it had the mean number of tokens. The perplexity is then their geometric mean.
        mean_tokens = np.mean([each.tokens for each in results])
        likelihoods = np.concatenate([each.likelihoods * (mean_tokens / each.tokens) for each in results])
        metrics, (log_probability, tokens) = self._metrics(dataset), likelihoods.sum(axis=0).tolist()
        bleu, bleus = metrics.score_with_directions("bleu", translations)
        chrf, chrfs = metrics.score_with_directions("chrf", translations)
        return Evaluation(
            translations,
            is_finite=math.isfinite(log_probability),
            bleu=bleu,
            chrf=chrf,
            perplexity=perplexity(log_probability, tokens),
            signature=metrics.signature(),
            log_probabilities_and_tokens=likelihoods,
            directions={
                name: Scores(bleus[name], chrfs[name], perplexity(each.log_probability, each.tokens))
                for name, each in zip(bleus, results, strict=False)
            },
        )

    def validate(self) -> Evaluation | None:
        """`evaluate` on the validation set, and on each of `data.valid_sets`."""
        main, named_sets = self.evaluate("valid"), {}
        for name in self._job.corpus.manifest.valid_sets:
            if result := self.evaluate(named_set(name)):
                named_sets[name] = Scores(result.bleu, result.chrf, result.perplexity)
        return dataclasses.replace(main, named_sets=named_sets) if main else None

    def probe(self) -> list[float | None] | None:
        """Each direction's loss a token, on a few of its validation pairs. It is None for a direction that has none."""
        parts = [
            _Part(each.index, each.direction, *evenly_spaced((each.sources, each.references), PROBE_PAIRS))
            for each in self._parts("valid")
        ]
        if (results := self._score_parts(parts, _score)) is None:
            return None
        losses = {part.index: -each.log_probability / each.tokens for part, each in zip(parts, results, strict=True)}
        return [losses.get(index) for index in range(len(self._job.corpus.manifest.directions))]


def validation_cost(beam: int) -> float:
    """Validating one target token takes as long as training on about this many, on a CPU in bfloat16."""
    return 0.6 * (beam + 2)


def automatic_interval(config: Config, manifest: Manifest) -> int:
    """The steps between validations. They depend on sizes and not on timing, so all layouts validate alike."""
    beam = config.decode.valid_beam or config.decode.beam
    searches = sum(stem != "test" for each in manifest.directions for stem in each.set_sizes)
    valid_pairs = manifest.valid_pairs + sum(manifest.valid_sets.values()) + PAIRS_PER_SEARCH * searches
    steps = _TRAINING_PER_VALIDATION * validation_cost(beam) * valid_pairs / pairs_per_batch(manifest, config.train)
    return _SHORTEST_INTERVAL * 2 ** math.ceil(math.log2(max(1, steps / _SHORTEST_INTERVAL)))


class ValidationSchedule:
    """The steps at which a run validates, other than the last, which is always validated."""

    def __init__(self, config: Config, manifest: Manifest) -> None:
        self._config, every = config.train, config.train.validate_every
        self._interval = automatic_interval(config, manifest) if every == "auto" else every
        self._earliest_seconds = 0.0

    def is_due(self, step: int, seconds: float, epochs: float) -> bool:
        config = self._config
        if self._interval is None or step % self._interval:
            return False
        if config.validate_every != "auto":
            return True
        total_steps = Forecast.of(config, step, seconds, epochs).total_steps
        if total_steps is not None and total_steps - step < self._interval:
            return False  # The final validation is near.
        # A GPU trains far faster than it decodes, so a run that is limited only by time also goes by the clock.
        is_timed = config.max_minutes is not None and not config.max_steps and not config.max_epochs
        return not is_timed or seconds >= self._earliest_seconds

    def record(self, began: float, ended: float) -> None:
        """Record the times of a validation, on the run's clock."""
        self._earliest_seconds = ended + _TRAINING_PER_VALIDATION * (ended - began)
