"""The adapter for transformers' M2M100, as which raynmt's own Transformers are exported.

An imported model goes back through its own family's adapter instead: see `published`.
"""

import torch
import transformers
from torch import Tensor

from raynmt.model_io.export.hf_tokenizer import subwords_to_hf
from raynmt.model_io.families import bart_layers
from raynmt.model_io.model_folder import ModelFolder
from raynmt.models.spec import DEFAULT_TOKENS, ModelSpec
from raynmt.models.tensor_files import StoredTensor
from raynmt.vocab.vocabulary import Subwords

_ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "gelu_tanh": "gelu_new", "swish": "swish"}

# The fields of a spec for which M2M100 has no choice.
_FIXED = {
    "arch": "transformer",
    "reverse_source": False,
    "tie": "all",
    "norm": "pre",
    "norm_kind": "layer",
    "norm_epsilon": 1e-5,
    "head_width": None,
    "output_bias": False,
    "gated_feed_forward": False,
    "positions": "fairseq",
    "scale_attention": True,
    "scale_output": False,
}


def obstacle(folder: ModelFolder) -> str | None:
    """Why M2M100 cannot hold this model, or None if it can."""
    for name, value in _FIXED.items():
        if getattr(folder.spec, name) != value:
            return f"M2M100 has {name}={value}"
    if folder.spec.tokens != DEFAULT_TOKENS or not isinstance(folder.vocabularies.source, Subwords):
        return "M2M100 is written only with raynmt's own subwords and special tokens"
    return None


def config_to_hf(spec: ModelSpec) -> transformers.M2M100Config:
    return transformers.M2M100Config(
        architectures=[transformers.M2M100ForConditionalGeneration.__name__],
        dtype="float32",
        vocab_size=spec.target_vocab,
        d_model=spec.width,
        encoder_layers=spec.encoder_layers,
        decoder_layers=spec.decoder_layers,
        encoder_attention_heads=spec.heads,
        decoder_attention_heads=spec.heads,
        encoder_ffn_dim=spec.inner,
        decoder_ffn_dim=spec.inner,
        encoder_layerdrop=0.0,
        decoder_layerdrop=0.0,
        activation_function=_ACTIVATIONS[spec.activation],
        scale_embedding=spec.scale_embedding,
        dropout=spec.dropout,
        attention_dropout=0.0,
        pad_token_id=spec.tokens.pad,
        eos_token_id=spec.tokens.eos,
        decoder_start_token_id=spec.tokens.decoder_start,
    )


def weights_to_hf(spec: ModelSpec, weights: dict[str, StoredTensor]) -> dict[str, Tensor | StoredTensor]:
    tensors: dict[str, Tensor | StoredTensor] = {}
    for name, weight in weights.items():
        theirs = [bart_layers.EMBEDDINGS.shared] if name == "source_embedding" else bart_layers.hf_names(name)
        for their_name, rows in zip(theirs, weight.chunk(len(theirs)), strict=True):
            tensors[their_name] = rows
            if name != "source_embedding":  # Its linear layers always have biases, which are zero where ours have none.
                tensors.setdefault(f"{their_name.rpartition('.')[0]}.bias", torch.zeros(len(rows)))
    return tensors


def tokenizer_to_hf(folder: ModelFolder) -> transformers.PreTrainedTokenizerBase:
    assert isinstance(folder.vocabularies.source, Subwords)
    return subwords_to_hf(folder.vocabularies.source)
