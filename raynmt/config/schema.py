"""Every config key, with its default and its meaning. `docs/config.md` is generated from here."""

from __future__ import annotations

import dataclasses
import typing
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from raynmt.models.spec import ModelSpec, pipeline_layers
from raynmt.parallel.layout import Layout

Share = Annotated[float, Field(gt=0, le=1)]
Rate = Annotated[float, Field(ge=0, lt=1)]
Minutes = Annotated[float, Field(gt=0, le=1e7)]
Tag = Annotated[str, Field(pattern=r"^\S+$")]


def _takes_flags(annotation: object) -> bool:
    """Whether a key of this type can hold true or false, at any depth."""
    if annotation in (bool, object) or (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        return True
    return any(_takes_flags(argument) for argument in typing.get_args(annotation))


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_flag_as_number(cls, value: object, info: ValidationInfo) -> object:
        """Pydantic would read true as 1."""
        values = value if isinstance(value, list | tuple) else [value]
        has_flag = any(isinstance(each, bool) for each in values)
        if has_flag and not _takes_flags(cls.model_fields[str(info.field_name)].annotation):
            raise PydanticCustomError("flag", "Input should not be true or false")
        return value


class HubCorpus(Section):
    dataset: str
    config: str | None = None
    split: str | None = None
    revision: str | None = None


class TableCorpus(Section):
    file: str
    columns: tuple[PositiveInt | str, PositiveInt | str] | None = None
    header: bool | None = None
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    quoted: bool | None = None
    sheet: str | None = None


Corpus = tuple[str, str] | str | HubCorpus | TableCorpus


class ExtraCorpus(Section):
    corpus: Corpus
    weight: PositiveFloat = 1.0
    tag: Tag | None = None


class DataConfig(Section):
    train: Corpus | None = None
    """The training corpus: two files, one file with both sides, or `{dataset, config, split, revision}`."""
    valid: Corpus | None = None
    """The validation set. `null` holds out 5% of `train`, or 2,000 pairs if that is less."""
    valid_sets: dict[Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,39}$")], Corpus] = {}
    """More validation sets, by names in lower case. They show forgetting, and do not pick the model."""
    test: Corpus | None = None
    """A set to score the final model on."""
    extra: tuple[ExtraCorpus, ...] = ()
    """More training corpora, each `{corpus, weight, tag}`. An epoch sees a pair `weight` times on average."""
    tag: Tag | None = None
    """The tag of `train`, `valid` and `test`, and the model's default tag."""
    source_lang: str | None = None
    """The source's language code. It picks the column of a table."""
    target_lang: str | None = None
    """The target's language code. It also picks BLEU's tokenizer."""
    prepared: str | None = None
    """A folder that `prepare` wrote, in place of the other `data` keys and of `vocab`."""
    encoding: str = "utf-8"
    """The encoding of text files, by Python's name for it."""
    scores: str | None = None
    """A file with a number for each pair of `train`, for `curriculum.difficulty: scores`. Higher is harder."""
    max_length: PositiveInt = 200
    """Training pairs with more tokens on a side are dropped. Longer input is translated in pieces."""
    max_ratio: Annotated[float, Field(gt=1)] | None = 3.0
    """Training pairs whose length ratio is this many times off their corpus's median are dropped."""
    deduplicate: bool = True
    """Whether a pair that a corpus repeats is kept only once."""
    check_text: bool = True
    """Whether to refuse a corpus in which most pairs are markup, codes, numbers, URLs or one repeated value."""


class VocabConfig(Section):
    type: Literal["bpe", "unigram", "word"] = "bpe"
    """SentencePiece subwords with byte fallback, or whole words with an unknown word."""
    size: Annotated[int, Field(ge=8)] = 8000
    """Entries in the joint vocabulary, or in the source's. It adapts to a corpus that it does not fit."""
    target_size: Annotated[int, Field(ge=8)] | None = None
    """Entries in a separate target vocabulary. `null` makes one vocabulary for both sides."""
    sample: PositiveInt = 500_000
    """The most pairs that the vocabulary and the word vectors learn from."""
    add_characters: bool = True
    """Whether an imported model gets tokens for the corpus's characters that it lacks."""
    new_languages: dict[str, str] = {}
    """Language codes to add to an imported model, each with the related language that it starts from."""
    prune: bool = False
    """Whether an imported model keeps only the tokens that the training and validation text uses."""


class ModelConfig(Section):
    arch: Literal["transformer", "lstm"] = "transformer"
    """The architecture."""
    encoder_layers: PositiveInt = 6
    """Layers in the encoder."""
    decoder_layers: PositiveInt = 6
    """Layers in the decoder. An LSTM has as many as in its encoder."""
    width: Annotated[int, Field(ge=4)] = 512
    """The width of embeddings and hidden states."""
    inner: PositiveInt = 2048
    """The width inside a Transformer's feed-forward block."""
    heads: PositiveInt = 8
    """A Transformer's attention heads."""
    tie: Literal["all", "target", "inputs", "none"] = "all"
    """Which embeddings are the output layer too. `inputs` ties the two embeddings. It and `all` need one vocabulary."""
    norm: Literal["pre", "post"] = "pre"
    """Whether a Transformer normalises before each branch or after each sum."""
    activation: Literal["relu", "gelu", "gelu_tanh", "swish"] = "relu"
    """A Transformer's activation."""
    dropout: Rate = 0.1
    """Dropout on embeddings and residual branches, or between an LSTM's layers."""
    reverse_source: bool = False
    """Whether the encoder reads the source backwards."""
    init_range: PositiveFloat | None = None
    """Weights start uniform within plus and minus this. `null` is Glorot's range."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.arch == "lstm" and self.encoder_layers != self.decoder_layers:
            raise ValueError("an LSTM needs model.encoder_layers and model.decoder_layers to be equal")
        return self

    def spec(self, source_vocab: int, target_vocab: int) -> ModelSpec:
        return ModelSpec(source_vocab=source_vocab, target_vocab=target_vocab, **self.model_dump())

    @staticmethod
    def keys_of(spec: ModelSpec) -> dict[str, object]:
        return {key: value for key, value in dataclasses.asdict(spec).items() if key in ModelConfig.model_fields}


class CurriculumConfig(Section):
    difficulty: Literal["norm", "rarity", "length", "random", "scores"] = "norm"
    """What makes a pair hard. `scores` takes the numbers in `data.scores`."""
    reverse: bool = False
    """Whether the hardest pairs come first."""
    competence: Literal["norm", "sqrt", "linear", "root", "none"] = "norm"
    """What opens the corpus: the source embedding's norm, or a function of the step. `none` opens it at once."""
    c0: Share = 0.01
    """The competence at the start."""
    lambda_m: PositiveFloat = 2.5
    """Norm competence is 1 when the norm has grown by this many times its first value."""
    lambda_w: NonNegativeFloat = 0.5
    """The exponent of the sentence weights, which hold until competence is 1. 0 turns them off."""
    steps: PositiveInt | None = None
    """`T`, the step where `sqrt`, `linear` and `root` reach 1, at the deadline at latest. `null` is 30% of the run."""
    power: Annotated[float, Field(ge=1)] = 3.0
    """`p` of the `root` schedule."""
    deadline: Share | None = 0.8
    """The share of the run by which competence is 1, whatever the schedule says."""
    window: PositiveInt = 32
    """About how many steps share one competence. Short runs use fewer."""

    @property
    def measure(self) -> str:
        """The name of the ranking to read. Without a curriculum the cheapest one serves."""
        return "random" if self.competence == "none" else self.difficulty + ("-reversed" if self.reverse else "")


class ParallelConfig(Section):
    replicas: PositiveInt | Literal["auto"] = 1
    """Copies of the pipeline. `auto` fills the GPUs, and follows them as nodes come and go."""
    min_replicas: PositiveInt = 1
    """The fewest replicas that `auto` trains with."""
    max_replicas: PositiveInt = 8
    """The most replicas that `auto` uses, and asks an autoscaler for."""
    stages: PositiveInt = 1
    """Pipeline stages in a replica."""
    softmax_shards: NonNegativeInt = 0
    """Actors that share the output layer. 0 keeps it on the last stage."""
    stage_layers: tuple[PositiveInt, ...] | None = None
    """How many layers each stage holds. `null` gives each about the same work."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` is `cuda` if the cluster shows a GPU now. One that scales from zero needs `cuda`."""
    actors_per_gpu: PositiveInt = 1
    """Above 1, actors share GPUs and talk over gloo, which lets one GPU try any layout."""
    cpus_per_actor: PositiveInt | None = None
    """CPUs that an actor reserves, and its threads. `null` shares out those that exist."""
    wait_minutes: Minutes = 30.0
    """How long to wait for nodes before giving up."""
    timeout_minutes: Minutes = 10.0
    """How long a step may take before an actor counts as hung."""
    validation_timeout_minutes: Minutes = 60.0
    """The same for a validation or a checkpoint."""

    @property
    def fewest_replicas(self) -> int:
        return self.min_replicas if self.replicas == "auto" else self.replicas

    def layout(self, replicas: int) -> Layout:
        return Layout(replicas, self.stages, self.softmax_shards, self.stage_layers)


class TrainConfig(Section):
    seed: NonNegativeInt = 1
    """Seeds the weights, the order of the data and dropout."""
    precision: Literal["auto", "bfloat16", "float32", "float64"] = "auto"
    """`auto` is bfloat16 where the hardware has it. Weights stay in float32 then."""
    batch_tokens: PositiveInt = 8192
    """Target tokens in the global batch, without padding, whatever the layout."""
    batch_sentences: PositiveInt | None = None
    """Sentences in the global batch, in place of `batch_tokens`."""
    micro_batch_tokens: PositiveInt = 8192
    """The most tokens of either side, with padding, that an actor computes at once. It bounds memory."""
    max_steps: PositiveInt | None = None
    """The first of the three limits that is reached ends the run."""
    max_minutes: PositiveFloat | None = None
    """Minutes in the training loop, summed over restarts."""
    max_epochs: PositiveFloat | None = None
    """Pairs trained on, in units of the corpus's size."""
    optimizer: Literal["muon", "adam", "sgd"] = "muon"
    """Muon takes the hidden matrices and leaves the rest to Adam. SGD has no momentum."""
    learning_rate: PositiveFloat | Literal["auto"] = 0.002
    """The peak rate. `auto` is in proportion to the size of the weights of `init_from`."""
    schedule: Literal["fitted", "inverse_sqrt", "halving"] = "fitted"
    """`fitted` falls linearly to 0 over the last 70% of the run, and is `inverse_sqrt` in a run without limits."""
    warmup_steps: NonNegativeInt = 200
    """Steps of linear warm-up. `fitted` cuts them to a tenth of `max_steps`."""
    halve_after_epochs: NonNegativeFloat = 5.0
    """When `halving` first halves the rate."""
    halve_every_epochs: PositiveFloat = 0.5
    """How often it does so from then on."""
    betas: tuple[Rate, Rate] = (0.9, 0.98)
    """Adam's decay rates."""
    weight_decay: NonNegativeFloat = 0.0
    """Decoupled decay of the hidden matrices. Embeddings never decay, since norm competence reads them."""
    clip_norm: PositiveFloat | None = 1.0
    """The largest norm of the whole model's gradient."""
    label_smoothing: Rate = 0.1
    """The share of the target's probability that is spread over the vocabulary."""
    normalize_by: Literal["tokens", "sentences"] = "tokens"
    """What the batch's summed loss is divided by for the gradient."""
    average_decay: Rate = 0.0
    """Above 0, an exponential average of the weights, with this decay a step, is validated and saved."""
    subword_sampling: Rate = 0.0
    """The chance that a subword is split into two smaller ones each time it is trained on."""
    init_from: str | None = None
    """A model to fine-tune. Its shape and vocabularies are inherited."""
    freeze: tuple[str, ...] = ()
    """What is not trained: `embeddings`, `encoder`, `decoder`, or patterns of names such as `encoder.0.*`."""
    validate_first: bool = False
    """Whether to validate `init_from` before the first step. The run then keeps it unless a later step does as well."""
    log_every: PositiveInt = 20
    """Steps between lines of `metrics.jsonl`."""
    validate_every: PositiveInt | None = 1000
    """Steps between validations. The last step is always validated."""
    best_by: Literal["bleu", "chrf", "perplexity"] = "bleu"
    """The validation score that picks the model to keep."""
    patience: PositiveInt | None = None
    """Validations without gain that end the run, counted from full competence."""
    checkpoint_every: PositiveInt | None = 1000
    """Steps between checkpoints."""
    checkpoint_minutes: PositiveFloat | None = 10.0
    """The longest time between checkpoints."""
    keep_checkpoints: Annotated[int, Field(ge=2)] = 2
    """How many checkpoints stay. Two at least, so that one can be damaged."""


class DecodeConfig(Section):
    beam: PositiveInt = 5
    """The beam of the test, and the model's default."""
    valid_beam: PositiveInt | None = None
    """The beam of validation. `null` is `beam`."""
    length_penalty: NonNegativeFloat = 1.0
    """A hypothesis's log-probability is divided by its length to this power."""


class Range(Section):
    low: int | float
    high: int | float
    log: bool = False


class SweepConfig(Section):
    trials: PositiveInt = 12
    """Trials of a search, with the one that has no curriculum."""
    space: dict[str, Annotated[list[object], Field(min_length=1)] | Range] | None = None
    """For each dotted key, a list of choices or `{low, high, log}`. `null` searches the curriculum."""
    arms: dict[Annotated[str, Field(pattern=r"^\w[\w+.-]*$")], dict[str, object]] | None = None
    """Named sets of overrides, each run once for each seed, in place of a search."""
    seeds: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)] | None = None
    """The seeds of the arms. `null` is `train.seed`."""
    prune: bool = True
    """Whether a search stops trials that fall below the median once their competence is 1."""
    concurrency: PositiveInt | None = None
    """Trials at a time. `null` is as many as the cluster holds now."""


