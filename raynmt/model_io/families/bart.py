"""What Marian and M2M100 share, since transformers models both on BART: config keys and parameter names."""

from dataclasses import dataclass

from raynmt.errors import InputError
from raynmt.model_io.families.encoder_decoder import EmbeddingNames, EncoderDecoderFamily
from raynmt.model_io.families.family import activation_from_hf
from raynmt.model_io.repository import Repository
from raynmt.models.spec import ModelSpec

EMBEDDINGS = EmbeddingNames(
    "model.shared.weight", "model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight"
)
_DEFAULT_POSITIONS = 1024  # transformers' default for max_position_embeddings.

# Each of our modules in a layer, and the modules of transformers that it concatenates, in order.
_LAYER_MODULES = {
    "attention.query_key_value": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "attention.out": ["self_attn.out_proj"],
    "around_attention.norm": ["self_attn_layer_norm"],
    "source_attention.query": ["encoder_attn.q_proj"],
    "source_attention.key_value": ["encoder_attn.k_proj", "encoder_attn.v_proj"],
    "source_attention.out": ["encoder_attn.out_proj"],
    "around_source.norm": ["encoder_attn_layer_norm"],
    "up": ["fc1"],
    "down": ["fc2"],
    "around_feed_forward.norm": ["final_layer_norm"],
}
_FINAL_NORMS = {"encoder_norm": "model.encoder.layer_norm", "decoder_norm": "model.decoder.layer_norm"}


@dataclass(frozen=True, kw_only=True)
class BartConfig:
    """The keys of config.json that give the shape. A family subclasses it to add its own defaults."""

    vocab_size: int
    d_model: int
    encoder_layers: int
    decoder_layers: int
    encoder_attention_heads: int
    decoder_attention_heads: int
    encoder_ffn_dim: int
    decoder_ffn_dim: int
    activation_function: str
    scale_embedding: bool
    dropout: float = 0.1

    def spec(self, repository: Repository) -> ModelSpec:
        for key in ("attention_heads", "ffn_dim"):
            if getattr(self, f"encoder_{key}") != getattr(self, f"decoder_{key}"):
                raise InputError(
                    f"{repository.name} has another encoder_{key} than decoder_{key}. raynmt needs them to be equal."
                )
        return ModelSpec(
            "transformer",
            source_vocab=self.vocab_size,
            target_vocab=self.vocab_size,
            encoder_layers=self.encoder_layers,
            decoder_layers=self.decoder_layers,
            width=self.d_model,
            inner=self.encoder_ffn_dim,
            heads=self.encoder_attention_heads,
            tie="all",
            activation=activation_from_hf(self.activation_function, repository),
            dropout=self.dropout,
            linear_bias=True,
            scale_embedding=self.scale_embedding,
        )


def hf_names(name: str) -> list[str]:
    module, _, weight_or_bias = name.rpartition(".")
    if module in _FINAL_NORMS:
        return [f"{_FINAL_NORMS[module]}.{weight_or_bias}"]
    stack, index, inner = module.split(".", 2)
    return [f"model.{stack}.layers.{index}.{theirs}.{weight_or_bias}" for theirs in _LAYER_MODULES[inner]]


class BartFamily(EncoderDecoderFamily):
    embeddings = EMBEDDINGS
    unused_tensors = ("embed_positions.weight", "embed_positions.weights", "embed_positions._float_tensor")

    @property
    def max_positions(self) -> int | None:
        positions = self.origin.config.get("max_position_embeddings", _DEFAULT_POSITIONS)
        return positions if isinstance(positions, int) else None

    def hf_names(self, name: str, spec: ModelSpec) -> list[str]:
        return hf_names(name)
