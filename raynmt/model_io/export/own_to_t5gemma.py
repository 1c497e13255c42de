"""A Transformer with RoPE, sandwich RMSNorms and a gated feed-forward block, as transformers' T5Gemma."""

import transformers
from torch import Tensor

from raynmt.models.spec import ModelSpec
from raynmt.models.tensor_files import StoredTensor

_ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "gelu_tanh": "gelu_pytorch_tanh", "swish": "silu"}
# Within a layer. A matrix with several names is cut into equal blocks of rows.
_NAMES = {
    "attention.query_key_value": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "attention.out": ["self_attn.o_proj"],
    "source_attention.query": ["cross_attn.q_proj"],
    "source_attention.key_value": ["cross_attn.k_proj", "cross_attn.v_proj"],
    "source_attention.out": ["cross_attn.o_proj"],
    "gate": ["mlp.gate_proj"],
    "up": ["mlp.up_proj"],
    "down": ["mlp.down_proj"],
    "around_attention.norm": ["pre_self_attn_layernorm"],
    "around_attention.output_norm": ["post_self_attn_layernorm"],
    "around_source.norm": ["pre_cross_attn_layernorm"],
    "around_source.output_norm": ["post_cross_attn_layernorm"],
    "around_feed_forward.norm": ["pre_feedforward_layernorm"],
    "around_feed_forward.output_norm": ["post_feedforward_layernorm"],
}


def config_to_hf(spec: ModelSpec) -> transformers.T5GemmaConfig:
    def stack(layers: int) -> transformers.T5GemmaModuleConfig:
        return transformers.T5GemmaModuleConfig(
            vocab_size=spec.target_vocab,
            hidden_size=spec.width,
            intermediate_size=spec.inner,
            num_hidden_layers=layers,
            num_attention_heads=spec.heads,
            num_key_value_heads=spec.heads,
            head_dim=spec.width // spec.heads,
            query_pre_attn_scalar=spec.width // spec.heads,
            hidden_activation=_ACTIVATIONS[spec.activation],
            rms_norm_eps=spec.norm_epsilon,
            rope_parameters={"rope_type": "default", "rope_theta": spec.rotary_base},
            layer_types=["full_attention"] * layers,
            final_logit_softcapping=None,
            attn_logit_softcapping=None,
            pad_token_id=spec.tokens.pad,
            eos_token_id=spec.tokens.eos,
            bos_token_id=spec.tokens.decoder_start,
        )

    return transformers.T5GemmaConfig(
        architectures=[transformers.T5GemmaForConditionalGeneration.__name__],
        dtype="float32",
        encoder=stack(spec.encoder_layers),
        decoder=stack(spec.decoder_layers),
        vocab_size=spec.target_vocab,
        dropout_rate=spec.dropout,
    )


def _hf_modules(name: str) -> list[str]:
    if name == "source_embedding":
        return ["encoder.embed_tokens", "decoder.embed_tokens"]
    if name in ("encoder_norm.weight", "decoder_norm.weight"):
        return [name.removesuffix(".weight").replace("_", ".")]
    stack, index, module = name.removesuffix(".weight").split(".", 2)
    return [f"{stack}.layers.{index}.{each}" for each in _NAMES[module]]


def weights_to_hf(spec: ModelSpec, weights: dict[str, StoredTensor]) -> dict[str, Tensor | StoredTensor]:
    """T5Gemma's encoder has an embedding of its own, and its norms store their gains less 1."""
    tensors: dict[str, Tensor | StoredTensor] = {}
    for name, weight in weights.items():
        modules = _hf_modules(name)
        blocks = [weight] * len(modules) if name == "source_embedding" else weight.chunk(len(modules))
        for module, block in zip(modules, blocks, strict=True):
            tensors[f"model.{module}.weight"] = block.read() - 1 if "norm" in module else block
    return tensors
