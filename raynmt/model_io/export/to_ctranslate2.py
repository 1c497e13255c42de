"""Exporting a CTranslate2 model, with its tokenizer's files and the arguments for `translate_batch`."""

import math
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from ctranslate2.specs import Activation, TransformerSpec, common_spec, transformer_spec
from ctranslate2.specs.model_spec import Variable

from raynmt.model_io.export.imported_to_transformers import write_tokenizer
from raynmt.model_io.languages import ModelLanguages
from raynmt.model_io.model_folder import ModelFolder
from raynmt.models.positions import sinusoids
from raynmt.models.spec import ModelSpec, longest_translation
from raynmt.models.tensor_files import StoredTensor
from raynmt.storage.location import Location

_MIN_POSITIONS = 1024  # CTranslate2's own limit on the input.
ACTIVATIONS = {
    "relu": Activation.RELU,
    "gelu": Activation.GELU,
    "gelu_tanh": Activation.GELUTanh,
    "swish": Activation.SWISH,
}
_SANDWICH_NORMS = {
    "around_attention.norm": "input_layer_norm",
    "around_attention.output_norm": "post_attention_layer_norm",
    "around_source.norm": "external_pre_encoder_attention_layer_norm",
    "around_source.output_norm": "external_post_encoder_attention_layer_norm",
    "around_feed_forward.norm": "pre_feedforward_layer_norm",
    "around_feed_forward.output_norm": "post_feedforward_layer_norm",
}

Weights: TypeAlias = dict[str, "StoredVariable"]
_Layer: TypeAlias = transformer_spec.TransformerEncoderLayerSpec | transformer_spec.TransformerDecoderLayerSpec


class StoredVariable(Variable):
    """A variable that stays in the model's file until CTranslate2's converter reads it.

    The converter quantizes or writes one variable at a time, and keeps in memory only what it has quantized.
    """

    def __init__(self, tensor: StoredTensor, dtype: str = "float32") -> None:
        self._tensor, self._dtype = tensor, dtype

    def __getitem__(self, rows: slice) -> "StoredVariable":
        return StoredVariable(self._tensor[rows], self._dtype)

    @property
    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    @property
    def dtype(self) -> str:
        return self._dtype

    def numpy(self) -> np.ndarray:
        return self._tensor.read().float().numpy()

    def num_bytes(self) -> int:
        return math.prod(self.shape) * int(getattr(torch, self._dtype).itemsize)

    def to_bytes(self) -> memoryview:
        return self._tensor.read().to(getattr(torch, self._dtype)).view(torch.uint8).numpy().data

    def _to(self, dtype: str) -> Variable:
        return StoredVariable(self._tensor, dtype)

    def _equal(self, other: "StoredVariable") -> bool:
        """The converter stores equal variables once. Tied ones are the same rows of the file."""
        return self._tensor == other._tensor


def _set_norm(norm: common_spec.LayerNormSpec, weights: Weights, name: str) -> None:
    norm.gamma = weights[f"{name}.weight"]
    if f"{name}.bias" in weights:
        norm.beta = weights[f"{name}.bias"]


def layer_norms(layer: _Layer, spec: ModelSpec) -> dict[str, common_spec.LayerNormSpec]:
    """The layer's norms, by raynmt's names."""
    reads_source = hasattr(layer, "attention")
    if spec.norm != "sandwich":
        norms = {
            "around_attention.norm": layer.self_attention.layer_norm,
            "around_feed_forward.norm": layer.ffn.layer_norm,
        }
        return norms | ({"around_source.norm": layer.attention.layer_norm} if reads_source else {})
    return {
        ours: getattr(layer, theirs) for ours, theirs in _SANDWICH_NORMS.items() if reads_source or "source" not in ours
    }


def _set_layer(layer: _Layer, spec: ModelSpec, weights: Weights, name: str) -> None:
    attentions = [layer.self_attention]
    linears = {
        "attention.query_key_value": layer.self_attention.linear[0],
        "attention.out": layer.self_attention.linear[1],
        "down": layer.ffn.linear_1,
    }
    if spec.gated_feed_forward:
        linears |= {"gate": layer.ffn.linear_0, "up": layer.ffn.linear_0_noact}
    else:
        linears["up"] = layer.ffn.linear_0
    if isinstance(layer, transformer_spec.TransformerDecoderLayerSpec):
        attentions.append(layer.attention)
        linears["source_attention.query"] = layer.attention.linear[0]
        linears["source_attention.key_value"] = layer.attention.linear[1]
        linears["source_attention.out"] = layer.attention.linear[2]
    for module, norm in layer_norms(layer, spec).items():
        _set_norm(norm, weights, f"{name}.{module}")
    for module, linear in linears.items():
        linear.weight = weights[f"{name}.{module}.weight"]
        if spec.linear_bias:
            linear.bias = weights[f"{name}.{module}.bias"]
    if not spec.scale_attention:
        for attention in attentions:
            attention.queries_scale = 1.0


