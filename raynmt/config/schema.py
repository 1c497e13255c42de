"""Every config key, with its default and its meaning. `docs/config.md` is generated from here.

The longer sections are in `corpus_keys` and `training_keys`, and are imported through this module.
"""

from __future__ import annotations

import dataclasses
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from raynmt.config.corpus_keys import (
    AlignedCorpus,
    Corpus,
    DataConfig,
    ExtraCorpus,
    HubCorpus,
    QualityConfig,
    Rule,
    TableCorpus,
    ValidationSet,
    VocabConfig,
)
from raynmt.config.section import FractionBelowOne, Section
from raynmt.config.training_keys import BalanceConfig, CurriculumConfig, LoraConfig, ParallelConfig, TrainConfig
from raynmt.models.spec import TRANSFORMER_ONLY, ModelSpec, pipeline_layers

__all__ = [
    "AlignedCorpus",
    "BalanceConfig",
    "Config",
    "Corpus",
    "CurriculumConfig",
    "DataConfig",
    "DecodeConfig",
    "ExtraCorpus",
    "HubCorpus",
    "LoraConfig",
    "ModelConfig",
    "ParallelConfig",
    "QualityConfig",
    "Range",
    "Rule",
    "SweepConfig",
    "TableCorpus",
    "TrainConfig",
    "ValidationSet",
    "VocabConfig",
]


class ModelConfig(Section):
    arch: Literal["transformer", "lstm", "decoder_only"] = "transformer"
    """The architecture. A [language model](language-models.md) can only come from `train.init_from`."""
    encoder_layers: NonNegativeInt = 6
    """Layers in the encoder."""
    decoder_layers: PositiveInt = 6
    """Layers in the decoder. An LSTM has as many as in its encoder."""
    width: Annotated[int, Field(ge=4)] = 512
    """The width of embeddings and hidden states."""
    inner: PositiveInt = 2048
    """The hidden size of a Transformer's feed-forward block."""
    heads: PositiveInt = 8
    """A Transformer's attention heads."""
    tie: Literal["all", "target", "inputs", "none"] = "all"
    """Embeddings tied to the output layer. `inputs` ties just the two. It and `all` need a joint vocabulary."""
    norm: Literal["pre", "post", "sandwich"] = "pre"
    """Pre-norm or post-norm, in a Transformer. `sandwich` is pre-norm that also normalises each sublayer's output."""
    norm_kind: Literal["layer", "rms"] = "layer"
    """LayerNorm or RMSNorm, in a Transformer."""
    positions: Literal["fairseq", "marian", "relative", "rotary"] = "fairseq"
    """A Transformer's positions: either toolkit's sinusoids, T5's relative position bias, or RoPE."""
    rotary_base: Annotated[float, Field(gt=1)] = 10_000.0
    """The base of RoPE's wavelengths."""
    gated_feed_forward: bool = False
    """Whether a Transformer's feed-forward block is a gated linear unit."""
    activation: Literal["relu", "gelu", "gelu_tanh", "swish"] = "relu"
    """A Transformer's activation."""
    dropout: FractionBelowOne = 0.1
    """Dropout on embeddings and residual branches, or between an LSTM's layers."""
    reverse_source: bool = False
    """Whether the encoder reads the source backwards."""
    init_range: PositiveFloat | None = None
    """Weights are initialised uniformly within plus and minus this. `null` is Glorot initialisation."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.arch == "lstm" and self.encoder_layers != self.decoder_layers:
            raise ValueError("an LSTM needs model.encoder_layers and model.decoder_layers to be equal")
        if self.arch != "decoder_only" and not self.encoder_layers:
            raise ValueError("model.encoder_layers must be at least 1")
        return self

    def spec(self, source_vocab: int, target_vocab: int) -> ModelSpec:
        keys = self.model_dump(exclude=set(TRANSFORMER_ONLY) if self.arch == "lstm" else None)
        return ModelSpec(source_vocab=source_vocab, target_vocab=target_vocab, **keys)

    @staticmethod
    def keys_of(spec: ModelSpec) -> dict[str, object]:
        return {key: value for key, value in dataclasses.asdict(spec).items() if key in ModelConfig.model_fields}


class DecodeConfig(Section):
    beam: PositiveInt = 5
    """The beam size for the test set, and the model's default."""
    valid_beam: PositiveInt | None = None
    """The beam size for validation. `null` is `beam`."""
    length_penalty: NonNegativeFloat = 1.0
    """A hypothesis's log-probability is divided by its length to this power."""


