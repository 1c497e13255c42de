"""Qwen2 has biases on the queries, keys and values. Qwen3 has a norm on the queries and keys instead."""

import dataclasses
from typing import ClassVar

from raynmt.model_io.families.decoder_only import DecoderOnlyFamily, LanguageModelConfig
from raynmt.models.spec import ModelSpec
from raynmt.storage.records import JsonObject


class Qwen2(DecoderOnlyFamily):
    name = "qwen2"
    description = "Qwen2"
    model_types = ("qwen2",)
    config_defaults: ClassVar[JsonObject] = {"num_key_value_heads": 32}

    def local_layers(self, config: LanguageModelConfig) -> list[int]:
        layers = range(config.num_hidden_layers)
        return [index for index in layers if config.use_sliding_window and index >= config.max_window_layers]

    def with_differences(self, spec: ModelSpec, config: LanguageModelConfig) -> ModelSpec:
        return dataclasses.replace(spec, biased=("query_key_value",))


class Qwen3(Qwen2):
    name = "qwen3"
    description = "Qwen3"
    model_types = ("qwen3",)
    config_defaults = Qwen2.config_defaults | {"head_dim": 128}

    def with_differences(self, spec: ModelSpec, config: LanguageModelConfig) -> ModelSpec:
        return dataclasses.replace(spec, query_key_norm="before_rotation")
