"""Scoring and translating raw lines in many directions of one model, in batches that mix the directions.

A search takes nearly as long for a few sentences as for many, and a batch of few is mostly padding. So the directions
that differ only in the tokens around the source share their batches, as they do in training.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from raynmt.config.directions import Direction
from raynmt.engine.mixed_batches import DirectionTokens, shared_tokens
from raynmt.model_io.languages import ModelLanguages
from raynmt.models.base import InferenceModel
from raynmt.models.precision import Precision
from raynmt.models.views import with_tokens
from raynmt.storage.text import normalize
from raynmt.translation.search.beam import beam_search
from raynmt.translation.search.generator import Generator, Hypothesis, SearchSettings, join

Item = TypeVar("Item")
Text = Sequence[Sequence[str]]
"""For each direction, its lines."""


@dataclass(frozen=True)
class _Group:
    """Directions that share their batches. `members` are their indices, and `tokens` has them in that order."""

    members: list[int]
    generator: Generator
    tokens: DirectionTokens
    tag: str | None

    def lines(self, text: Text) -> list[tuple[int, str]]:
        """The members' normalised lines, each after its direction's place among the members."""
        return [(place, normalize(line)) for place, index in enumerate(self.members) for line in text[index]]

    def by_member(self, items: Iterable[Item], text: Text) -> dict[int, list[Item]]:
        """Divide `items`, one for each of `lines(text)`, among the members."""
        rest = iter(items)
        return {index: [next(rest) for _ in text[index]] for index in self.members}

    def score(self, sources: Text, targets: Text) -> dict[int, list[tuple[float, int]]]:
        lines = self.lines(sources)
        (ids,) = self.generator.encode([line for _, line in lines], self.tag)
        framed = self.tokens.around(ids, np.array([place for place, _ in lines], int))
        target = self.generator.target.encode([line for _, line in self.lines(targets)])
        scores = self.generator.score([framed], target, np.arange(len(lines)))
        return self.by_member(zip(scores.tolist(), (target.lengths + 1).tolist(), strict=True), sources)

    def translate(self, sources: Text, settings: SearchSettings) -> dict[int, list[str]]:
        lines = self.lines(sources)
        split = self.generator.split_long([line for _, line in lines], settings.max_length)
        pieces = [[(place, each) for each in own if each] for (place, _), own in zip(lines, split, strict=True)]
        found = self._search(list(dict.fromkeys(each for own in pieces for each in own)), settings)
        return self.by_member((join([[found[each]] for each in own])[0].text for own in pieces), sources)

    def _search(self, lines: list[tuple[int, str]], settings: SearchSettings) -> dict[tuple[int, str], Hypothesis]:
        generator = self.generator
        (ids,) = generator.encode([line for _, line in lines], self.tag)
        framed = self.tokens.around(ids, np.array([place for place, _ in lines], int))
        limits, banned = generator.limits([ids], settings), generator.banned(settings)

        def search(rows: np.ndarray) -> dict[tuple[int, str], Hypothesis]:
            batch, own_limits = [framed.take(rows)], [limits[row] for row in rows]
            with generator.inference():
                found = beam_search(
                    generator.ensemble, batch, settings.beam, settings.length_penalty, banned, own_limits
                )
            best = zip(rows, (each[0] for each in found), strict=True)
            return {lines[row]: generator.to_text(each, limits[row], settings) for row, each in best}

        return generator.in_batches(search, framed.lengths, settings.beam)


class MixedTranslator:
    """It gives what `Translator` gives for each of the `directions` alone, which `languages` must state.

    A model without `defaults.directions` has only its stored tokens, and so only a direction's tag matters to it.
    """

    def __init__(
        self, model: InferenceModel, languages: ModelLanguages, directions: Sequence[Direction], precision: Precision
    ) -> None:
        self._model, self._languages, self._directions, self._precision = model, languages, directions, precision
        self._has_many = bool(languages.defaults.directions)
        self._tokens = [languages.tokens_for(each) if self._has_many else languages.tokens for each in directions]

    def _groups(self) -> Iterator[_Group]:
        """One at a time, since each direction of a language model has its own copy of the tokenizer."""
        members: dict[object, list[int]] = defaultdict(list)
        for index, (direction, tokens) in enumerate(zip(self._directions, self._tokens, strict=True)):
            must_agree = direction.tag, dataclasses.replace(tokens, source_prefix=(), source_suffix=())
            members[index if self._model.spec.arch == "decoder_only" else must_agree].append(index)
        return map(self._group, members.values())

    def _group(self, members: list[int]) -> _Group:
        languages, first = self._languages, self._directions[members[0]]
        tokens = [self._tokens[index] for index in members]
        model = with_tokens(self._model, shared_tokens(tokens))
        vocabularies = languages.vocabularies_for(first) if self._has_many else languages.vocabularies
        generator = Generator([model], [vocabularies], self._precision)
        return _Group(members, generator, DirectionTokens(tokens, model.spec), first.tag or languages.defaults.tag)

    def score(self, sources: Text, targets: Text) -> list[np.ndarray]:
        """For each direction, [sentences, 2]: each target's log-probability, and its number of tokens with EOS."""
        found = {index: own for group in self._groups() for index, own in group.score(sources, targets).items()}
        return [np.array(found[index], float).reshape(-1, 2) for index in range(len(self._directions))]

    def translate(self, sources: Text, beam: int | None = None) -> list[list[str]]:
        """For each direction, the translations of its lines."""
        defaults = self._languages.defaults
        settings = SearchSettings(1, beam or defaults.beam, defaults.length_penalty, None, defaults.max_length)
        found = {index: own for group in self._groups() for index, own in group.translate(sources, settings).items()}
        return [found[index] for index in range(len(self._directions))]
