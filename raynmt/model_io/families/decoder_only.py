"""The base class of the language models: Llama's layers, the published tokenizer.json, and a prompt around the source.

A subclass states how its family differs. The keys and their defaults are those of transformers' config classes.
"""

import dataclasses
from dataclasses import dataclass
from typing import ClassVar

from raynmt.errors import InputError
from raynmt.model_io.families import language_model_tokenizer
from raynmt.model_io.families.family import Family, activation_from_hf
from raynmt.model_io.families.hf_tokenizers import Files
from raynmt.model_io.families.known_prompts import choose_prompt
from raynmt.model_io.families.rope import Rope, read_rope
from raynmt.model_io.repository import Repository
from raynmt.model_io.weight_files import WeightFiles
from raynmt.models.spec import ModelSpec, SpecialTokens
from raynmt.storage.records import JsonObject
from raynmt.vocab.language_codes import LanguagePair
from raynmt.vocab.prompted import PromptedSource
from raynmt.vocab.vocabulary import Vocabularies

_EMBEDDING, _OUTPUT = "model.embed_tokens.weight", "lm_head.weight"
_MAX_LAYERS = 10_000

Options = dict[str, tuple[object, ...]]
"""Options that raynmt lacks, each with the values that leave it off. A missing key and null do so too."""

_MISSING_OPTIONS: Options = {
    "quantization_config": (),
    "quantization": (),
    "num_local_experts": (0, 1),
    "num_experts": (0, 1),
    "use_bidirectional_attention": (False,),
    "is_causal": (True,),
    "add_cross_attention": (False,),
    "rope_interleaved": (False,),
    "per_layer_config": ({},),
}


