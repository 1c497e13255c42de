"""Dual conditional cross-entropy (Junczys-Dowmunt 2018): how well two models of opposite directions predict a pair."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raynmt.config.languages import is_language
from raynmt.config.schema import DataConfig
from raynmt.data import paths
from raynmt.data.parts import Mapper
from raynmt.data.quality.scorers.chunks import score_in_chunks
from raynmt.data.quality.text import Text
from raynmt.errors import InputError, shell_override
from raynmt.model_io.model_folder import ModelFolder
from raynmt.storage import records
from raynmt.storage.limits import MAX_SENTENCE_TOKENS
from raynmt.storage.location import Location
from raynmt.translation.translator import Translator
from raynmt.vocab.vocabulary import Vocabularies

Direction = tuple[str | None, str | None]
_TRIAL_PAIRS = 100
_FOREIGN_PARTS = "fit/foreign-parts.json"


@dataclass(frozen=True)
class _ForeignParts:
    """The parts of corpora in other languages than the models'. Their pairs get no score, and are kept."""

    parts: list[int]


@dataclass(frozen=True)
class _StoredModel:
    """`stamp` changes with the model's files, so that a worker does not go on with a model that was trained further."""

    folder: Location
    direction: Direction
    stamp: str

    @classmethod
    def open(cls, path: str) -> _StoredModel:
        try:
            model = ModelFolder.open(path)
            model.verify()
        except InputError as error:
            raise InputError(f"quality.models: {error}") from error
        direction = model.defaults.source_lang, model.defaults.target_lang
        return cls(model.folder, direction, str(paths.stamps(str(model.folder))))

    def cross_entropies(self, sources: list[str], targets: list[str]) -> np.ndarray:
        """[pairs]: nats for each token of the target, given the source. NaN for a pair too long to be read whole."""
        translator, vocabularies = _load(self)
        source_tokens = vocabularies.source.encode(sources).lengths
        target_tokens = vocabularies.target.encode(targets).lengths
        rows = np.flatnonzero(np.maximum(source_tokens, target_tokens) <= MAX_SENTENCE_TOKENS)
        log_probabilities = np.full(len(sources), np.nan)
        if len(rows):
            log_probabilities[rows] = translator.score([sources[row] for row in rows], [targets[row] for row in rows])
        return -log_probabilities / (target_tokens + 1)  # The end of the sentence is predicted too.


@functools.lru_cache(maxsize=2)
def _load(model: _StoredModel) -> tuple[Translator, Vocabularies]:
    """A worker keeps both models from one task to the next. Its tasks reserve no GPU."""
    return Translator.load(str(model.folder), device="cpu"), ModelFolder.open(model.folder).vocabularies


def _agree(first: Direction, second: Direction) -> bool:
    """A language that is not known agrees with any."""
    return all(not one or not other or is_language(one, other) for one, other in zip(first, second, strict=True))


def _turned(direction: Direction) -> Direction:
    return direction[1], direction[0]


def _describe(direction: Direction) -> str:
    return " into ".join(language or "an unnamed language" for language in direction)


@dataclass(frozen=True)
class CrossEntropyScorer:
    forward: _StoredModel
    backward: _StoredModel
    name: str = "cross_entropy"

    @classmethod
    def open(cls, *paths: str, data: DataConfig) -> CrossEntropyScorer:
        forward, backward = map(_StoredModel.open, paths)
        scorer = cls(forward, backward)
        scorer._check_languages((data.source_lang, data.target_lang))
        return scorer

    def _fits(self, corpus: Direction) -> bool:
        forward, turned_backward = self.forward.direction, _turned(self.backward.direction)
        return _agree(forward, corpus) and _agree(turned_backward, corpus) and _agree(forward, turned_backward)

    def _swapped(self) -> CrossEntropyScorer:
        return CrossEntropyScorer(self.backward, self.forward)

    def _advise_swap(self) -> str:
        swap = shell_override("quality.models", [str(self.backward.folder), str(self.forward.folder)])
        return f"The model from source to target comes first, as in {swap}"

    def _check_languages(self, corpus: Direction) -> None:
        cure = "Name a model from source to target, and then one from target to source."
        if self.forward.folder == self.backward.folder:
            raise InputError(f"quality.models names {self.forward.folder} twice. {cure}")
        if not self._fits(corpus):
            raise InputError(
                f"quality.models: {self.forward.folder} translates {_describe(self.forward.direction)}, and "
                f"{self.backward.folder} {_describe(self.backward.direction)}"
                + (f", but the corpus goes from {_describe(corpus)}. " if any(corpus) else ". ")
                + (self._advise_swap() if self._swapped()._fits(corpus) else cure)
            )

    def fit(self, text: Text, mapper: Mapper, work: Location) -> None:
        """If the languages' names allow either order of the models, see which of them explains the corpus."""
        directions = [(each.source_lang, each.target_lang) for each in text.directions]
        foreign = [index for index, part in enumerate(text.parts) if not self._fits(directions[part.corpus])]
        (work / _FOREIGN_PARTS).write_json(records.to_json(_ForeignParts(foreign)))
        if self._swapped()._fits(directions[0]):
            mapper(functools.partial(self._check_order, text), [0])

    def _check_order(self, text: Text, part: int) -> None:
        table = text.read(part)
        table = table.filter(table["eligible"])
        sample = table.take(np.arange(0, len(table), len(table) // _TRIAL_PAIRS + 1))
        as_given, swapped = (score_in_chunks(sample, each._score_pairs) for each in (self, self._swapped()))
        if np.sum(swapped > as_given) > 0.75 * len(sample):
            raise InputError(f"quality.models fit the corpus better in the other order. {self._advise_swap()}")

    def _score_pairs(self, sources: list[str], targets: list[str]) -> np.ndarray:
        forward = self.forward.cross_entropies(sources, targets)
        backward = self.backward.cross_entropies(targets, sources)
        # The log of the paper's adequacy score. Both models must find the pair likely, and about equally so.
        return -(np.abs(forward - backward) + (forward + backward) / 2)

    def score(self, table: pa.Table, part: int, work: Location) -> np.ndarray:
        if part in (work / _FOREIGN_PARTS).read_record(_ForeignParts).parts:
            return np.full(len(table), np.nan)
        return score_in_chunks(table, self._score_pairs)
