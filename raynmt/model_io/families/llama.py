"""Llama, and the models in its form, such as ALMA, EuroLLM, Salamandra and SmolLM2. All its layers see all tokens."""

import dataclasses

from raynmt.model_io.families.decoder_only import DecoderOnlyFamily, LanguageModelConfig
from raynmt.models.spec import ModelSpec


class Llama(DecoderOnlyFamily):
    name = "llama"
    description = "Llama"
    model_types = ("llama",)

    def with_differences(self, spec: ModelSpec, config: LanguageModelConfig) -> ModelSpec:
        biased = (*spec.biased, "feed_forward") if config.mlp_bias else spec.biased
        return dataclasses.replace(spec, biased=biased, sliding_window=None, local_layers=())
