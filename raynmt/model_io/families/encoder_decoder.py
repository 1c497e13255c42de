"""The base class of the encoder-decoder families, whose two embeddings and output layer may be tied in any way."""

import dataclasses
import logging
from dataclasses import dataclass
from typing import ClassVar

from raynmt.model_io.families.family import Family
from raynmt.model_io.weight_files import WeightFiles
from raynmt.models.spec import ModelSpec
from raynmt.vocab.vocabulary import Vocabularies

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EmbeddingNames:
    """transformers' names for the three matrices that may be tied, and for the one that they then share."""

    shared: str
    encoder: str
    decoder: str
    output: str = "lm_head.weight"


class EncoderDecoderFamily(Family):
    embeddings: ClassVar[EmbeddingNames]
    may_store_stale_output: ClassVar[bool] = False
    """Whether a config that ties the output layer overrides a checkpoint that holds a different one."""

    @property
    def tied_tensors(self) -> set[str]:
        return set(dataclasses.astuple(self.embeddings))

    def has_zero_pad_row(self, weights: WeightFiles, embeddings: list[str], vocabularies: Vocabularies) -> bool:
        """Whether the padding token's row is zero in these embeddings, and must stay zero in training."""
        return False

    def embeddings_from_hf(
        self, spec: ModelSpec, weights: WeightFiles, vocabularies: Vocabularies
    ) -> tuple[ModelSpec, dict[str, str]]:
        """As in transformers 5, matrices are tied unless the checkpoint holds different values for them."""
        names = self.embeddings
        if spec.tie == "all":
            source = weights.first_of(names.encoder, names.shared, names.decoder, names.output)
            target = weights.first_of(names.decoder, source)
        else:
            source, target = weights.first_of(names.encoder), weights.first_of(names.decoder, names.output)
        is_untied = self.origin.config.get("tie_word_embeddings") is False
        output = weights.first_of(names.output) if is_untied else weights.first_of(names.output, target)

        ties_output = weights.are_equal(target, output)
        if not ties_output and not is_untied and self.may_store_stale_output:
            log.warning(
                "%s differs from the embedding that config.json ties it to, a known fault of this family's converter. "
                "The embedding is used. If that layer was really trained, set tie_word_embeddings to false there.",
                output,
            )
            output, ties_output = target, True
        if spec.tie == "all" and weights.are_equal(source, target):
            spec = dataclasses.replace(spec, tie="all" if ties_output else "inputs")
        else:
            spec = dataclasses.replace(spec, tie="target" if ties_output else "none")
        is_zero = self.has_zero_pad_row(weights, [source, target], vocabularies)
        spec = dataclasses.replace(spec, zero_pad_embedding=is_zero)
        return spec, {"source_embedding": source, "target_embedding": target, "output": output}

    def embeddings_to_hf(self, spec: ModelSpec) -> dict[str, str]:
        names = {self.embeddings.shared: "source_embedding"}
        if spec.target_embedding_name != "source_embedding":
            names |= {self.embeddings.encoder: "source_embedding", self.embeddings.decoder: "target_embedding"}
        if spec.tie != "all":
            names.setdefault(self.embeddings.encoder, "source_embedding")
            names.setdefault(self.embeddings.decoder, "source_embedding")
            names[self.embeddings.output] = spec.output_name
        return names
