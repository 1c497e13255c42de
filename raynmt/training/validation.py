"""Scoring a model on the validation or the test set, with the sentences shared out among the replicas."""

import math
from dataclasses import dataclass

from raynmt.config.schema import Config
from raynmt.decoding.model_folder import DecodingDefaults
from raynmt.decoding.translator import Translator
from raynmt.evaluation.metrics import make_bleu, score_corpus
from raynmt.models.base import Model
from raynmt.models.precision import Precision
from raynmt.parallel.mesh import Mesh
from raynmt.training.run_folder import Job


@dataclass(frozen=True)
class Evaluation:
    """`is_finite` is False for a model that has diverged. Its translations are then blank."""

    model: Model
    translations: list[str]
    is_finite: bool
    bleu: float
    chrf: float
    perplexity: float
    signature: str


@dataclass(frozen=True)
class _ReplicaResult:
    """`log_probability` is that of the references, which have `tokens` tokens."""

    translations: list[str]
    log_probability: float
    tokens: int


def decoding_defaults(config: Config) -> DecodingDefaults:
    data = config.data.model_dump(include={"source_lang", "target_lang", "tag", "max_length"})
    return DecodingDefaults(**data, **config.decode.model_dump())


def _score(job: Job, mesh: Mesh, model: Model, sources: list[str], references: list[str]) -> _ReplicaResult:
    precision = Precision.for_decoding(job.config.train.precision, mesh.device)
    translator = Translator([model], [job.corpus.vocabularies], decoding_defaults(job.config), precision)
    log_probability, tokens = sum(translator.score(sources, references)), sum(translator.target_tokens(references))
    if not math.isfinite(log_probability):
        return _ReplicaResult([""] * len(sources), -math.inf, tokens)
    return _ReplicaResult(translator.translate(sources), log_probability, tokens)


def evaluate(job: Job, mesh: Mesh, model: Model | None, dataset: str) -> Evaluation | None:
    """Every rank calls this. Only each replica's stage 0 has the whole `model`, and only the leader gets the result."""
    if model is None:
        mesh.all_gather_object(None)
        return None
    sources, references = job.corpus.text(dataset) or ([], [])
    replicas = mesh.layout.replicas
    own = _score(job, mesh, model, sources[mesh.replica :: replicas], references[mesh.replica :: replicas])
    results = [each for each in mesh.all_gather_object(own) if each is not None]
    if not mesh.is_leader:
        return None

    translations = [""] * len(sources)
    for replica, result in enumerate(results):
        translations[replica::replicas] = result.translations
    log_probability, tokens = sum(each.log_probability for each in results), sum(each.tokens for each in results)
    scores = score_corpus(make_bleu(job.config.data.target_lang), translations, [references], log_probability, tokens)
    return Evaluation(model, translations, math.isfinite(log_probability), **scores)
