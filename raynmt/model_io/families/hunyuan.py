"""Hunyuan's dense models: a norm on the queries and keys after RoPE, whose base a fixed `alpha` stretches."""

import dataclasses
from typing import ClassVar

from raynmt.model_io.families.decoder_only import DecoderOnlyFamily, LanguageModelConfig, Options
from raynmt.model_io.families.rope import Rope, read_parameters
from raynmt.model_io.repository import Repository
from raynmt.models.spec import ModelSpec
from raynmt.storage.records import JsonObject


class Hunyuan(DecoderOnlyFamily):
    name = "hunyuan"
    description = "Hunyuan's dense models"
    model_types = ("hunyuan_v1_dense",)
    export_formats = ("transformers",)
    config_defaults: ClassVar[JsonObject] = {"rms_norm_eps": 1e-5}
    # Tencent's own code has these. transformers would ignore them.
    missing_options: ClassVar[Options] = {
        "use_cla": (False,),
        "use_mla": (False,),
        "use_qk_norm": (True,),
        "use_rotary_pos_emb": (True,),
    }
    layer_modules = DecoderOnlyFamily.layer_modules | {
        "attention.query_norm": ["self_attn.query_layernorm"],
        "attention.key_norm": ["self_attn.key_layernorm"],
    }

    def rope(self, repository: Repository, head_width: int) -> Rope:
        keys = read_parameters(repository, self.text_config)
        if keys.rope_type == "dynamic" and keys.alpha and keys.alpha > 0 and head_width > 2:
            return Rope(keys.rope_theta * keys.alpha ** (head_width / (head_width - 2)))
        return super().rope(repository, head_width)

    def with_differences(self, spec: ModelSpec, config: LanguageModelConfig) -> ModelSpec:
        return dataclasses.replace(spec, query_key_norm="after_rotation", sliding_window=None, local_layers=())