class Config(Section):
    data: DataConfig = DataConfig()
    vocab: VocabConfig = VocabConfig()
    model: ModelConfig = ModelConfig()
    curriculum: CurriculumConfig = CurriculumConfig()
    parallel: ParallelConfig = ParallelConfig()
    train: TrainConfig = TrainConfig()
    decode: DecodeConfig = DecodeConfig()
    sweep: SweepConfig = SweepConfig()

    def check_stages(self) -> None:
        """Raise a ValueError if the model's layers cannot be shared out as asked."""
        model, parallel = self.model, self.parallel
        layers = pipeline_layers(model.arch, model.encoder_layers, model.decoder_layers)
        if parallel.stages > layers:
            raise ValueError(
                f"parallel.stages is {parallel.stages}, but the model has only {layers} layers to share out. "
                f"Set parallel.stages to {layers} or fewer"
            )
        split = parallel.stage_layers
        if split and (len(split) != parallel.stages or sum(split) != layers):
            raise ValueError(f"parallel.stage_layers needs {parallel.stages} numbers that add up to {layers} layers")

    @model_validator(mode="after")
    def _check(self) -> Self:
        model, parallel, train = self.model, self.parallel, self.train
        # A published model's heads need not share out its width.
        if model.arch == "transformer" and not train.init_from and (model.width % model.heads or model.width % 2):
            raise ValueError(f"model.width ({model.width}) must be even and a multiple of model.heads ({model.heads})")
        if not train.init_from:  # The parent's layers are checked once they are known.
            self.check_stages()
        if parallel.min_replicas > parallel.max_replicas:
            raise ValueError("parallel.min_replicas is above parallel.max_replicas. Lower it")
        if train.subword_sampling and self.vocab.type == "word":
            raise ValueError("train.subword_sampling needs subwords. Set it to 0, or vocab.type to bpe")
        by_step = self.curriculum.competence in ("sqrt", "linear", "root")
        if by_step and not (self.curriculum.steps or train.max_steps or train.max_minutes or train.max_epochs):
            raise ValueError("this curriculum.competence needs curriculum.steps, or a limit such as train.max_steps")
        return self
