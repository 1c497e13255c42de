"""The shape of a model: all that is needed to build it again."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelSpec:
    """The `model.*` keys, with the sizes of the vocabularies."""

    arch: str
    source_vocab: int
    target_vocab: int
    encoder_layers: int
    decoder_layers: int
    width: int
    inner: int
    heads: int
    tie: str
    norm: str = "pre"
    activation: str = "relu"
    dropout: float = 0.0
    reverse_source: bool = False
    init_range: float | None = None

    @property
    def layers(self) -> int:
        return pipeline_layers(self.arch, self.encoder_layers, self.decoder_layers)

    @property
    def layer_work(self) -> list[int]:
        """Each layer's multiply-adds for a source token and a target token, in its matrix products."""
        if self.arch == "lstm":
            return [2 * 8 * self.width**2] * self.layers
        attention, feed_forward = 4 * self.width**2, 2 * self.width * self.inner
        return [attention + feed_forward] * self.encoder_layers + [2 * attention + feed_forward] * self.decoder_layers

    @property
    def output_name(self) -> str:
        """The parameter that serves as the output layer."""
        return {"all": "source_embedding", "target": "target_embedding", "none": "output"}[self.tie]


def pipeline_layers(arch: str, encoder_layers: int, decoder_layers: int) -> int:
    """How many layers stages can share out. An LSTM's encoder layer stays with the decoder layer that it starts."""
    return encoder_layers if arch == "lstm" else encoder_layers + decoder_layers