@dataclass(frozen=True)
class LanguageModelConfig:
    """The keys of config.json that any of the families reads."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    hidden_act: str | None = "silu"
    rms_norm_eps: float = 1e-6
    tie_word_embeddings: bool | None = False
    attention_bias: bool | None = False
    mlp_bias: bool | None = False
    layer_types: list[str] | None = None
    sliding_window: int | None = 4096
    # Qwen's
    use_sliding_window: bool = False
    max_window_layers: int = 28
    # Gemma's
    hidden_activation: str | None = None
    query_pre_attn_scalar: float = 256
    attn_logit_softcapping: float | None = None
    final_logit_softcapping: float | None = None
    sliding_window_pattern: int = 6


def prompted_source(vocabularies: Vocabularies) -> PromptedSource:
    if not isinstance(vocabularies.source, PromptedSource):
        raise InputError("An imported model needs its own tokenizer. Prepare the corpus with train.init_from too.")
    return vocabularies.source


def _both_sides(source: PromptedSource) -> Vocabularies:
    return Vocabularies(source, source.for_target)


class DecoderOnlyFamily(Family):
    tokenizer_class = None
    tokenizer_files = language_model_tokenizer.FILES
    export_formats: ClassVar[tuple[str, ...]] = ("transformers", "ctranslate2")
    unused_tensors = ("rotary_emb.inv_freq",)
    keeps_dtype = True

    config_defaults: ClassVar[JsonObject] = {}
    """Where the family's config class has other defaults than `LanguageModelConfig`."""
    missing_options: ClassVar[Options] = {}
    """Those that only this family's config has."""
    layer_modules: ClassVar[dict[str, list[str]]] = {
        "attention.query_key_value": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
        "attention.out": ["self_attn.o_proj"],
        "attention.query_norm": ["self_attn.q_norm"],
        "attention.key_norm": ["self_attn.k_norm"],
        "around_attention.norm": ["input_layernorm"],
        "gate": ["mlp.gate_proj"],
        "up": ["mlp.up_proj"],
        "down": ["mlp.down_proj"],
        "around_feed_forward.norm": ["post_attention_layernorm"],
    }
    """Each of our modules in a layer, and those of transformers that it concatenates."""

    @property
    def text_config(self) -> JsonObject:
        """The config of the language model alone."""
        return self.origin.config

    def with_differences(self, spec: ModelSpec, config: LanguageModelConfig) -> ModelSpec:
        """The family's spec, from that of the layers that all families share."""
        return spec

    def local_layers(self, config: LanguageModelConfig) -> list[int]:
        """The layers with a sliding window, where the config has no `layer_types`."""
        return []

    def rope(self, repository: Repository, head_width: int) -> Rope:
        return read_rope(repository, self.text_config)

    def spec_from_hf(self, repository: Repository) -> ModelSpec:
        for keys in (self.origin.config, self.text_config):
            for option, off in (_MISSING_OPTIONS | self.missing_options).items():
                if keys.get(option) is not None and keys[option] not in off:
                    raise repository.unsupported(option, keys[option])
        config = repository.parse("config.json", self.config_defaults | self.text_config, LanguageModelConfig)
        divisors = config.num_attention_heads, config.sliding_window_pattern, config.query_pre_attn_scalar
        if min(divisors) <= 0 or config.num_hidden_layers > _MAX_LAYERS:
            raise repository.damaged("config.json", "no model has its sizes")
        head_width = config.head_dim or config.hidden_size // config.num_attention_heads
        rope, local_layers = self.rope(repository, head_width), self._local_layers(config, repository)
        spec = ModelSpec(
            "decoder_only",
            source_vocab=config.vocab_size,
            target_vocab=config.vocab_size,
            encoder_layers=0,
            decoder_layers=config.num_hidden_layers,
            width=config.hidden_size,
            inner=config.intermediate_size,
            heads=config.num_attention_heads,
            tie="all" if config.tie_word_embeddings else "inputs",
            activation=activation_from_hf(self.activation(config), repository),
            head_width=head_width,
            norm_kind="rms",
            norm_epsilon=config.rms_norm_eps,
            gated_feed_forward=True,
            positions="rotary",
            rotary_base=rope.base,
            rotary_scaling=rope.scaling,
            local_rotary_base=rope.local_base if local_layers else None,
            scale_embedding=False,
            key_value_heads=config.num_key_value_heads,
            biased=("query_key_value", "out") if config.attention_bias else (),
            sliding_window=config.sliding_window if local_layers else None,
            local_layers=tuple(local_layers),
        )
        return self.with_differences(spec, config)

    def activation(self, config: LanguageModelConfig) -> str:
        return config.hidden_act or "silu"

    def _local_layers(self, config: LanguageModelConfig, repository: Repository) -> list[int]:
        if config.layer_types is None:
            return self.local_layers(config) if config.sliding_window else []
        for kind in config.layer_types:
            if kind not in ("full_attention", "sliding_attention"):
                raise repository.unsupported("layer_types", kind)
        if len(config.layer_types) != config.num_hidden_layers:
            raise repository.damaged("config.json", "layer_types does not have one entry for each layer")
        return [index for index, kind in enumerate(config.layer_types) if kind == "sliding_attention"]

    def config_to_hf(self, spec: ModelSpec, pairs: list[LanguagePair]) -> JsonObject:
        return self.text_config | {"tie_word_embeddings": spec.ties_output}

    def tokenizer_from_hf(self, repository: Repository, spec: ModelSpec) -> Vocabularies:
        settings = [self.origin.generation_config, self.origin.config, self.text_config]
        return _both_sides(language_model_tokenizer.read(repository, settings, spec.source_vocab))

    def tokenizer_to_hf(self, vocabularies: Vocabularies, tokens: SpecialTokens, languages: LanguagePair) -> Files:
        return language_model_tokenizer.write(prompted_source(vocabularies), self.origin.tokenizer_config)

    def with_prompt(
        self, vocabularies: Vocabularies, repository: Repository, template: str | None, chat: bool | None
    ) -> Vocabularies:
        source = prompted_source(vocabularies)
        return _both_sides(source.with_prompt(choose_prompt(repository, self.origin, source, template, chat)))

    def languages_from_hf(self, vocabularies: Vocabularies, asked: LanguagePair) -> LanguagePair:
        return asked

    def for_languages(self, vocabularies: Vocabularies, languages: LanguagePair) -> Vocabularies:
        source = prompted_source(vocabularies)
        if source.record.encoded is None and languages == LanguagePair(None, None) and source.names_languages:
            return vocabularies  # A fine-tuning run may name them. Until then, the vocabularies refuse any text.
        return _both_sides(source.for_languages(languages))

    def special_tokens(self, vocabularies: Vocabularies, languages: LanguagePair) -> SpecialTokens:
        source = prompted_source(vocabularies)
        if source.record.encoded and source.render(languages) != source.prompt.text:
            raise InputError(
                f"The corpus was prepared with the prompt {source.prompt.text.message!r}, which is for other "
                "languages. Prepare it again, with this run's data.source_lang and data.target_lang."
            )
        return source.tokens

    def hf_names(self, name: str, spec: ModelSpec) -> list[str]:
        if name == "decoder_norm.weight":
            return ["model.norm.weight"]
        _, index, parameter = name.split(".", 2)
        module, kind = parameter.rsplit(".", 1)
        return [f"model.layers.{index}.{each}.{kind}" for each in self.layer_modules[module]]

    @property
    def tied_tensors(self) -> set[str]:
        return {_EMBEDDING, _OUTPUT}

    def embeddings_from_hf(
        self, spec: ModelSpec, weights: WeightFiles, vocabularies: Vocabularies
    ) -> tuple[ModelSpec, dict[str, str]]:
        """As in transformers 5, the config's tie gives way to a checkpoint that holds two different matrices."""
        if not spec.ties_output:
            return spec, {"source_embedding": _EMBEDDING, "output": _OUTPUT}
        embedding, output = weights.first_of(_EMBEDDING, _OUTPUT), weights.first_of(_OUTPUT, _EMBEDDING)
        spec = dataclasses.replace(spec, tie="all" if weights.are_equal(embedding, output) else "inputs")
        return spec, {"source_embedding": embedding, "output": output}

    def embeddings_to_hf(self, spec: ModelSpec) -> dict[str, str]:
        return {_EMBEDDING: "source_embedding"} | ({} if spec.ties_output else {_OUTPUT: "output"})
