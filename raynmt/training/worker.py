"""What every actor can do. The leader says when: see `loop`."""

import math
import os
import resource
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from raynmt.config.schema import Config
from raynmt.curriculum.batching import Batch
from raynmt.decoding.model_folder import DecodingDefaults, ModelFolder
from raynmt.decoding.translator import Translator
from raynmt.evaluation.metrics import make_bleu, score_corpus
from raynmt.models.base import Model
from raynmt.models.precision import Precision
from raynmt.parallel import sharing
from raynmt.parallel.mesh import Mesh
from raynmt.training import checkpoints
from raynmt.training.engine import Engine, EngineSettings, StepResult
from raynmt.training.optimizers import OptimizerSettings
from raynmt.training.run_folder import Job

Order = tuple[str, tuple[Any, ...]]  # A method of `Worker`, and its arguments.


def engine_settings(config: Config) -> EngineSettings:
    train = config.train
    optimizer = OptimizerSettings(train.optimizer, train.betas, train.weight_decay, train.average_decay)
    keys = {"seed", "precision", "micro_batch_tokens", "label_smoothing", "clip_norm", "normalize_by"}
    return EngineSettings(optimizer, **train.model_dump(include=keys))


def _decoding_defaults(config: Config) -> DecodingDefaults:
    data = config.data.model_dump(include={"source_lang", "target_lang", "tag", "max_length"})
    return DecodingDefaults(**data, **config.decode.model_dump())


@dataclass(frozen=True)
class Evaluation:
    model: Model
    scores: dict[str, Any]
    translations: list[str]


class Worker:
    def __init__(self, job: Job, mesh: Mesh, node: str) -> None:
        self.job, self.mesh, self._node = job, mesh, node
        self._stepping = False
        config, corpus = job.config, job.corpus
        self.spec = config.model.spec(len(corpus.vocabularies.source), len(corpus.vocabularies.target))
        self.engine = Engine(self.spec, engine_settings(config), mesh)
        if config.train.init_from:
            ModelFolder.open(config.train.init_from).fill(self.engine.model)
            self.engine.sync_after_loading()

    def _pass_on(self, order: Order | None) -> Order | None:
        """After a step the leader's next order is due promptly. After anything else it may have files to write."""
        order = self.mesh.broadcast_object(order, timeout="step" if self._stepping else "long")
        self._stepping = order is not None and order[0] == "step"
        return order

    def everyone(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """On the leader: have all actors call this method of their worker."""
        self._pass_on((method.__name__, arguments))
        return method(*arguments)

    def dismiss(self) -> None:
        self._pass_on(None)

    def follow(self) -> None:
        """On the others: do as the leader says, until dismissed."""
        while order := self._pass_on(None):
            getattr(self, order[0])(*order[1])

    def describe(self) -> list[dict[str, Any]]:
        """Every actor's role, place and size."""
        parameters = sum(parameter.numel() for parameter in self.engine.model.parameters())
        role = self.mesh.layout.role(self.mesh.rank)
        return self.mesh.all_gather_object(
            {"role": role, "node": self._node, "pid": os.getpid(), "parameters": parameters, "peak_mib": _peak_mib()}
        )

    def resume(self) -> dict[str, Any] | None:
        return checkpoints.resume(self.engine, self.job.run.checkpoints)

    def step(self, batch: Batch, step: int, rate: float) -> StepResult:
        return self.engine.step(batch, step, rate)

    def save(self, state: dict[str, Any]) -> None:
        checkpoints.save(self.engine, self.job.run.checkpoints, state, self.job.config.train.keep_checkpoints)

    def validate(self) -> Evaluation | None:
        return self._evaluate(
            sharing.gather_full_model(self.spec, self.engine.evaluation_weights(), self.mesh), "valid"
        )

    def test(self) -> Evaluation | None:
        """Score the model that the run keeps."""
        if self.mesh.rank_in_replica:
            return self._evaluate(None, "test")
        kept = ModelFolder.open(self.job.run.model).load(self.mesh.device, self.engine.precision.weights)
        return self._evaluate(kept, "test")

    def keep(self, evaluation: Evaluation, step: int) -> None:
        """Write the model folder. Only the leader calls this."""
        run, defaults = self.job.run, _decoding_defaults(self.job.config)
        trained = {"step": step} | {f"valid_{name}": value for name, value in evaluation.scores.items()}
        run.write_translations("valid", evaluation.translations)
        ModelFolder(run.model, self.spec, self.job.corpus.vocabularies, defaults, trained).write(evaluation.model)

    def _evaluate(self, model: Model | None, name: str) -> Evaluation | None:
        """Each replica's stage 0, which has the whole `model`, takes a share. The leader gets the result."""
        corpus, mesh, defaults, share = self.job.corpus, self.mesh, _decoding_defaults(self.job.config), None
        if model is not None:
            sources, references = corpus.text(name) or ([], [])
            mine = slice(mesh.replica, None, mesh.layout.replicas)
            precision = Precision.for_decoding(self.job.config.train.precision, mesh.device)
            translator = Translator([model], [corpus.vocabularies], defaults, precision)
            log_probability = sum(translator.score(sources[mine], references[mine]))
            sane = math.isfinite(log_probability)
            translations = translator.translate(sources[mine]) if sane else [""] * len(sources[mine])
            share = (
                translations,
                log_probability if sane else -math.inf,
                sum(translator.target_tokens(references[mine])),
            )
        shares = [each for each in mesh.all_gather_object(share) if each]
        if model is None or not mesh.is_leader:
            return None
        translations = [shares[index % len(shares)][0][index // len(shares)] for index in range(len(sources))]
        log_probability, tokens = sum(each[1] for each in shares), sum(each[2] for each in shares)
        scores = score_corpus(make_bleu(defaults.target_lang), translations, [references], log_probability, tokens)
        return Evaluation(model, scores, translations)


def _peak_mib() -> int:
    """The most host memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // (2**20 if sys.platform == "darwin" else 2**10)
