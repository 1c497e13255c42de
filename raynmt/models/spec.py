"""A model's description of itself: all that is needed to build it, feed it and decode with it."""

from dataclasses import dataclass, fields, replace
from typing import Literal

from raynmt.models.lora_spec import LoraSpec
from raynmt.models.ragged import BOS, EOS, PAD


@dataclass(frozen=True)
class SpecialTokens:
    """The ids that a model expects around the tokens of a sentence.

    The encoder reads `source_prefix, source, source_suffix`. The decoder reads `decoder_start, forced_prefix, target`,
    and predicts `target, eos`. The forced prefix is given to it, so it carries no loss and is no part of a score.

    A decoder-only model reads all of these as one sequence. `source_prefix` is then the start of its prompt, and
    `decoder_start` the prompt's last token.
    """

    pad: int
    eos: int
    decoder_start: int
    source_suffix: tuple[int, ...]
    source_prefix: tuple[int, ...] = ()
    forced_prefix: tuple[int, ...] = ()
    forbidden: tuple[int, ...] = ()
    """Ids that a search never generates, besides those that the tokenizer suppresses."""
    other_ends: tuple[int, ...] = ()
    """Ids that end a translation as `eos` does, such as a new line. Training teaches `eos` alone."""

    @property
    def decoder_prefix(self) -> tuple[int, ...]:
        return (self.decoder_start, *self.forced_prefix)


DEFAULT_TOKENS = SpecialTokens(pad=PAD, eos=EOS, decoder_start=BOS, source_suffix=(EOS,))

TRANSFORMER_ONLY = (
    "head_width",
    "linear_bias",
    "norm_kind",
    "norm_epsilon",
    "gated_feed_forward",
    "positions",
    "rotary_base",
    "scale_embedding",
    "scale_attention",
    "scale_output",
    "lora",
)
DECODER_ONLY = (
    "key_value_heads",
    "biased",
    "query_key_norm",
    "norm_offset",
    "attention_scale",
    "attention_soft_cap",
    "logit_soft_cap",
    "sliding_window",
    "local_layers",
    "local_rotary_base",
    "rotary_scaling",
)

Projections = Literal["query_key_value", "out", "feed_forward"]


@dataclass(frozen=True)
class RotaryScaling:
    """How RoPE's frequencies are lowered for a context that is `factor` times the `original_length`.

    `linear` divides them all by the factor (Chen et al. 2023). `llama3` and `yarn` (Peng et al. 2023) divide those that
    turn under `slow_turns` times in the original length, keep those that turn over `fast_turns` times, and blend the
    rest. transformers calls these two `low_freq_factor` and `high_freq_factor`, or `beta_slow` and `beta_fast`.
    """

    kind: Literal["linear", "llama3", "yarn"]
    factor: float
    original_length: int = 1
    slow_turns: float = 1.0
    fast_turns: float = 32.0
    attention_factor: float = 1.0
    """YaRN multiplies both the queries and the keys by this."""
    truncate: bool = True
    """Whether YaRN's blend begins and ends at whole dimensions."""


