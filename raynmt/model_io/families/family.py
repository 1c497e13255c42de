"""What an adapter does for its family of models. Each `from_hf` has its `to_hf` beside it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

from raynmt.errors import InputError
from raynmt.model_io.families.language_codes import LanguagePair
from raynmt.model_io.families.tokenizer_files import Files
from raynmt.model_io.origin import ModelOrigin
from raynmt.model_io.repository import Repository
from raynmt.model_io.weight_files import WeightFiles
from raynmt.models.spec import ModelSpec, SpecialTokens
from raynmt.models.tensor_files import StoredTensor
from raynmt.storage.records import JsonObject
from raynmt.vocab.published import PublishedVocabulary
from raynmt.vocab.vocabulary import Vocabularies

Activation = Literal["relu", "gelu", "gelu_tanh", "swish"]
_ACTIVATIONS: dict[str, Activation] = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "swish": "swish",
    "silu": "swish",
}


def activation_from_hf(name: str, repository: Repository) -> Activation:
    if name not in _ACTIVATIONS:
        raise InputError(f"{repository.name} has the activation {name}. raynmt has {', '.join(_ACTIVATIONS)}.")
    return _ACTIVATIONS[name]


def sides(vocabularies: Vocabularies) -> tuple[PublishedVocabulary, PublishedVocabulary]:
    source, target = vocabularies.source, vocabularies.target
    if not (isinstance(source, PublishedVocabulary) and isinstance(target, PublishedVocabulary)):
        raise InputError("An imported model needs its own tokenizer. Prepare the corpus with train.init_from too.")
    return source, target


@dataclass(frozen=True)
class EmbeddingNames:
    """transformers' names for the three matrices that may be tied, and for the one that they then share."""

    shared: str
    encoder: str
    decoder: str
    output: str = "lm_head.weight"


class Family(ABC):
    """An adapter. `origin` has the model's raw JSON files, from which every value is taken."""

    tokenizer_class: ClassVar[str]
    embeddings: ClassVar[EmbeddingNames]
    unused_tensors: ClassVar[tuple[str, ...]]
    """How the names end of tensors that a checkpoint may hold, and that do not affect the model."""
    may_store_stale_output: ClassVar[bool] = False
    """Whether a config that ties the output layer is believed, even where the checkpoint holds another one."""

    def __init__(self, origin: ModelOrigin) -> None:
        self.origin = origin

    @abstractmethod
    def spec_from_hf(self, repository: Repository) -> ModelSpec:
        """The model's shape. Its `tokens` come from `special_tokens`, and its `tie` from the weights."""

    @abstractmethod
    def config_to_hf(self, spec: ModelSpec, languages: LanguagePair) -> JsonObject:
        """The keys of config.json that may differ from the original's, besides the special tokens' ids."""

    @abstractmethod
    def tokenizer_from_hf(self, repository: Repository, spec: ModelSpec) -> Vocabularies: ...

    @abstractmethod
    def tokenizer_to_hf(self, vocabularies: Vocabularies, tokens: SpecialTokens, languages: LanguagePair) -> Files: ...

    @abstractmethod
    def languages_from_hf(self, vocabularies: Vocabularies, asked: LanguagePair) -> LanguagePair:
        """The languages asked for, or else those that the files name. Refuses one that the model was not made for."""

    @abstractmethod
    def special_tokens(self, vocabularies: Vocabularies, languages: LanguagePair) -> SpecialTokens:
        """What the model reads around a sentence, to translate between these languages."""

    @abstractmethod
    def hf_names(self, name: str, spec: ModelSpec) -> list[str]:
        """The tensors of theirs that, joined by rows, are our parameter `name`. Not for embeddings or the output."""

    def has_zero_pad_row(self, weights: WeightFiles, embeddings: list[str], vocabularies: Vocabularies) -> bool:
        """Whether the row of the padding token is zero in these embeddings, and must stay so."""
        return False

    def embeddings_to_hf(self, spec: ModelSpec) -> dict[str, str]:
        """Their name and ours for each matrix that an export holds. transformers ties those that are left out."""
        names = {self.embeddings.shared: "source_embedding"}
        if spec.target_embedding_name != "source_embedding":
            names |= {self.embeddings.encoder: "source_embedding", self.embeddings.decoder: "target_embedding"}
        if spec.tie != "all":
            names.setdefault(self.embeddings.encoder, "source_embedding")
            names.setdefault(self.embeddings.decoder, "source_embedding")
            names[self.embeddings.output] = spec.output_name
        return names

    def weights_to_hf(self, spec: ModelSpec, weights: dict[str, StoredTensor]) -> dict[str, StoredTensor]:
        tensors = {theirs: weights[ours] for theirs, ours in self.embeddings_to_hf(spec).items()}
        for name, weight in weights.items():
            if name not in MATRICES:
                parts = self.hf_names(name, spec)
                tensors.update(zip(parts, weight.chunk(len(parts)), strict=True))
        return tensors


MATRICES = ("source_embedding", "target_embedding", "output")
