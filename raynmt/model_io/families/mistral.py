"""Mistral: Llama with a sliding window in every layer, if it has one, and with no biases."""

import dataclasses
from typing import ClassVar

from raynmt.model_io.families.decoder_only import DecoderOnlyFamily, LanguageModelConfig
from raynmt.models.spec import ModelSpec
from raynmt.storage.records import JsonObject


class Mistral(DecoderOnlyFamily):
    name = "mistral"
    description = "Mistral"
    model_types = ("mistral",)
    config_defaults: ClassVar[JsonObject] = {"num_key_value_heads": 8}

    def local_layers(self, config: LanguageModelConfig) -> list[int]:
        return list(range(config.num_hidden_layers))

    def with_differences(self, spec: ModelSpec, config: LanguageModelConfig) -> ModelSpec:
        return dataclasses.replace(spec, biased=())