class Range(Section):
    low: int | float
    high: int | float
    log: bool = False


class SweepConfig(Section):
    trials: PositiveInt = 12
    """Trials of a [search](evaluating.md#sweeps), including its one or two baselines."""
    space: dict[str, Annotated[list[object], Field(min_length=1)] | Range] | None = None
    """For each dotted key, a list of choices or `{low, high, log}`. `null` searches the curriculum."""
    arms: dict[Annotated[str, Field(pattern=r"^\w[\w+.-]*$")], dict[str, object]] | None = None
    """An ablation, in place of a search: named sets of overrides, each run with every seed."""
    seeds: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)] | None = None
    """The seeds of the arms. `null` is `train.seed`."""
    prune: bool = True
    """Whether a search uses the median stopping rule, once a trial's curriculum has ended."""
    concurrency: PositiveInt | None = None
    """Concurrent trials. `null` is as many as fit the cluster now."""


class Config(Section):
    data: DataConfig = DataConfig()
    quality: QualityConfig = QualityConfig()
    vocab: VocabConfig = VocabConfig()
    model: ModelConfig = ModelConfig()
    curriculum: CurriculumConfig = CurriculumConfig()
    balance: BalanceConfig = BalanceConfig()
    parallel: ParallelConfig = ParallelConfig()
    train: TrainConfig = TrainConfig()
    lora: LoraConfig = LoraConfig()
    decode: DecodeConfig = DecodeConfig()
    sweep: SweepConfig = SweepConfig()

    def check_stages(self) -> None:
        """Raise a ValueError if the model's layers cannot be split into the requested pipeline stages."""
        model, parallel = self.model, self.parallel
        layers = pipeline_layers(model.arch, model.encoder_layers, model.decoder_layers)
        if parallel.stages > layers:
            raise ValueError(
                f"parallel.stages is {parallel.stages}, but the model has only {layers} layers. "
                f"Set parallel.stages to {layers} or fewer"
            )
        split = parallel.stage_layers
        if split and (len(split) != parallel.stages or sum(split) != layers):
            raise ValueError(f"parallel.stage_layers needs {parallel.stages} numbers that add up to {layers} layers")

    @model_validator(mode="after")
    def _check(self) -> Self:
        model, parallel, train = self.model, self.parallel, self.train
        # A pretrained model's width need not be a multiple of its number of heads.
        if model.arch == "transformer" and not train.init_from and (model.width % model.heads or model.width % 2):
            raise ValueError(f"model.width ({model.width}) must be even and a multiple of model.heads ({model.heads})")
        if model.positions == "rotary" and not train.init_from and model.width // model.heads % 2:
            raise ValueError("model.positions=rotary needs model.width to be a multiple of twice model.heads")
        if not train.init_from:  # The parent's layers are checked once they are known.
            self.check_stages()
        if parallel.min_replicas > parallel.max_replicas:
            raise ValueError("parallel.min_replicas is above parallel.max_replicas. Lower it")
        if train.subword_sampling and self.vocab.type == "word":
            raise ValueError("train.subword_sampling needs subwords. Set it to 0, or vocab.type to bpe")
        by_step = self.curriculum.competence in ("sqrt", "linear", "root")
        if by_step and not (self.curriculum.steps or train.has_limit):
            raise ValueError("this curriculum.competence needs curriculum.steps, or a limit such as train.max_steps")
        return self