@dataclass(frozen=True)
class ModelSpec:
    """The sizes of the vocabularies and the `model.*` keys, and after them what other families of models need.

    The defaults describe the Transformer of Vaswani et al. 2017, as fairseq has it with pre-norm.
    """

    arch: Literal["transformer", "lstm", "decoder_only"]
    source_vocab: int
    target_vocab: int
    encoder_layers: int
    decoder_layers: int
    width: int
    inner: int
    heads: int
    tie: Literal["all", "target", "inputs", "none"]
    """`target` ties the output layer to the target embedding, `inputs` ties the two embeddings, and `all` does both."""
    norm: Literal["pre", "post", "sandwich"] = "pre"
    """Pre-norm also has a norm at the end of each stack. `sandwich` adds one to it on each sublayer's output."""
    activation: Literal["relu", "gelu", "gelu_tanh", "swish"] = "relu"
    dropout: float = 0.0
    reverse_source: bool = False
    init_range: float | None = None

    tokens: SpecialTokens = DEFAULT_TOKENS
    head_width: int | None = None
    """None is `width / heads`."""
    linear_bias: bool = False
    output_bias: bool = False
    norm_kind: Literal["layer", "rms"] = "layer"
    norm_epsilon: float = 1e-5
    gated_feed_forward: bool = False
    positions: Literal["fairseq", "marian", "relative", "rotary"] = "fairseq"
    """Sinusoids as either toolkit computes them, T5's attention bias by relative position, or RoPE."""
    rotary_base: float = 10_000.0
    relative_buckets: int = 32
    relative_max_distance: int = 128
    scale_embedding: bool = True
    """Whether embeddings are multiplied by `sqrt(width)`."""
    scale_attention: bool = True
    """Whether attention scores are divided by the square root of a head's width."""
    scale_output: bool = False
    """Whether the decoder's states are divided by `sqrt(width)` before the output layer."""
    zero_pad_embedding: bool = False
    """Whether the embeddings' row for `tokens.pad` is zero, and is never trained."""
    frozen: tuple[str, ...] = ()
    """Shell-style patterns, such as `encoder*`, for the names of the parameters that are not trained."""
    lora: LoraSpec | None = None
    """With this, the model has LoRA's factors, and all its other parameters are frozen."""

    key_value_heads: int | None = None
    """Fewer than `heads` gives grouped-query attention (Ainslie et al. 2023). None is `heads`."""
    biased: tuple[Projections, ...] = ()
    """The projections that have a bias, where `linear_bias` does not give one to all."""
    query_key_norm: Literal["before_rotation", "after_rotation"] | None = None
    """Where a norm runs over each head's query and key."""
    norm_offset: float = 0.0
    """What is added to an RMS norm's weights. Gemma adds 1."""
    attention_scale: float | None = None
    """What attention scores are multiplied by. None is 1 over the square root of a head's width."""
    attention_soft_cap: float | None = None
    """Scores `s` become `cap * tanh(s / cap)`."""
    logit_soft_cap: float | None = None
    sliding_window: int | None = None
    """How many tokens a token sees in the `local_layers`, itself included."""
    local_layers: tuple[int, ...] = ()
    local_rotary_base: float | None = None
    """With this, local layers have a base of their own, and no `rotary_scaling`."""
    rotary_scaling: RotaryScaling | None = None

    @property
    def layers(self) -> int:
        return pipeline_layers(self.arch, self.encoder_layers, self.decoder_layers)

    @property
    def attention_width(self) -> int:
        """The width of all heads together."""
        return self.width if self.head_width is None else self.heads * self.head_width

    @property
    def key_value_width(self) -> int:
        """The width of all keys together, and of all values."""
        return self.attention_width // self.heads * (self.key_value_heads or self.heads)

    @property
    def query_key_value_rows(self) -> tuple[int, int, int]:
        """The rows of each part of self-attention's fused projection."""
        return self.attention_width, self.key_value_width, self.key_value_width

    def has_bias(self, projections: Projections) -> bool:
        return self.linear_bias or projections in self.biased

    @property
    def has_sinusoids(self) -> bool:
        return self.positions in ("fairseq", "marian")

    @property
    def layer_work(self) -> list[int]:
        """Each layer's multiply-adds for a source token and a target token, in its matrix products."""
        if self.arch == "lstm":
            return [2 * 8 * self.width**2] * self.layers
        attention = 2 * self.width * (self.attention_width + self.key_value_width)
        feed_forward = (3 if self.gated_feed_forward else 2) * self.width * self.inner
        if self.arch == "decoder_only":  # Both tokens pass through every layer.
            return [2 * (attention + feed_forward)] * self.layers
        return [attention + feed_forward] * self.encoder_layers + [2 * attention + feed_forward] * self.decoder_layers

    @property
    def target_embedding_name(self) -> str:
        """The parameter that embeds the target."""
        return "source_embedding" if self.tie in ("all", "inputs") else "target_embedding"

    @property
    def ties_output(self) -> bool:
        return self.tie in ("all", "target")

    @property
    def output_name(self) -> str:
        """The parameter that serves as the output layer."""
        return self.target_embedding_name if self.ties_output else "output"

    def check(self) -> None:
        """Raise a ValueError if no model has this description. Call this on a spec that comes from a file."""
        stacks = ("decoder_layers",) if self.arch == "decoder_only" else ("encoder_layers", "decoder_layers")
        for name in ("source_vocab", "target_vocab", *stacks, "width"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1")
        if not 0 <= self.dropout < 1:
            raise ValueError("dropout must be at least 0 and below 1")
        if self.target_embedding_name == "source_embedding" and self.source_vocab != self.target_vocab:
            raise ValueError(f"tie={self.tie} needs source_vocab and target_vocab to be equal")
        self._check_tokens()
        if self.lora:
            self.lora.check()
        if self.arch == "lstm":
            self._check_lstm()
        else:
            self._check_transformer()
        if self.arch == "decoder_only":
            self._check_decoder_only()
        else:
            self._check_unset(DECODER_ONLY, "a model with an encoder")

    def _check_unset(self, names: tuple[str, ...], model: str) -> None:
        for field in fields(self):
            if field.name in names and getattr(self, field.name) != field.default:
                raise ValueError(f"{model} has no {field.name}")

    def _check_tokens(self) -> None:
        tokens = self.tokens
        source_ids = (tokens.pad, *tokens.source_prefix, *tokens.source_suffix)
        target_ids = (tokens.pad, tokens.eos, *tokens.decoder_prefix, *tokens.forbidden, *tokens.other_ends)
        for ids, size in ((source_ids, self.source_vocab), (target_ids, self.target_vocab)):
            if min(ids) < 0 or max(ids) >= size:
                raise ValueError(f"a special token lies outside the vocabulary of {size}")
        if tokens.eos in tokens.forbidden:
            raise ValueError("the end of a sentence cannot be forbidden")
        if self.encoder_layers and not tokens.source_prefix and not tokens.source_suffix:
            raise ValueError("the source needs a prefix or a suffix, so that an empty one has a token")

    def _check_lstm(self) -> None:
        if self.encoder_layers != self.decoder_layers:
            raise ValueError("an LSTM needs encoder_layers and decoder_layers to be equal")
        self._check_unset(TRANSFORMER_ONLY, "an LSTM")

    def _check_transformer(self) -> None:
        if min(self.inner, self.heads, self.attention_width) < 1 or self.attention_width % self.heads:
            raise ValueError("inner, heads and the width of a head must be whole numbers of at least 1")
        if not self.norm_epsilon > 0:
            raise ValueError("norm_epsilon must be above 0")
        if self.positions == "relative":
            if self.relative_buckets < 4 or self.relative_max_distance <= self.relative_buckets // 2:
                raise ValueError("relative_buckets must be at least 4, and below twice relative_max_distance")
        elif self.positions == "rotary":
            if self.attention_width // self.heads % 2 or not self.rotary_base > 1:
                raise ValueError("rotary positions need heads of an even width, and a rotary_base above 1")
        elif self.width < 4 or self.width % 2:
            raise ValueError("sinusoidal positions need an even width of at least 4")

    def _check_decoder_only(self) -> None:
        self._check_unset(("reverse_source", "scale_attention", "scale_output"), "a decoder-only model")
        has_one_embedding = self.tie in ("all", "inputs")
        if self.encoder_layers or not has_one_embedding or self.positions != "rotary" or self.norm == "post":
            raise ValueError("a decoder-only model has no encoder_layers, one embedding, RoPE and pre-norm")
        positive = ["key_value_heads", "attention_scale", "attention_soft_cap", "logit_soft_cap", "sliding_window"]
        for name in positive:
            if getattr(self, name) is not None and not getattr(self, name) > 0:
                raise ValueError(f"{name} must be above 0")
        if self.heads % (self.key_value_heads or self.heads):
            raise ValueError("heads must be a multiple of key_value_heads")
        if self.norm_offset and self.norm_kind != "rms":
            raise ValueError("only an RMS norm has a norm_offset")
        if self.local_layers and not (self.sliding_window and all(0 <= i < self.layers for i in self.local_layers)):
            raise ValueError("local_layers must be layers of the model, and need a sliding_window")
        if self.local_rotary_base is not None and not self.local_rotary_base > 1:
            raise ValueError("local_rotary_base must be above 1")
        if (scaling := self.rotary_scaling) and not (
            scaling.factor > 0 and scaling.original_length > 0 and 0 < scaling.slow_turns < scaling.fast_turns
        ):
            raise ValueError("rotary_scaling needs a factor and a length above 0, and slow_turns below fast_turns")


def pipeline_layers(arch: str, encoder_layers: int, decoder_layers: int) -> int:
    """How many layers there are to split among pipeline stages. An LSTM's encoder and decoder are split alike."""
    return encoder_layers if arch == "lstm" else encoder_layers + decoder_layers


def longest_translation(source_tokens: int, spec: ModelSpec) -> int:
    """The most tokens of a translation. A published vocabulary may need far more for the target."""
    is_published = replace(spec.tokens, source_prefix=()) != DEFAULT_TOKENS  # Own models may have a language's token.
    return (3 if is_published else 2) * source_tokens + 12
