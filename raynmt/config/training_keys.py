"""The sections of the config that shape training: `curriculum`, `parallel` and `train`."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from raynmt.config.section import Minutes, Rate, Section, Share
from raynmt.engine.layout import Layout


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
    shard_optimizer: bool = True
    """Whether replicas share out the optimizer's state and step. It saves memory, and sends the weights each step."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` is `cuda` if torch can use a GPU of the cluster now. One that scales from zero needs `cuda`."""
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
    auto: bool = False
    """Whether to [choose](auto.md) the vocabulary, model, batch, rate, dropout and layout that you do not set."""
    seed: NonNegativeInt = 1
    """Seeds the weights, the order of the data and dropout."""
    precision: Literal["auto", "bfloat16", "float16", "float32", "float64"] = "auto"
    """`auto` is bfloat16 if every actor has it, else float32. `float16` scales the loss. Both keep float32 weights."""
    batch_tokens: PositiveInt = 8192
    """Target tokens in the global batch, without padding, whatever the layout."""
    batch_sentences: PositiveInt | None = None
    """Sentences in the global batch, in place of `batch_tokens`."""
    batch_by_length: bool = True
    """Whether a batch holds sentences of one length. Mixed ones teach more, but GPUs and LSTMs pad them."""
    micro_batch_tokens: PositiveInt = 8192
    """The most tokens of either side, with padding, that an actor computes at once. It bounds memory."""
    activation_checkpointing: bool = False
    """Whether the backward pass computes each layer's activations again, to save the memory of keeping them."""
    max_steps: PositiveInt | None = None
    """The first of the three limits that is reached ends the run."""
    max_minutes: PositiveFloat | None = None
    """Minutes in the training loop, summed over restarts."""
    max_epochs: PositiveFloat | None = None
    """Pairs trained on, in units of the corpus's size without the pairs that `quality.keep` leaves out."""
    optimizer: Literal["muon", "adam", "sgd"] = "muon"
    """Muon takes the hidden matrices and leaves the rest to Adam. SGD has no momentum."""
    learning_rate: PositiveFloat | Literal["auto"] = 0.002
    """The peak rate. `auto` is in proportion to the size of the weights of `init_from`, up to 0.00015."""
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
    muon_momentum: Rate = 0.95
    """The decay rate of Muon's momentum."""
    muon_iterations: PositiveInt = 5
    """Muon's Newton-Schulz steps. Three suit narrow models, in which they are much of a step's time."""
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
    typos: Rate = 0.0
    """The chance that a source gets a typing mistake each time it is trained on."""
    init_from: str | None = None
    """A model to fine-tune. Its shape and vocabularies are inherited."""
    freeze: tuple[str, ...] = ()
    """What is not trained: `embeddings`, `encoder`, `decoder`, or patterns of names such as `encoder.0.*`."""
    validate_first: bool = False
    """Whether to validate `init_from` before the first step. The run keeps it if training is shown to do harm."""
    log_every: PositiveInt = 20
    """Steps between lines of `metrics.jsonl`."""
    validate_every: PositiveInt | Literal["auto"] | None = 1000
    """Steps between validations. `auto` spaces them to take under 4% of the time. The last step is always validated."""
    best_by: Literal["bleu", "chrf", "perplexity"] = "bleu"
    """The validation score that picks the model to keep, as far as [the set's size](evaluating.md) allows."""
    patience: PositiveInt | None = None
    """Validations without gain that end the run, counted once competence is full and narrowing has ended."""
    checkpoint_every: PositiveInt | None = 1000
    """Steps between checkpoints."""
    checkpoint_minutes: PositiveFloat | None = 10.0
    """The longest time between checkpoints."""
    keep_checkpoints: Annotated[int, Field(ge=2)] = 2
    """How many checkpoints stay. Two at least, so that one can be damaged."""
