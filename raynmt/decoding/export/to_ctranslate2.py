"""A CTranslate2 model, with its SentencePiece files and the arguments for `translate_batch`."""

from pathlib import Path
from typing import TypeAlias

import torch
from ctranslate2.specs import Activation, TransformerSpec, common_spec, transformer_spec
from torch import Tensor

from raynmt.decoding.model_folder import ModelFolder
from raynmt.decoding.search import longest_translation
from raynmt.errors import InputError
from raynmt.models.positions import sinusoids
from raynmt.models.spec import DEFAULT_TOKENS, ModelSpec
from raynmt.storage import Location

_MIN_POSITIONS = 1024  # CTranslate2's own limit on the input.
_ACTIVATIONS = {
    "relu": Activation.RELU,
    "gelu": Activation.GELU,
    "gelu_tanh": Activation.GELUTanh,
    "swish": Activation.SWISH,
}
# The fields of a spec of which this export writes only one value.
_FIXED = {
    "tokens": DEFAULT_TOKENS,
    "head_width": None,
    "linear_bias": False,
    "output_bias": False,
    "norm_kind": "layer",
    "gated_feed_forward": False,
    "positions": "fairseq",
    "scale_embedding": True,
    "scale_attention": True,
    "scale_output": False,
}

Weights = dict[str, Tensor]
_Layer: TypeAlias = transformer_spec.TransformerEncoderLayerSpec | transformer_spec.TransformerDecoderLayerSpec


def _set_norm(norm: common_spec.LayerNormSpec, weights: Weights, name: str) -> None:
    norm.gamma, norm.beta = weights[f"{name}.weight"], weights[f"{name}.bias"]


def _set_layer(layer: _Layer, weights: Weights, name: str) -> None:
    norms = {"around_attention": layer.self_attention.layer_norm, "around_feed_forward": layer.ffn.layer_norm}
    linears = {
        "attention.query_key_value": layer.self_attention.linear[0],
        "attention.out": layer.self_attention.linear[1],
        "up": layer.ffn.linear_0,
        "down": layer.ffn.linear_1,
    }
    if isinstance(layer, transformer_spec.TransformerDecoderLayerSpec):
        norms["around_source"] = layer.attention.layer_norm
        linears["source_attention.query"] = layer.attention.linear[0]
        linears["source_attention.key_value"] = layer.attention.linear[1]
        linears["source_attention.out"] = layer.attention.linear[2]
    for module, norm in norms.items():
        _set_norm(norm, weights, f"{name}.{module}.norm")
    for module, linear in linears.items():
        linear.weight = weights[f"{name}.{module}.weight"]


def _convert(spec: ModelSpec, weights: Weights, positions: int) -> TransformerSpec:
    layers, pre_norm = (spec.encoder_layers, spec.decoder_layers), spec.norm == "pre"
    model = TransformerSpec.from_config(layers, spec.heads, pre_norm=pre_norm, activation=_ACTIVATIONS[spec.activation])
    for name, stack in (("encoder", model.encoder), ("decoder", model.decoder)):
        table = sinusoids(spec.positions, positions, spec.width, torch.float32, torch.device("cpu"))
        stack.position_encodings.encodings = table
        if pre_norm:
            _set_norm(stack.layer_norm, weights, f"{name}_norm")
        for index, layer in enumerate(stack.layer):
            _set_layer(layer, weights, f"{name}.{index}")
    model.encoder.embeddings[0].weight = weights["source_embedding"]
    model.decoder.embeddings.weight = weights[spec.target_embedding_name]
    model.decoder.projection.weight = weights[spec.output_name]
    model.config.add_source_eos = True
    model.config.layer_norm_epsilon = spec.norm_epsilon
    return model


def write(folder: ModelFolder, weights: Weights, out: Path, quantization: str) -> None:
    for name, value in _FIXED.items():
        if getattr(folder.spec, name) != value:
            raise InputError(
                f"{folder.folder} differs from raynmt's own models in {name}, which the export to ctranslate2 "
                "does not write. Use it with `raynmt translate`."
            )
    defaults, target = folder.defaults, folder.vocabularies.target
    longest = longest_translation(defaults.max_length)
    model = _convert(folder.spec, weights, positions=max(_MIN_POSITIONS, longest + 1))
    model.register_source_vocabulary(folder.vocabularies.source.pieces)
    model.register_target_vocabulary(target.pieces)
    model.validate()
    model.optimize(quantization)
    model.save(str(out))

    folder.vocabularies.save(Location.of(out))
    arguments = {
        "beam_size": defaults.beam,
        "length_penalty": defaults.length_penalty,
        "max_decoding_length": longest,
        "suppress_sequences": [[target.pieces[token]] for token in target.suppressed_ids],
    }
    (Location.of(out) / "generation.json").write_json(arguments)
