"""Validation: when a run validates, and scoring a model on an evaluation set that is divided among the replicas."""

import dataclasses
import math
from dataclasses import dataclass, field

import numpy as np

from raynmt.config.schema import Config
from raynmt.data.manifest import Manifest, named_set
from raynmt.engine.decoding import whole_model
from raynmt.engine.step import Engine
from raynmt.evaluation.metrics import Metrics, perplexity
from raynmt.models.precision import Precision
from raynmt.training.directions import decoding_defaults
from raynmt.training.progress import Forecast
from raynmt.training.records import Scores, ValidatedStep
from raynmt.training.run_folder import Job
from raynmt.translation.translator import Translator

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

    def at_step(self, step: int) -> ValidatedStep:
        return ValidatedStep(step, self.bleu, self.chrf, self.perplexity, self.signature, self.named_sets)


@dataclass(frozen=True)
class _ReplicaResult:
    """`log_probabilities` are those of the references, which have `tokens` tokens."""

    translations: list[str]
    log_probabilities: list[float]
    tokens: list[int]


def _precision(job: Job, engine: Engine) -> Precision:
    """The precision of training, except that under `auto` a CPU decodes in float32."""
    if engine.mesh.device.type == "cpu":
        return Precision.for_decoding(job.config.train.precision, engine.mesh.device)
    return engine.precision


def _score(
    translator: Translator, sources: list[str], references: list[str], beam: int | None, tag: str | None
) -> _ReplicaResult:
    log_probabilities, tokens = translator.score(sources, references, tag), translator.target_tokens(references)
    if not math.isfinite(sum(log_probabilities)):
        return _ReplicaResult([""] * len(sources), [-math.inf] * len(sources), tokens)
    return _ReplicaResult(translator.translate(sources, beam, tag=tag, raw=True), log_probabilities, tokens)


def evaluate(job: Job, engine: Engine, dataset: str) -> Evaluation | None:
    """Every rank calls this, and computes its part of the model. Only the leader gets the result."""
    mesh, precision, own = engine.mesh, _precision(job, engine), None
    sources, references = job.corpus.text(dataset) or ([], [])
    replicas, beam = mesh.layout.replicas, None if dataset == "test" else job.config.decode.valid_beam
    with whole_model(engine.model, mesh, precision) as model:
        if model is not None:
            translator = Translator([model], [job.corpus.vocabularies], decoding_defaults(job.config), precision)
            rows, tag = slice(mesh.replica, None, replicas), job.corpus.manifest.direction_of(dataset).tag
            own = _score(translator, sources[rows], references[rows], beam, tag)
    results = [each for each in mesh.all_gather_object(own) if each is not None]
    if not mesh.is_leader:
        return None

    translations, likelihoods = [""] * len(sources), np.zeros((len(sources), 2))
    for replica, result in enumerate(results):
        translations[replica::replicas] = result.translations
        likelihoods[replica::replicas] = np.column_stack([result.log_probabilities, result.tokens])
    metrics, (log_probability, tokens) = Metrics.for_corpus(job.corpus, dataset), likelihoods.sum(axis=0).tolist()
    return Evaluation(
        translations,
        is_finite=math.isfinite(log_probability),
        bleu=metrics.score("bleu", translations),
        chrf=metrics.score("chrf", translations),
        perplexity=perplexity(log_probability, tokens),
        signature=metrics.signature(),
        log_probabilities_and_tokens=likelihoods,
    )


def validate(job: Job, engine: Engine) -> Evaluation | None:
    """`evaluate` on the validation set, and on each of `data.valid_sets`."""
    main, named_sets = evaluate(job, engine, "valid"), {}
    for name in job.corpus.manifest.valid_sets:
        if result := evaluate(job, engine, named_set(name)):
            named_sets[name] = Scores(result.bleu, result.chrf, result.perplexity)
    return dataclasses.replace(main, named_sets=named_sets) if main else None


def validation_cost(beam: int) -> float:
    """Validating one target token takes as long as training on about this many, on a CPU in bfloat16."""
    return 0.6 * (beam + 2)


def automatic_interval(config: Config, manifest: Manifest) -> int:
    """The steps between validations. They depend on sizes and not on timing, so all layouts validate alike."""
    train, beam = config.train, config.decode.valid_beam or config.decode.beam
    batch_pairs = train.batch_sentences or train.batch_tokens * manifest.train_pairs / manifest.target_tokens
    valid_pairs = manifest.valid_pairs + sum(manifest.valid_sets.values())
    steps = _TRAINING_PER_VALIDATION * validation_cost(beam) * valid_pairs / batch_pairs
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
