"""`train.auto`: heuristics that choose the hyperparameters for a corpus, a time budget and the available devices.

They were fitted on 2 CPU cores, to corpora of up to 200,000 pairs. Beyond that they extrapolate towards `base`.
"""

import dataclasses
import math
from collections.abc import Collection
from dataclasses import dataclass

import torch

from raynmt.config.loading import load_config
from raynmt.config.schema import Config
from raynmt.data.corpus import PreparedCorpus
from raynmt.errors import InputError
from raynmt.models.spec import ModelSpec
from raynmt.storage.records import JsonObject
from raynmt.training.planning.corpus_size import TextSize
from raynmt.training.planning.dry_run import workload
from raynmt.training.planning.fitting import largest_micro_batch, quickest_fit, with_micro_batches
from raynmt.training.planning.memory import Workload
from raynmt.training.planning.scaling import Replication, least_batch_tokens
from raynmt.training.planning.speed import Hardware, Speed, token_work

_SHAPE_KEYS = (
    "vocab.size",
    *(f"model.{key}" for key in ("encoder_layers", "decoder_layers", "width", "inner", "heads")),
)
# The feed-forward blocks are gated, so the last has about the weights of Transformer-base.
_SHAPES = (
    (8000, 1, 2, 96, 96, 3),
    (8000, 2, 2, 128, 192, 4),
    (8000, 3, 3, 128, 256, 4),
    (10000, 4, 3, 192, 384, 4),
    (12000, 5, 3, 256, 704, 4),
    (16000, 6, 4, 384, 1024, 6),
    (32000, 6, 6, 512, 1344, 8),
)
CHOSEN_KEYS = (
    *_SHAPE_KEYS,
    *("model.dropout", "train.subword_sampling", "train.batch_tokens", "train.learning_rate", "train.warmup_steps"),
    *("train.guided_alignment", "train.sampled_softmax"),
    *("train.micro_batch_tokens", "parallel.replicas", "parallel.max_replicas"),
)
_DROPOUT_FROM_EPOCHS = {0: 0.0, 7: 0.1, 15: 0.2, 60: 0.3}
_MANY_EPOCHS = 60  # A run of so many lacks data and not time. It samples subwords, and a CPU guides its alignment.
_GUIDED_ALIGNMENT, _NEGATIVES = 3.0, 640
_MAX_SHORT_RUN = 10**7  # Tokens. A run of no more takes both of those.
_WORK_PER_CORPUS_TOKEN = 6  # Multiply-adds for each token of the corpus. A larger model would overfit.
_TOKENS_PER_SUBWORD = 16  # The fewest target tokens in the corpus for each entry of the vocabulary.
_MIN_BATCH = {"cpu": 1024, "cuda": 4096}  # Fewer tokens leave a device mostly idle. On CPUs, this is for each replica.
_MAX_BATCH, _MAX_MICRO_BATCH = 32_768, 16_384
_REPLICA_EFFICIENCY = 0.85  # The throughput that each further replica on CPUs adds, relative to the first.
_TRAINING_FRACTION = 0.93  # Of the time budget. Validation and Ray take the rest.


@dataclass(frozen=True)
class Choice:
    """`keys` are those of `config` that were chosen. It is expected to train on `tokens` target tokens."""

    config: Config
    keys: JsonObject
    work: Workload
    tokens: float


def _break_even_pairs(model: Choice) -> float:
    """How many pairs a model must train on to beat the next smaller one in the same time.

    On Multi30k the second size loses with 60,000 pairs, and the third with 80,000. For the larger sizes this is
    extrapolated.
    """
    work = token_work(model.work.spec)
    return max(work / 18, (work / 8000) ** 2)


def _as_trained(spec: ModelSpec, batch_tokens: int, negatives: int | None) -> ModelSpec:
    """The model with as many rows of the output layer as cost what a step under a sampled softmax does.

    About a third of a batch's tokens are distinct. A fifth of the rows stands for their updates and for the last steps.
    """
    rows = negatives + batch_tokens // 3 + spec.target_vocab // 5 if negatives else spec.target_vocab
    return dataclasses.replace(spec, target_vocab=min(rows, spec.target_vocab))


