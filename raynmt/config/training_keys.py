"""The sections of the config that shape training: `curriculum`, `balance`, `parallel`, `train` and `lora`."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from raynmt.config.section import FractionBelowOne, Minutes, PositiveFraction, Section
from raynmt.engine.layout import Layout
from raynmt.models.lora_spec import TARGETS, LoraSpec, Target


class CurriculumConfig(Section):
    difficulty: Literal["norm", "rarity", "length", "random", "scores"] = "norm"
    """The [curriculum](training.md#the-curriculum)'s measure of difficulty. `scores` reads `data.scores`."""
    reverse: bool = False
    """Whether the hardest pairs come first."""
    competence: Literal["norm", "sqrt", "linear", "root", "none"] = "norm"
    """The competence function: of the source embedding's norm, or of the step. `none` turns the curriculum off."""
    c0: PositiveFraction = 0.01
    """The initial competence."""
    lambda_m: PositiveFloat = 2.5
    """Norm-based competence reaches 1 when the norm has grown by this multiple of its initial value."""
    lambda_w: NonNegativeFloat = 0.5
    """The exponent of the sentence weights, which apply until competence is 1. 0 turns them off."""
    steps: PositiveInt | None = None
    """`T`, the step where `sqrt`, `linear` and `root` reach 1, at the deadline at latest. `null` is 30% of the run."""
    power: Annotated[float, Field(ge=1)] = 3.0
    """`p` of the `root` schedule."""
    deadline: PositiveFraction | None = 0.8
    """The fraction of the run by which competence is 1, whatever the schedule says."""
    window: PositiveInt = 32
    """Roughly the steps between updates of the competence. Short runs use fewer."""

    @property
    def measure(self) -> str:
        """The name of the ranking to read. Without a curriculum it is the cheapest one to compute."""
        return "random" if self.competence == "none" else self.difficulty + ("-reversed" if self.reverse else "")


class BalanceConfig(Section):
    by: Literal["temperature", "competence"] = "competence"
    """[`competence`](multilingual.md#competence) favours the directions that still gain. `temperature` never adapts."""
    temperature: Annotated[float, Field(ge=1)] = 5.0
    """A direction's [share](multilingual.md#balance) follows its size to the power 1 over this. 1 is proportional."""
    max_repeats: Annotated[float, Field(ge=1)] = 10.0
    """How often a small direction's pairs may be seen in one epoch of the whole corpus."""
    subword_sampling: FractionBelowOne = 0.15
    """As `train.subword_sampling`, but only for the [directions that repeat](multilingual.md#balance) far more."""


class ParallelConfig(Section):
    replicas: PositiveInt | Literal["auto"] = 1
    """Data-parallel replicas. `auto` fills the GPUs, and is elastic as nodes come and go."""
    min_replicas: PositiveInt = 1
    """The fewest replicas that `auto` trains with."""
    max_replicas: PositiveInt = 8
    """The most replicas that `auto` uses, and asks an autoscaler for."""
    stages: PositiveInt = 1
    """Pipeline stages in a replica."""
    softmax_shards: NonNegativeInt = 0
    """Vocabulary-parallel shards of the output layer. 0 keeps it on the last stage."""
    stage_layers: tuple[PositiveInt, ...] | None = None
    """How many layers each stage holds. `null` balances their work."""
    shard_optimizer: bool = True
    """Whether to shard the optimizer's state across replicas (ZeRO-1). It saves memory."""
    bfloat16_traffic: bool = False
    """Whether actors send activations and gradients in bfloat16, for a slow network. It changes the rounding."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` is `cuda` if torch can use a GPU of the cluster now. A cluster that scales from zero needs `cuda`."""
    actors_per_gpu: PositiveInt = 1
    """Above 1, actors share GPUs and communicate over gloo, so one GPU can test any layout."""
    cpus_per_actor: PositiveInt | None = None
    """CPUs that an actor reserves, and its threads. `null` divides the cluster's evenly."""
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
    auto: bool = False
    """Whether to [choose](training.md#the-recipe-auto) the unset sizes, learning rate, dropout and layout."""
    seed: NonNegativeInt = 1
    """Seeds the weights, the order of the data and dropout."""
    precision: Literal["auto", "bfloat16", "float16", "float32", "float64"] = "auto"
    """`auto` is bfloat16 where supported, else float32. Both 16-bit types are mixed precision, with float32 weights."""
    batch_tokens: PositiveInt = 8192
    """Target tokens in the global batch, without padding, whatever the layout."""
    batch_sentences: PositiveInt | None = None
    """Sentences in the global batch, in place of `batch_tokens`."""
    batch_by_length: bool = True
    """Whether to bucket batches by length. Mixed lengths learn faster, but need padding on GPUs and in LSTMs."""
    micro_batch_tokens: PositiveInt | Literal["auto"] = 8192
    """A micro-batch's most tokens on either side, with padding. `auto` fits a GPU's memory, and is 16,384 on a CPU."""
    activation_checkpointing: bool = False
    """Whether the backward pass recomputes each layer's activations, to save memory."""
    compile: bool | Literal["auto"] = "auto"
    """Whether to [compile the step](training.md#the-compiled-step). `auto` does on a GPU, unless the run is short."""
    max_steps: PositiveInt | None = None
    """Optimizer steps. The first of the three limits that is reached ends the run."""
    max_minutes: PositiveFloat | None = None
    """Minutes in the training loop, summed over restarts."""
    max_epochs: PositiveFloat | None = None
    """Epochs, counted over the pairs that `quality.keep` keeps."""
    optimizer: Literal["muon", "adam", "sgd"] = "muon"
    """Muon updates the hidden matrices, and Adam the rest. SGD has no momentum."""
    learning_rate: PositiveFloat | Literal["auto"] = 0.002
    """The peak learning rate. `auto` [suits](finetuning.md#fine-tuning) the model in `init_from`, and LoRA."""
    schedule: Literal["fitted", "inverse_sqrt", "halving"] = "fitted"
    """`fitted` decays linearly to 0 over the last 70% of the run, and is `inverse_sqrt` in a run without limits."""
    warmup_steps: NonNegativeInt = 200
    """Steps of linear warm-up. `fitted` caps them at a tenth of `max_steps`."""
    halve_after_epochs: NonNegativeFloat = 5.0
    """When `halving` first halves the learning rate."""
    halve_every_epochs: PositiveFloat = 0.5
    """How often it does so from then on."""
    betas: tuple[FractionBelowOne, FractionBelowOne] = (0.9, 0.98)
    """Adam's decay rates."""
    muon_momentum: FractionBelowOne = 0.95
    """Muon's momentum."""
    muon_iterations: PositiveInt = 5
    """Muon's Newton-Schulz steps. Three suit narrow models, where they take much of the time."""
    weight_decay: NonNegativeFloat = 0.0
    """Decoupled weight decay of the hidden matrices. Embeddings never decay, since the competence uses their norm."""
    clip_norm: PositiveFloat | None = 1.0
    """The global norm to which the gradient is clipped."""
    label_smoothing: FractionBelowOne = 0.1
    """The probability mass that is spread over the vocabulary."""
    guided_alignment: NonNegativeFloat = 0.0
    """The initial weight of [guided alignment](training.md#guided-alignment)'s loss, in a Transformer."""
    sampled_softmax: PositiveInt | None = None
    """The negatives of a [sampled softmax](training.md#sampled-softmax). `null` trains on the whole vocabulary."""
    normalize_by: Literal["tokens", "sentences"] = "tokens"
    """What the batch's summed loss is divided by for the gradient."""
    average_decay: FractionBelowOne = 0.0
    """Above 0, the decay of an exponential moving average of the weights, which is validated and saved."""
    subword_sampling: FractionBelowOne = 0.0
    """Subword regularisation: the probability of splitting a subword in two."""
    typos: FractionBelowOne = 0.0
    """The probability of adding a typo to a source sentence."""
    init_from: str | None = None
    """A model to fine-tune. Its architecture and vocabularies are inherited."""
    freeze: tuple[str, ...] = ()
    """Frozen parameters: `embeddings`, `encoder`, `decoder`, or patterns of names such as `encoder.0.*`."""
    validate_first: bool = False
    """Whether to validate `init_from` before the first step. The run keeps it if training makes it worse."""
    log_every: PositiveInt = 20
    """Steps between lines of `metrics.jsonl`."""
    validate_every: PositiveInt | Literal["auto"] | None = 1000
    """Steps between validations. `auto` spaces them to take under 4% of the time. The last step is always validated."""
    valid_pairs: PositiveInt | None = None
    """The most pairs of each validation set that are used, evenly spaced. `null` is all, for one direction."""
    best_by: Literal["bleu", "chrf", "perplexity"] = "bleu"
    """The [validation](training.md#validation) metric that selects the best model."""
    patience: PositiveInt | None = None
    """Early stopping: validations without improvement, counted after the curriculum and data selection end."""
    checkpoint_every: PositiveInt | None = 1000
    """Steps between checkpoints."""
    checkpoint_minutes: PositiveFloat | None = 10.0
    """The longest time between checkpoints."""
    keep_checkpoints: Annotated[int, Field(ge=2)] = 2
    """Checkpoints to keep. At least two, in case one is damaged."""

    def tokens_per_batch(self, sentence_tokens: int) -> int:
        """The target tokens of a global batch, if a typical sentence has so many."""
        return self.batch_sentences * sentence_tokens if self.batch_sentences else self.batch_tokens

    @property
    def has_limit(self) -> bool:
        return bool(self.max_steps or self.max_minutes or self.max_epochs)

    @property
    def effective_warmup_steps(self) -> int:
        if self.schedule == "fitted" and self.max_steps:
            return max(1, min(self.warmup_steps, self.max_steps // 10))
        return max(1, self.warmup_steps)


class LoraConfig(Section):
    rank: NonNegativeInt | Literal["auto"] = 0
    """The rank of [LoRA](finetuning.md#lora). 0 trains all weights, and `auto` chooses between that and rank 16."""
    alpha: PositiveFloat = 32.0
    """The update is multiplied by `alpha / rank`."""
    dropout: FractionBelowOne = 0.0
    """Dropout on the input of the factors."""
    targets: Annotated[tuple[Target, ...], Field(min_length=1)] = TARGETS
    """The projections to adapt. The first four are those of every attention, and the others the feed-forward's."""

    def spec(self) -> LoraSpec | None:
        assert self.rank != "auto", "resolving the config turns that into a number"
        targets = tuple(target for target in TARGETS if target in self.targets)
        return LoraSpec(self.rank, self.alpha, self.dropout, targets) if self.rank else None