def _convert_layers(spec: ModelSpec, weights: Weights, positions: int) -> TransformerSpec:
    is_sandwich = spec.norm == "sandwich"
    options: dict[str, Any] = {
        "num_heads": spec.heads,
        "pre_norm": spec.norm != "post",
        "pre_post_layer_norm": is_sandwich,
        "activation": ACTIVATIONS[spec.activation],
        "ffn_glu": spec.gated_feed_forward,
        "relative_attention_bias": spec.positions == "relative",
        "rms_norm": spec.norm_kind == "rms",
    }
    if spec.positions == "rotary":  # A `rotary_dim` of 0 is the whole head.
        options |= {"rotary_dim": 0, "rotary_interleave": False, "rotary_base": spec.rotary_base}
    model = TransformerSpec(
        transformer_spec.TransformerEncoderSpec(spec.encoder_layers, **options),
        transformer_spec.TransformerDecoderSpec(
            spec.decoder_layers, **options, external_pre_post_encoder_layers=is_sandwich
        ),
    )
    for name, stack in (("encoder", model.encoder), ("decoder", model.decoder)):
        stack.scale_embeddings = spec.scale_embedding
        if spec.has_sinusoids:
            table = sinusoids(spec.positions, positions, spec.width, torch.float32, torch.device("cpu"))
            stack.position_encodings.encodings = table
        if spec.norm != "post":
            _set_norm(stack.layer_norm, weights, f"{name}_norm")
        for index, layer in enumerate(stack.layer):
            _set_layer(layer, spec, weights, f"{name}.{index}")
            if spec.positions == "relative":
                layer.self_attention.relative_attention_bias = weights[f"{name}_position_bias"]
                layer.self_attention.relative_attention_max_distance = np.int32(spec.relative_max_distance)
    if spec.scale_output:
        model.decoder.scale_outputs = spec.width**-0.5
    model.config.layer_norm_epsilon = spec.norm_epsilon
    return model


def _set_vocabularies(model: TransformerSpec, folder: ModelFolder, weights: Weights) -> list[str]:
    """Set the embeddings, the output layer, the vocabularies and the special tokens. Returns the target's pieces."""
    spec, source, target = folder.spec, folder.vocabularies.source, folder.vocabularies.target
    # Marian starts from a zero vector and has no padding token, so CTranslate2's own converter drops that last row.
    cuts_pad = spec.zero_pad_embedding and spec.tokens.pad == len(source) - 1 == len(target) - 1
    rows = slice(-1 if cuts_pad else None)
    model.encoder.embeddings[0].weight = weights["source_embedding"][rows]
    model.decoder.embeddings.weight = weights[spec.target_embedding_name][rows]
    model.decoder.projection.weight = weights[spec.output_name][rows]
    if spec.output_bias:
        model.decoder.projection.bias = weights["output_bias"][rows]
    model.register_source_vocabulary(source.pieces[rows])
    model.register_target_vocabulary(target.pieces[rows])

    model.decoder.start_from_zero_embedding = cuts_pad
    config = model.config
    config.decoder_start_token = target.pieces[spec.tokens.eos if cuts_pad else spec.tokens.decoder_start]
    config.eos_token, config.unk_token = target.pieces[spec.tokens.eos], target.pieces[target.special_ids.unk]
    if config.bos_token not in target.ids and not cuts_pad:
        config.bos_token = target.pieces[target.special_ids.pad]
    config.add_source_eos = folder.origin is None  # A published model's tokenizer appends EOS itself.
    return target.pieces[rows]


def write(folder: ModelFolder, stored: dict[str, StoredTensor], out: Path, quantization: str) -> None:
    defaults, tokens = folder.defaults, folder.spec.tokens
    source, target = folder.vocabularies.source, folder.vocabularies.target
    longest = longest_translation(defaults.max_length, folder.spec) + len(tokens.forced_prefix)
    weights = {name: StoredVariable(tensor) for name, tensor in stored.items()}
    model = _convert_layers(folder.spec, weights, positions=max(_MIN_POSITIONS, longest + 1))
    pieces = _set_vocabularies(model, folder, weights)
    model.validate()
    model.optimize(quantization)
    model.save(str(out))

    every_direction = [tokens, *map(ModelLanguages.of(folder).tokens_for, defaults.directions)]
    forced = {token for each in every_direction for token in each.forced_prefix}
    suppressed = [token for token in target.suppressed_ids if token < len(pieces) and token not in forced]
    arguments = {
        "beam_size": defaults.beam,
        "length_penalty": defaults.length_penalty,
        "max_decoding_length": longest,
        "suppress_sequences": [[pieces[token]] for token in suppressed],
    }
    (Location.of(out) / "generation.json").write_json(arguments)
    if folder.origin is None:
        folder.vocabularies.save(Location.of(out))
    else:
        write_tokenizer(folder, folder.origin, out)
    if defaults.directions or not (folder.origin or tokens.source_prefix):
        return
    prefixes = {
        "source": [source.pieces[token] for token in tokens.source_prefix],
        "target": [target.pieces[token] for token in tokens.forced_prefix],
    }
    (Location.of(out) / "prefixes.json").write_json(prefixes)
