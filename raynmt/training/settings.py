"""The model's spec and the engine's settings, from a config. The engine itself does not depend on the config."""

import contextlib
import dataclasses
import fnmatch
import math
from collections.abc import Sequence

import torch

from raynmt.config.directions import Direction
from raynmt.config.schema import Config, TrainConfig
from raynmt.data.corpus import PreparedCorpus
from raynmt.engine.mixed_batches import shared_tokens
from raynmt.engine.optimizers import OptimizerSettings
from raynmt.engine.step import EngineSettings
from raynmt.errors import InputError
from raynmt.model_io.inheritance import inherited_spec, resized_spec
from raynmt.model_io.languages import tokens_of_directions
from raynmt.model_io.model_folder import ModelFolder
from raynmt.models.initialization import ARCHITECTURES, check_frozen
from raynmt.models.spec import ModelSpec
from raynmt.training.run_folder import Job
from raynmt.vocab.vocabulary import Vocabularies

# On an H100, compiling takes about half a minute and then saves over half of each step. A run below either of these
# would gain little or nothing.
_MIN_COMPILED_MINUTES, _MIN_COMPILED_STEPS = 2, 2000
_CPU_MICRO_BATCH = 16_384  # For `auto`. A GPU's is chosen once its memory is known.
_PARTS = {"embeddings": "*_embedding", "encoder": "encoder*", "decoder": "decoder*"}


def model_spec(config: Config, vocabularies: Vocabularies | None, directions: Sequence[Direction] = ()) -> ModelSpec:
    """Without `vocabularies`, their sizes are those of the parent, or those that the config asks for.

    With the `directions` of a multilingual corpus, the spec has the tokens that they share.
    """
    data, vocab = config.data, config.vocab
    parent = ModelFolder.open(config.train.init_from) if config.train.init_from else None
    if parent and vocabularies and directions:
        spec = resized_spec(parent, vocabularies)
    elif parent:
        spec = inherited_spec(parent, vocabularies, data.source_lang, data.target_lang) if vocabularies else parent.spec
    elif vocabularies:
        spec = config.model.spec(len(vocabularies.source), len(vocabularies.target))
    else:
        spec = config.model.spec(vocab.size, vocab.target_size or vocab.size)
    if vocabularies and directions:
        tokens = tokens_of_directions(spec.tokens, vocabularies, parent.origin if parent else None, directions)
        spec = dataclasses.replace(spec, tokens=shared_tokens(tokens))
    frozen = tuple(_PARTS.get(part, part) for part in config.train.freeze)
    return dataclasses.replace(spec, dropout=config.model.dropout, frozen=frozen, lora=config.lora.spec())


def spec_of_run(job: Job) -> ModelSpec:
    """The run's spec. Its language tokens are those of a model that it or its sweep has saved, if there is one.

    The config names only languages. Matching them to the parent's codes again could change a stored run's losses.
    """
    vocabularies, data = job.corpus.vocabularies, job.config.data
    directions = [each.direction for each in job.corpus.manifest.directions]
    spec = model_spec(job.config, vocabularies, directions)
    if directions or not job.config.train.init_from:
        return spec
    origin = ModelFolder.open(job.config.train.init_from).origin
    for folder in (job.run.model, *job.earlier_models):
        with contextlib.suppress(InputError):  # There is no model yet, or a damaged one that the run will replace.
            saved = ModelFolder.open(folder)
            usage = saved.origin, saved.vocabularies.digest, saved.defaults.source_lang, saved.defaults.target_lang
            if usage == (origin, vocabularies.digest, data.source_lang, data.target_lang):
                return dataclasses.replace(spec, tokens=saved.spec.tokens)
    return spec


def check_freeze(config: Config) -> None:
    spec = model_spec(config, None)
    check_frozen(spec)
    is_embedding_frozen = any(fnmatch.fnmatchcase("source_embedding", pattern) for pattern in spec.frozen)
    if is_embedding_frozen and config.curriculum.competence == "norm":
        raise InputError(
            "curriculum.competence=norm follows the source embedding, which train.freeze freezes. "
            "Set curriculum.competence=sqrt or curriculum.competence=none."
        )


def planned_steps(config: TrainConfig, batch_tokens: int, corpus_tokens: int | None) -> int | None:
    """None if only the clock, or the epochs of a corpus of unknown size, would end the run."""
    limits = [config.max_steps] if config.max_steps else []
    if config.max_epochs and corpus_tokens:
        limits.append(math.ceil(config.max_epochs * corpus_tokens / batch_tokens))
    return min(limits, default=None)


def should_compile(train: TrainConfig, corpus: PreparedCorpus | None, spec: ModelSpec, device: torch.device) -> bool:
    """`train.compile=auto` compiles on a GPU, unless the run is short. A CPU has the C kernels instead."""
    if train.compile != "auto":
        return train.compile
    steps = train.max_steps or math.inf
    if corpus:
        tokens, pairs = corpus.manifest.target_tokens, corpus.manifest.train_pairs
        steps = planned_steps(train, train.tokens_per_batch(tokens // pairs), corpus.manifest.epoch_tokens) or math.inf
    is_long = steps >= _MIN_COMPILED_STEPS and (train.max_minutes or math.inf) >= _MIN_COMPILED_MINUTES
    return device.type == "cuda" and is_long and ARCHITECTURES[spec.arch].can_compile(spec)


def engine_settings(config: Config) -> EngineSettings:
    train = config.train
    return EngineSettings(
        optimizer=OptimizerSettings(
            train.optimizer,
            train.betas,
            train.weight_decay,
            train.average_decay,
            train.muon_momentum,
            train.muon_iterations,
        ),
        seed=train.seed,
        precision=train.precision,
        micro_batch_tokens=_CPU_MICRO_BATCH if train.micro_batch_tokens == "auto" else train.micro_batch_tokens,
        label_smoothing=train.label_smoothing,
        clip_norm=train.clip_norm,
        normalize_by=train.normalize_by,
        activation_checkpointing=train.activation_checkpointing,
        shard_optimizer=config.parallel.shard_optimizer,
        bfloat16_traffic=config.parallel.bfloat16_traffic,
        base_dtype=ModelFolder.open(train.init_from).base_dtype if train.init_from and config.lora.rank else None,
    )
