"""Gemma 2: sandwich norms with weights of 1 + w, soft caps, and a sliding window in every other layer."""

import dataclasses
from typing import ClassVar

from raynmt.model_io.families.decoder_only import DecoderOnlyFamily, LanguageModelConfig
from raynmt.models.spec import ModelSpec
from raynmt.storage.records import JsonObject


class Gemma2(DecoderOnlyFamily):
    name = "gemma2"
    description = "Gemma 2"
    model_types = ("gemma2",)
    config_defaults: ClassVar[JsonObject] = {
        "vocab_size": 256_000,
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_hidden_layers": 26,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "tie_word_embeddings": True,
        "attn_logit_softcapping": 50.0,
        "final_logit_softcapping": 30.0,
    }
    layer_modules = DecoderOnlyFamily.layer_modules | {
        "around_attention.output_norm": ["post_attention_layernorm"],
        "around_feed_forward.norm": ["pre_feedforward_layernorm"],
        "around_feed_forward.output_norm": ["post_feedforward_layernorm"],
    }

    def activation(self, config: LanguageModelConfig) -> str:
        return config.hidden_activation or "gelu_pytorch_tanh"

    def local_layers(self, config: LanguageModelConfig) -> list[int]:
        return list(range(0, config.num_hidden_layers, 2))

    def with_differences(self, spec: ModelSpec, config: LanguageModelConfig) -> ModelSpec:
        return dataclasses.replace(
            spec,
            norm="sandwich",
            norm_offset=1.0,
            scale_embedding=True,
            attention_scale=config.query_pre_attn_scalar**-0.5,
            attention_soft_cap=config.attn_logit_softcapping,
            logit_soft_cap=config.final_logit_softcapping,
        )