def _batch_for(tokens: float) -> int:
    return min(_MAX_BATCH, 2 ** round(math.log2(0.6 * math.sqrt(max(tokens, 1)))))


@dataclass(frozen=True)
class AutoTuner:
    """Chooses the settings. It leaves the `fixed` keys of `config` as they are, and adapts the others to them."""

    config: Config
    fixed: Collection[str]
    size: TextSize
    corpus: PreparedCorpus | None
    hardware: Hardware

    def _with(self, keys: JsonObject, tokens: float = 0) -> Choice:
        keys = {key: value for key, value in keys.items() if key not in self.fixed}
        config = load_config(self.config, keys)
        work = workload(config, self.corpus, torch.device(self.hardware.devices.kind))
        return Choice(config, keys, dataclasses.replace(work, sentence_tokens=self.size.sentence_tokens), tokens)

    def _models(self) -> list[Choice]:
        """The candidate models that agree with the fixed keys and are not too large for the corpus, smallest first."""
        max_vocabulary = max(1000, 500 * (self.size.tokens // _TOKENS_PER_SUBWORD // 500))
        found, errors = [], []
        for vocabulary, *shape in _SHAPES:
            keys: JsonObject = dict(zip(_SHAPE_KEYS, [min(vocabulary, max_vocabulary), *shape], strict=True))
            try:
                found.append(self._with(keys | {"train.batch_tokens": _MIN_BATCH[self.hardware.devices.kind]}))
            except InputError as error:
                errors.append(error)
        if not found:
            raise errors[0]
        max_work = _WORK_PER_CORPUS_TOKEN * self.size.tokens
        return found[:2] + [each for each in found[2:] if token_work(each.work.spec) <= max_work]

    def _replicas(self, work: Workload) -> tuple[int, float]:
        """As many replicas as the batch gives enough work, and their speed relative to one."""
        parallel, devices = self.config.parallel, self.hardware.devices
        capacity = devices.count // parallel.layout(1).ranks_per_replica
        is_fixed = "parallel.replicas" in self.fixed and parallel.replicas != "auto"
        most = max(1, min(capacity, parallel.fewest_replicas if is_fixed else parallel.max_replicas))
        if devices.kind == "cuda":
            if "train.micro_batch_tokens" not in self.fixed:
                work = with_micro_batches(work, work.batch_tokens)
            replication = Replication(parallel.layout(1), devices.gpus_per_node)
            replicas = most if is_fixed else replication.useful_replicas(work, most)
            return replicas, replication.speed_up(work, replicas)
        replicas = most if is_fixed else max(1, min(most, work.batch_tokens // _MIN_BATCH["cpu"]))
        return replicas, 1 + _REPLICA_EFFICIENCY * (replicas - 1)

    def _is_short(self, model: Choice, speed: Speed) -> bool:
        """Whether the run is guided and sampled. A GPU would wait for the aligner, and compiles no sampled loss."""
        return self.hardware.devices.kind == "cpu" and self._fit(model, speed, None)[2] <= _MAX_SHORT_RUN

    def _budget(self, model: Choice, speed: Speed) -> tuple[int, int, float]:
        if "train.sampled_softmax" in self.fixed:
            return self._fit(model, speed, self.config.train.sampled_softmax)
        return self._fit(model, speed, _NEGATIVES if self._is_short(model, speed) else None)

    def _fit(self, model: Choice, speed: Speed, negatives: int | None) -> tuple[int, int, float]:
        """The batch size, the replicas and the tokens that fit the time. Each depends on the others, so it iterates."""
        train, batch, replicas, tokens = self.config.train, model.work.batch_tokens, 1, 0.0
        least_batch = _MIN_BATCH[self.hardware.devices.kind]
        assert train.max_minutes
        for _ in range(4):
            if tokens and not (train.batch_sentences or "train.batch_tokens" in self.fixed):
                batch = max(least_batch, _batch_for(tokens))
            replicas, speed_up = self._replicas(dataclasses.replace(model.work, batch_tokens=batch))
            seconds = speed.step_seconds(_as_trained(model.work.spec, batch, negatives), batch)
            steps = 60 * train.max_minutes * _TRAINING_FRACTION * speed_up / seconds
            limit = min(batch * (train.max_steps or math.inf), (train.max_epochs or math.inf) * self.size.tokens)
            tokens = min(batch * steps, limit)
            if tokens < limit and self.hardware.devices.kind == "cuda":  # Time is short, so no GPU should idle.
                least_batch = max(least_batch, min(_MAX_BATCH, replicas * least_batch_tokens(model.work)))
        return batch, replicas, tokens

    def _with_training_settings(self, model: Choice, speed: Speed) -> Choice:
        """The model with its batch size, learning rate, regularisation and layout."""
        batch, replicas, tokens = self._budget(model, speed)
        epochs = tokens / self.size.tokens
        dropout = max(value for min_epochs, value in _DROPOUT_FROM_EPOCHS.items() if epochs >= min_epochs)
        lacks_data, is_short = epochs >= _MANY_EPOCHS and self.size.is_whole, self._is_short(model, speed)
        is_sampled = lacks_data and self.config.vocab.type != "word"
        is_guided = is_short or (lacks_data and self.hardware.devices.kind == "cpu")
        learning_rate = 0.9 / model.work.spec.width * (0.75 if dropout else 1)
        keys = model.keys | {
            "model.dropout": dropout if self.size.is_whole else min(dropout, 0.1),
            "train.subword_sampling": 0.1 if is_sampled else 0.0,
            "train.batch_tokens": batch,
            "train.learning_rate": float(f"{learning_rate:.2g}"),
            "train.warmup_steps": min(1000, max(20, 10 * round(tokens / batch / 1000))),
            "train.guided_alignment": _GUIDED_ALIGNMENT if is_guided else 0.0,
            "train.sampled_softmax": _NEGATIVES if is_short else None,
            # Sentences of mixed length take about three times their tokens with padding, which is what this limits.
            "train.micro_batch_tokens": min(_MAX_MICRO_BATCH, 4 * batch),
            "parallel.replicas": 1,
        }
        devices = self.hardware.devices
        if replicas > 1:
            most = max(replicas, self.config.parallel.min_replicas)
            keys |= (
                {"parallel.replicas": "auto", "parallel.max_replicas": most}
                if devices.kind == "cuda"
                else {"parallel.replicas": replicas}
            )
        choice = self._with(keys)
        if devices.kind == "cuda":
            smallest = choice.config.parallel.layout(choice.config.parallel.fewest_replicas)
            memory_mib = devices.memory_mib // choice.config.parallel.actors_per_gpu
            keys["train.micro_batch_tokens"] = largest_micro_batch(choice.work, smallest, memory_mib)
        elif fit := quickest_fit(choice.work, dataclasses.replace(devices, count=1)):
            keys["train.micro_batch_tokens"] = fit.micro_batch_tokens
        return self._with(keys, tokens)

    def _best(self, models: list[Choice], speed: Speed) -> Choice:
        affordable = [
            each
            for each in models
            if self._budget(each, speed)[2] / self.size.sentence_tokens >= _break_even_pairs(each)
        ]
        return self._with_training_settings((affordable or models[:1])[-1], speed)

    def choose(self) -> Choice:
        """A small model is benchmarked first. A far larger one uses a device better, so it is then benchmarked too."""
        models = self._models()
        measured = models[:2][-1]
        while True:
            choice = self._best(models, self.hardware.measure(measured.work))
            if token_work(choice.work.spec) <= 2 * token_work(measured.work.spec):
                return choice
            measured = choice
