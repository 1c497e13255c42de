"""The `cross_entropy` scorer: dual conditional cross-entropy (Junczys-Dowmunt 2018) under two translation models."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from raynmt.config.directions import Direction
from raynmt.config.schema import Config
from raynmt.data import paths
from raynmt.data.formats.corpus_file import Languages
from raynmt.data.formats.language_labels import agree, describe
from raynmt.data.parts import Mapper
from raynmt.data.quality.scorer import ScoringInput
from raynmt.data.quality.scorers.chunks import score_in_chunks
from raynmt.errors import InputError, shell_override
from raynmt.model_io.languages import ModelLanguages
from raynmt.model_io.model_folder import ModelFolder
from raynmt.storage import records
from raynmt.storage.limits import MAX_SENTENCE_TOKENS
from raynmt.storage.location import Location
from raynmt.translation.translator import Translator

_ORDER_CHECK_PAIRS = 100
_FOREIGN_PARTS = "fit/foreign-parts.json"


@dataclass(frozen=True)
class _ForeignParts:
    """The parts of corpora whose languages differ from the models'. Their pairs get no score, and are kept.

    `languages` has every part's, by which a multilingual model is turned to it.
    """

    parts: list[int]
    languages: list[Languages] = field(default_factory=list)


@dataclass(frozen=True)
class _StoredModel:
    """`stamp` changes with the model's files, so that a worker's cache never serves an outdated model.

    `direction` is None for a multilingual model without a default one. `is_turned` says that it is not the default.
    """

    folder: Location
    direction: Languages | None
    stamp: str
    is_turned: bool = False

    @classmethod
    def open(cls, path: str) -> _StoredModel:
        try:
            model = ModelFolder.open(path)
            model.verify()
        except InputError as error:
            raise InputError(f"quality.models: {error}") from error
        direction = model.defaults.source_lang, model.defaults.target_lang
        stamp = str(paths.stamps(str(model.folder)))
        return cls(model.folder, direction if ModelLanguages.of(model).has_default else None, stamp)

    def turned_to(self, wanted: Languages) -> _StoredModel:
        """The model in the `wanted` direction if it can be relied on there, and otherwise as it is."""
        if self.direction and agree(self.direction, wanted):
            return self
        languages = _languages(self.folder, self.stamp)
        try:
            chosen = languages.choose(Direction(*wanted))
        except InputError:
            return self
        if languages.caveat(chosen):
            return self
        return replace(self, direction=(chosen.source_lang, chosen.target_lang), is_turned=True)

    def describe(self) -> str:
        return describe(self.direction) if self.direction else _languages(self.folder, self.stamp).describe()

    def cross_entropies(self, sources: list[str], targets: list[str]) -> np.ndarray:
        """[pairs]: nats per target token, given the source. NaN for a pair that is too long for the model."""
        translator = _load(self.folder, self.stamp)
        if self.direction and self.is_turned:
            translator = translator.for_languages(*self.direction)
        vocabularies = translator.vocabularies
        source_tokens = vocabularies.source.encode(sources).lengths
        target_tokens = vocabularies.target.encode(targets).lengths
        rows = np.flatnonzero(np.maximum(source_tokens, target_tokens) <= MAX_SENTENCE_TOKENS)
        log_probabilities = np.full(len(sources), np.nan)
        if len(rows):
            log_probabilities[rows] = translator.score([sources[row] for row in rows], [targets[row] for row in rows])
        return -log_probabilities / (target_tokens + 1)  # The end of the sentence is predicted too.


@functools.lru_cache(maxsize=2)
def _languages(folder: Location, stamp: str) -> ModelLanguages:
    return ModelLanguages.of(ModelFolder.open(folder))


@functools.lru_cache(maxsize=2)
def _load(folder: Location, stamp: str) -> Translator:
    """A worker caches both models between tasks. They run on the CPU, since these tasks reserve no GPU."""
    return Translator.load(str(folder), device="cpu")


def _reversed(direction: Languages) -> Languages:
    return direction[1], direction[0]


@dataclass(frozen=True)
class CrossEntropyScorer:
    forward: _StoredModel
    backward: _StoredModel
    name: str = "cross_entropy"

    @classmethod
    def from_config(cls, config: Config) -> CrossEntropyScorer:
        forward, backward = map(_StoredModel.open, config.quality.models)
        scorer = cls(forward, backward)
        if not config.data.directions:  # Otherwise the corpora's languages are known only once they are read.
            corpus = config.data.source_lang, config.data.target_lang
            scorer._turned_to(corpus)._check_languages(corpus)
        return scorer

    def _turned_to(self, corpus: Languages) -> CrossEntropyScorer:
        return CrossEntropyScorer(self.forward.turned_to(corpus), self.backward.turned_to(_reversed(corpus)))

    def _fits(self, corpus: Languages) -> bool:
        if self.forward.direction is None or self.backward.direction is None or self.forward == self.backward:
            return False
        forward, reversed_backward = self.forward.direction, _reversed(self.backward.direction)
        return agree(forward, corpus) and agree(reversed_backward, corpus) and agree(forward, reversed_backward)

    def _swapped(self) -> CrossEntropyScorer:
        return CrossEntropyScorer(self.backward, self.forward)

    def _advise_swap(self) -> str:
        swap = shell_override("quality.models", [str(self.backward.folder), str(self.forward.folder)])
        return f"The model from source to target comes first, as in {swap}"

    def _check_languages(self, corpus: Languages) -> None:
        advice = "Name a model from source to target, and then one from target to source."
        if self.forward == self.backward and self.forward.direction:
            raise InputError(f"quality.models names {self.forward.folder} twice. {advice}")
        if not self._fits(corpus):
            raise InputError(
                f"quality.models: {self.forward.folder} translates {self.forward.describe()}, and "
                f"{self.backward.folder} {self.backward.describe()}"
                + (f", but the corpus goes from {describe(corpus)}. " if any(corpus) else ". ")
                + (self._advise_swap() if self._swapped()._fits(corpus) else advice)
            )

    def fit(self, corpora: ScoringInput, mapper: Mapper, work: Location) -> None:
        """Note which parts the models can score. If the languages allow either order of the models, check the order."""
        directions = [(each.source_lang, each.target_lang) for each in corpora.directions]
        fitting = {each for each in set(directions) if self._turned_to(each)._fits(each)}
        if not fitting:
            self._turned_to(directions[0])._check_languages(directions[0])
        languages = [directions[part.corpus] for part in corpora.parts]
        foreign = [index for index, each in enumerate(languages) if each not in fitting]
        (work / _FOREIGN_PARTS).write_json(records.to_json(_ForeignParts(foreign, languages)))
        if self._swapped()._fits(directions[0]):
            mapper(functools.partial(self._check_order, corpora), [0])

    def _check_order(self, corpora: ScoringInput, part: int) -> None:
        table = corpora.read(part)
        table = table.filter(table["eligible"])
        sample = table.take(np.arange(0, len(table), len(table) // _ORDER_CHECK_PAIRS + 1))
        as_given, swapped = (score_in_chunks(sample, each._score_pairs) for each in (self, self._swapped()))
        if np.sum(swapped > as_given) > 0.75 * len(sample):
            raise InputError(f"quality.models fit the corpus better in the other order. {self._advise_swap()}")

    def _score_pairs(self, sources: list[str], targets: list[str]) -> np.ndarray:
        forward = self.forward.cross_entropies(sources, targets)
        backward = self.backward.cross_entropies(targets, sources)
        # The log of the paper's adequacy score. Both models must find the pair likely, and about equally so.
        return -(np.abs(forward - backward) + (forward + backward) / 2)

    def score(self, table: pa.Table, part: int, work: Location) -> np.ndarray:
        found = (work / _FOREIGN_PARTS).read_record(_ForeignParts)
        if part in found.parts:
            return np.full(len(table), np.nan)
        scorer = self._turned_to(found.languages[part]) if found.languages else self
        return score_in_chunks(table, scorer._score_pairs)
