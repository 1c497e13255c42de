"""A CTranslate2 model, with its SentencePiece files and the arguments for `translate_batch`."""

from pathlib import Path
from typing import Any

import torch
from ctranslate2.specs import Activation, TransformerSpec
from torch import Tensor

from raynmt.decoding.model_folder import ModelFolder
from raynmt.decoding.search import longest_translation
from raynmt.models.positions import sinusoids
from raynmt.storage import Location

_POSITIONS = 1024  # CTranslate2's own limit on the input.


def write(folder: ModelFolder, weights: dict[str, Tensor], out: Path, quantization: str) -> None:
    ours, defaults, target = folder.spec, folder.defaults, folder.vocabularies.target
    activation = {"relu": Activation.RELU, "gelu": Activation.GELU, "swish": Activation.SWISH}[ours.activation]
    layers, longest = (ours.encoder_layers, ours.decoder_layers), longest_translation(defaults.max_length)
    spec = TransformerSpec.from_config(layers, ours.heads, pre_norm=ours.norm == "pre", activation=activation)

    def set_norm(norm: Any, name: str) -> None:
        norm.gamma, norm.beta = weights[f"{name}.weight"], weights[f"{name}.bias"]

    def set_branch(branch: Any, linears: list[Any], layer: str, around: str, names: list[str]) -> None:
        set_norm(branch.layer_norm, f"{layer}.around_{around}.norm")
        for linear, name in zip(linears, names, strict=True):
            linear.weight = weights[f"{layer}.{name}.weight"]

    for side, stack in {"encoder": spec.encoder, "decoder": spec.decoder}.items():
        table = sinusoids(ours.positions, max(_POSITIONS, longest + 1), ours.width, torch.float32, torch.device("cpu"))
        stack.position_encodings.encodings = table
        if ours.norm == "pre":
            set_norm(stack.layer_norm, f"{side}_norm")
        for index, layer in enumerate(stack.layer):
            name, own, forward = f"{side}.{index}", layer.self_attention, layer.ffn
            set_branch(own, own.linear, name, "attention", ["attention.query_key_value", "attention.out"])
            set_branch(forward, [forward.linear_0, forward.linear_1], name, "feed_forward", ["up", "down"])
            if side == "decoder":
                names = [f"source_attention.{part}" for part in ("query", "key_value", "out")]
                set_branch(layer.attention, layer.attention.linear, name, "source", names)
    spec.encoder.embeddings[0].weight = weights["source_embedding"]
    spec.decoder.embeddings.weight = weights.get("target_embedding", weights["source_embedding"])
    spec.decoder.projection.weight = weights[ours.output_name]
    spec.register_source_vocabulary(folder.vocabularies.source.pieces)
    spec.register_target_vocabulary(target.pieces)
    spec.config.add_source_eos, spec.config.layer_norm_epsilon = True, 1e-5
    spec.validate()
    spec.optimize(quantization)
    spec.save(str(out))

    folder.vocabularies.save(Location.of(out))
    settings = {"beam_size": defaults.beam, "length_penalty": defaults.length_penalty, "max_decoding_length": longest}
    banned = [[target.pieces[token]] for token in target.suppressed_ids]
    (Location.of(out) / "generation.json").write_json(settings | {"suppress_sequences": banned})
