"""The base class of a family: an adapter between transformers' files and a model folder, in both directions."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from typing import ClassVar, Literal

from raynmt.errors import InputError
from raynmt.model_io.families.hf_tokenizers import Files
from raynmt.model_io.origin import ModelOrigin
from raynmt.model_io.repository import Repository
from raynmt.model_io.weight_files import WeightFiles
from raynmt.models.spec import ModelSpec, SpecialTokens
from raynmt.models.tensor_files import StoredTensor
from raynmt.storage.records import JsonObject
from raynmt.vocab.language_codes import LanguagePair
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


def published_vocabularies(vocabularies: Vocabularies) -> tuple[PublishedVocabulary, PublishedVocabulary]:
    source, target = vocabularies.source, vocabularies.target
    if not (isinstance(source, PublishedVocabulary) and isinstance(target, PublishedVocabulary)):
        raise InputError("An imported model needs its own tokenizer. Prepare the corpus with train.init_from too.")
    return source, target


class Family(ABC):
    """All that raynmt knows about one family of published models. A subclass is listed in `registry.FAMILIES`.

    An instance serves one model, and takes every value from the original JSON files in `origin`.
    """

    name: ClassVar[str]
    """Model folders store this name, so it must never change."""
    description: ClassVar[str]
    """The models of the family as users know them, for messages."""
    model_types: ClassVar[tuple[str, ...]]
    """The values of `model_type` in config.json."""
    tokenizer_class: ClassVar[str | None]
    """transformers' tokenizer, without `Fast`. It tells apart the families that share a model type. None takes any."""
    tokenizer_files: ClassVar[tuple[str, ...]]
    """The files that `tokenizer_from_hf` may read, which an import downloads from the Hub."""
    export_formats: ClassVar[tuple[str, ...]] = ("transformers",)
    """A family adds `ctranslate2` once `export/to_ctranslate2.py` converts every spec field that it sets."""
    unused_tensors: ClassVar[tuple[str, ...]] = ()
    """Suffixes of the names of tensors that a checkpoint may hold, and that do not affect the model."""
    keeps_dtype: ClassVar[bool] = False
    """Whether an import stores the weights in their published type, and not in float32."""

    def __init__(self, origin: ModelOrigin) -> None:
        self.origin = origin

    @property
    def max_positions(self) -> int | None:
        """The longest sequence that transformers' model accepts, which caps an export's `max_length`, or None."""
        return None

    @abstractmethod
    def spec_from_hf(self, repository: Repository) -> ModelSpec:
        """The model's shape. Its `tokens` come from `special_tokens`, and its `tie` from the weights."""

    @abstractmethod
    def config_to_hf(self, spec: ModelSpec, pairs: list[LanguagePair]) -> JsonObject:
        """The keys of config.json that may differ from the original's, apart from the special token ids.

        A language model gives all its keys, since it may have been only a part of the original.
        """

    @abstractmethod
    def tokenizer_from_hf(self, repository: Repository, spec: ModelSpec) -> Vocabularies: ...

    @abstractmethod
    def tokenizer_to_hf(self, vocabularies: Vocabularies, tokens: SpecialTokens, languages: LanguagePair) -> Files: ...

    @abstractmethod
    def languages_from_hf(self, vocabularies: Vocabularies, asked: LanguagePair) -> LanguagePair:
        """The languages asked for, or else those that the files name. Refuses a language that the model lacks."""

    def listed_languages(self, vocabularies: Vocabularies) -> tuple[list[str], list[str]]:
        """The source and the target languages of the published model, as far as its files list them."""
        return [], []

    def tokenizer_language(self, vocabularies: Vocabularies, languages: LanguagePair) -> str | None:
        """The `src_lang` for the tokenizer of an export, in a family whose tokenizer adds the source's code itself."""
        return None

    def with_prompt(
        self, vocabularies: Vocabularies, repository: Repository, template: str | None, chat: bool | None
    ) -> Vocabularies:
        """The vocabularies with the prompt that `--prompt` and `--chat` ask for, or else with the model's own."""
        if template is not None or chat:
            raise InputError(f"--prompt and --chat are for language models, unlike {self.origin.name}. Leave them out.")
        return vocabularies

    def for_languages(self, vocabularies: Vocabularies, languages: LanguagePair) -> Vocabularies:
        """The vocabularies that encode this pair's text. A language model's do so inside a prompt for the pair."""
        return vocabularies

    @abstractmethod
    def special_tokens(self, vocabularies: Vocabularies, languages: LanguagePair) -> SpecialTokens:
        """The tokens that surround a sentence, such as a prompt or a language code, for this language pair."""

    @abstractmethod
    def hf_names(self, name: str, spec: ModelSpec) -> list[str]:
        """transformers' tensors whose concatenation along rows is our parameter `name`, which is no embedding."""

    def hf_parts(self, name: str, rows: int, spec: ModelSpec) -> dict[str, range]:
        """`hf_names`, each with its share of the parameter's `rows`."""
        names = self.hf_names(name, spec)
        sizes = spec.query_key_value_rows if ".query_key_value." in name else [rows // len(names)] * len(names)
        bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        return {part: range(start, stop) for part, (start, stop) in zip(names, bounds, strict=True)}

    def usual_name(self, stored: str) -> str | None:
        """The name by which `hf_names` knows a checkpoint's tensor. None leaves the tensor out."""
        return stored

    def published_module(self, module: str) -> str:
        """Where transformers has a module of `hf_names` once it has loaded the published checkpoint."""
        return module

    @property
    @abstractmethod
    def tied_tensors(self) -> set[str]:
        """Every name under which a checkpoint may store an embedding or the output layer, or a copy of one."""

    @abstractmethod
    def embeddings_from_hf(
        self, spec: ModelSpec, weights: WeightFiles, vocabularies: Vocabularies
    ) -> tuple[ModelSpec, dict[str, str]]:
        """The spec with the checkpoint's weight tying, and our name -> theirs for the embeddings and output layer."""

    @abstractmethod
    def embeddings_to_hf(self, spec: ModelSpec) -> dict[str, str]:
        """Their name -> ours for the embeddings and output layer of an export. transformers ties those left out."""

    def weights_to_hf(self, spec: ModelSpec, weights: dict[str, StoredTensor]) -> dict[str, StoredTensor]:
        embeddings = self.embeddings_to_hf(spec)
        tensors = {theirs: weights[ours] for theirs, ours in embeddings.items()}
        for name, weight in weights.items():
            if name not in embeddings.values():
                parts = self.hf_parts(name, len(weight), spec)
                tensors |= {part: weight[rows.start : rows.stop] for part, rows in parts.items()}
        return tensors
