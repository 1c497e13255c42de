"""Exporting a language model for CTranslate2's `Generator`, with the arguments for `generate_batch`."""

from pathlib import Path

import numpy as np
from ctranslate2.specs import attention_spec, common_spec, transformer_spec

from raynmt.model_io.export.imported_to_transformers import write_tokenizer
from raynmt.model_io.export.to_ctranslate2 import ACTIVATIONS, StoredVariable, Weights, layer_norms
from raynmt.model_io.model_folder import ModelFolder
from raynmt.models.spec import ModelSpec, longest_translation
from raynmt.models.tensor_files import StoredTensor
from raynmt.storage.location import Location

_SCALINGS = {"linear": attention_spec.RotaryScalingType.Linear, "llama3": attention_spec.RotaryScalingType.Llama3}


def _set_norm(norm: common_spec.LayerNormSpec, spec: ModelSpec, weights: Weights, name: str) -> None:
    norm.gamma = weights[f"{name}.weight"]
    if spec.norm_offset:
        norm.layer_norm_use_residual = True


def _set_attention(attention: attention_spec.MultiHeadAttentionSpec, spec: ModelSpec, is_local: bool) -> None:
    if spec.attention_scale:
        attention.queries_scale = np.float32(spec.attention_scale)
    if spec.attention_soft_cap:
        attention.attn_logit_softcapping = np.float32(spec.attention_soft_cap)
    if is_local:
        attention.sliding_window = np.int32(spec.sliding_window or 0)
        attention.absolute_window = True  # Otherwise the cache is cut to the window, and the positions with it.
    if (scaling := spec.rotary_scaling) and scaling.kind == "llama3":
        attention.rotary_low_freq_factor = np.float32(scaling.slow_turns)
        attention.rotary_high_freq_factor = np.float32(scaling.fast_turns)
    if is_local and spec.local_rotary_base:
        attention.rotary_base = np.float32(spec.local_rotary_base)
        attention.rotary_scaling_factor = np.float32(1)


def _set_layer(
    layer: transformer_spec.TransformerDecoderLayerSpec, spec: ModelSpec, weights: Weights, name: str
) -> None:
    attention, norms = layer.self_attention, layer_norms(layer, spec)
    if spec.query_key_norm:
        norms |= {"attention.query_norm": attention.q_norm, "attention.key_norm": attention.k_norm}
    for module, norm in norms.items():
        _set_norm(norm, spec, weights, f"{name}.{module}")
    linears = {
        "attention.query_key_value": attention.linear[0],
        "attention.out": attention.linear[1],
        "gate": layer.ffn.linear_0,
        "up": layer.ffn.linear_0_noact,
        "down": layer.ffn.linear_1,
    }
    for module, linear in linears.items():
        linear.weight = weights[f"{name}.{module}.weight"]
        if f"{name}.{module}.bias" in weights:
            linear.bias = weights[f"{name}.{module}.bias"]


def _convert(spec: ModelSpec, weights: Weights) -> transformer_spec.TransformerDecoderModelSpec:
    scaling = spec.rotary_scaling
    model = transformer_spec.TransformerDecoderModelSpec.from_config(
        spec.decoder_layers,
        spec.heads,
        activation=ACTIVATIONS[spec.activation],
        ffn_glu=True,
        rms_norm=True,
        rotary_dim=0,  # The whole head.
        rotary_interleave=False,
        rotary_base=spec.rotary_base,
        rotary_scaling_type=_SCALINGS[scaling.kind] if scaling else None,
        rotary_scaling_factor=scaling.factor if scaling else 1,
        original_max_position_embeddings=scaling.original_length if scaling and scaling.kind == "llama3" else 0,
        pre_post_layer_norm=spec.norm == "sandwich",
        num_heads_kv=None if spec.key_value_heads == spec.heads else spec.key_value_heads,
        head_dim=spec.head_width,
        qk_norm=spec.query_key_norm is not None,
    )
    decoder = model.decoder
    decoder.embeddings.weight, decoder.projection.weight = weights["source_embedding"], weights[spec.output_name]
    decoder.scale_embeddings = spec.scale_embedding
    if spec.logit_soft_cap:
        decoder.final_logit_softcapping = np.float32(spec.logit_soft_cap)
    _set_norm(decoder.layer_norm, spec, weights, "decoder_norm")
    for index, layer in enumerate(decoder.layer):
        _set_layer(layer, spec, weights, f"decoder.{index}")
        _set_attention(layer.self_attention, spec, index in spec.local_layers)
    model.config.layer_norm_epsilon = spec.norm_epsilon
    return model


def write(folder: ModelFolder, stored: dict[str, StoredTensor], out: Path, quantization: str) -> None:
    assert folder.origin is not None
    spec, target, defaults = folder.spec, folder.vocabularies.target, folder.defaults
    model = _convert(spec, {name: StoredVariable(tensor) for name, tensor in stored.items()})
    model.register_vocabulary(target.pieces)
    model.config.eos_token = model.config.bos_token = target.pieces[spec.tokens.eos]
    model.config.unk_token = target.pieces[target.special_ids.unk]
    model.validate()
    model.optimize(quantization)
    model.save(str(out))

    arguments = {
        "beam_size": defaults.beam,
        "length_penalty": defaults.length_penalty,
        "min_length": 1,
        "max_length": longest_translation(defaults.max_length, spec),
        "include_prompt_in_result": False,
        "end_token": [spec.tokens.eos, *spec.tokens.other_ends],
        "return_end_token": True,  # It may hold text before its line feed.
        "suppress_sequences": [[target.pieces[token]] for token in target.suppressed_ids],
    }
    (Location.of(out) / "generation.json").write_json(arguments)
    write_tokenizer(folder, folder.origin, out)
