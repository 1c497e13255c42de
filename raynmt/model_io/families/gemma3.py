"""Gemma 3: Gemma 2 with a norm on the queries and keys, and five local layers in six, with a RoPE base of their own.

From 4B up, the checkpoint also holds a vision tower. It is left out, and an export is a model of text alone.
"""

import dataclasses
import re
from typing import ClassVar

from raynmt.model_io.families.decoder_only import LanguageModelConfig, Options
from raynmt.model_io.families.gemma2 import Gemma2
from raynmt.model_io.families.rope import DEFAULT_BASE, Rope, read_rope
from raynmt.model_io.repository import Repository
from raynmt.models.spec import ModelSpec
from raynmt.storage.records import JsonObject

_GLOBAL_BASE = 1_000_000.0
_VISION = re.compile(r"(model\.)?(vision_tower|multi_modal_projector)\.")


class Gemma3Text(Gemma2):
    name = "gemma3_text"
    description = "Gemma 3"
    model_types = ("gemma3_text",)
    config_defaults = Gemma2.config_defaults | {
        "vocab_size": 262_208,
        "sliding_window": 4096,
        "attn_logit_softcapping": None,
        "final_logit_softcapping": None,
    }
    # transformers reads this key, and then does not apply it.
    missing_options: ClassVar[Options] = {"attn_logit_softcapping": ()}

    def local_layers(self, config: LanguageModelConfig) -> list[int]:
        return [index for index in range(config.num_hidden_layers) if (index + 1) % config.sliding_window_pattern]

    def rope(self, repository: Repository, head_width: int) -> Rope:
        config = self.text_config
        by_type = repository.parse("config.json", config.get("rope_parameters") or {}, dict[str, JsonObject | None])
        scaling = repository.parse("config.json", config.get("rope_scaling") or {}, JsonObject)

        def read(base: object, parameters: JsonObject) -> Rope:
            return read_rope(
                repository, config | {"rope_theta": base, "rope_scaling": parameters, "rope_parameters": {}}
            )

        full = read(config.get("rope_theta", _GLOBAL_BASE), (by_type.get("full_attention") or {}) | scaling)
        local = read(config.get("rope_local_base_freq", DEFAULT_BASE), by_type.get("sliding_attention") or {})
        if local.scaling:
            raise repository.unsupported("rope_parameters.sliding_attention.rope_type", local.scaling.kind)
        return dataclasses.replace(full, local_base=local.base)

    def with_differences(self, spec: ModelSpec, config: LanguageModelConfig) -> ModelSpec:
        return dataclasses.replace(super().with_differences(spec, config), query_key_norm="before_rotation")


class Gemma3(Gemma3Text):
    name = "gemma3"
    description = "the text model of Gemma 3"
    model_types = ("gemma3",)
    missing_options = Gemma3Text.missing_options | {"final_logit_softcapping": ()}  # Nor does it apply this one here.

    @property
    def text_config(self) -> JsonObject:
        config = self.origin.config
        nested = config.get("text_config")
        shared = ("bos_token_id", "eos_token_id", "pad_token_id", "dtype", "torch_dtype", "transformers_version")
        keys = (nested if isinstance(nested, dict) else {}) | {key: config[key] for key in shared if key in config}
        keys |= {"model_type": "gemma3_text", "architectures": ["Gemma3ForCausalLM"]}
        keys["tie_word_embeddings"] = config.get("tie_word_embeddings", True)
        # The published configs leave out every default, which other readers of an export may not know.
        return self.config_defaults | keys

    def usual_name(self, stored: str) -> str | None:
        if _VISION.match(stored):
            return None
        return re.sub(r"^model\.language_model\.", "model.", stored).removeprefix("language_model.")

    def published_module(self, module: str) -> str:
        return module.replace("model.", "model.language_model.", 1)
