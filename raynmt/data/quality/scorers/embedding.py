"""The `embedding` scorer: the cosine of the sides' multilingual sentence embeddings (Reimers and Gurevych 2020)."""

from __future__ import annotations

import functools
import importlib.util
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from raynmt.config.schema import Config
from raynmt.data import paths
from raynmt.data.parts import Mapper
from raynmt.data.quality.scorer import ScoringInput
from raynmt.data.quality.scorers.chunks import score_in_chunks
from raynmt.errors import InputError
from raynmt.model_io import repository
from raynmt.storage.location import Location

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

# A model's settings, tokenizer and weights. Its code, its pickles and its copies for other runtimes are not fetched.
_FILES = ["*.json", "*.txt", "*.model", "*model.safetensors", "*model-*.safetensors"]
_MAX_CACHED_VECTORS = 50_000
_MAX_CHARACTERS = 5000  # A model reads only the first few hundred tokens of a line, so the rest is not tokenized.


def _check_installed() -> None:
    if importlib.util.find_spec("sentence_transformers") is None:
        raise InputError(
            "quality.scorer=embedding needs sentence-transformers. Install raynmt with its `embedding` extra."
        )


def _check_files(name: str, folder: Path) -> None:
    if not (folder / "modules.json").is_file():
        raise InputError(
            f"quality.models: {name} has no modules.json, so it is not a sentence-embedding model. "
            "Name one that sentence-transformers saved, such as sentence-transformers/LaBSE."
        )
    pickles = [*folder.glob("pytorch_model*.bin"), *folder.glob("*/pytorch_model*.bin")]
    needs_pickle = any(not any(file.parent.glob("model*.safetensors")) for file in pickles)
    if needs_pickle or not any(folder.rglob("model*.safetensors")):
        raise InputError(
            f"quality.models: {name} lacks weights in the safetensors format, and a pickle could run code. "
            "If you trust the model, load it with sentence-transformers, save it to a folder, and name that."
        )


@dataclass(frozen=True)
class _SentenceEncoder:
    """It caches recent embeddings, since calibration and the search for offsets pair the same sentences again."""

    model: SentenceTransformer
    cache: dict[str, np.ndarray] = field(default_factory=dict)

    def vectors(self, sentences: list[str]) -> np.ndarray:
        """[sentences, width]: unit vectors."""
        sentences = [sentence[:_MAX_CHARACTERS] for sentence in sentences]
        if len(self.cache) > _MAX_CACHED_VECTORS:
            self.cache.clear()
        if new := [sentence for sentence in dict.fromkeys(sentences) if sentence not in self.cache]:
            vectors = self.model.encode(new, normalize_embeddings=True, show_progress_bar=False)
            self.cache.update(zip(new, vectors, strict=True))
        return np.stack([self.cache[sentence] for sentence in sentences])


@dataclass(frozen=True)
class EmbeddingScorer:
    """`model` is a folder or a name on the Hub. `version` is the folder's stamps, or the commit that all nodes use."""

    model: str
    is_on_hub: bool
    version: str
    name: str = "embedding"

    @classmethod
    def from_config(cls, config: Config) -> EmbeddingScorer:
        _check_installed()
        model = config.quality.embedding_model
        location = Location.of(model)
        if not location.is_local or (location.exists() and not location.is_folder()):
            raise InputError(
                f"quality.models: {location} is not a local folder. Name the model's folder, or its Hub name."
            )
        if model and location.is_folder():
            _check_files(location.path, Path(location.path))
            return cls(location.path, is_on_hub=False, version=str(paths.stamps(location.path)))
        folder = _download(model, None)
        _check_files(model, folder)
        return cls(model, is_on_hub=True, version=folder.name)

    def fit(self, corpora: ScoringInput, mapper: Mapper, work: Location) -> None:
        """There is nothing to learn."""

    def _cosines(self, sources: list[str], targets: list[str]) -> np.ndarray:
        encoder = _load(self)
        return (encoder.vectors(sources) * encoder.vectors(targets)).sum(axis=1)

    def score(self, table: pa.Table, part: int, work: Location) -> np.ndarray:
        return score_in_chunks(table, self._cosines)


def _download(name: str, revision: str | None) -> Path:
    try:
        return repository.download(name, revision, _FILES, example="sentence-transformers/LaBSE")
    except InputError as error:
        raise InputError(f"quality.models: {error}") from error


@functools.lru_cache(maxsize=1)
def _load(scorer: EmbeddingScorer) -> _SentenceEncoder:
    """A worker caches the model between tasks. It runs on the CPU, since these tasks reserve no GPU."""
    _check_installed()
    from sentence_transformers import SentenceTransformer

    folder = _download(scorer.model, scorer.version) if scorer.is_on_hub else Path(scorer.model)
    if not folder.is_dir():
        raise InputError(f"quality.models: a node cannot see {folder}. Put the model on a disk that all nodes mount.")
    try:
        model = SentenceTransformer(str(folder), device="cpu", trust_remote_code=False, local_files_only=True)
    except Exception as error:  # The library has no errors of its own, and a damaged file may raise any.
        if "trust_remote_code" in str(error):
            cause = "it needs code of its own, which raynmt never runs. Name another model"
        else:
            first_line = str(error).partition("\n")[0].rstrip(".")
            cause = f"{first_line}. Download or save the model again"
        raise InputError(f"quality.models: cannot load {scorer.model}: {cause}.") from error
    return _SentenceEncoder(model.float())  # A CPU is slow at the half precision that some models are saved in.
