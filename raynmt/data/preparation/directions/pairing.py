"""Which pairs a row of many languages gives: one for each two languages that a wanted direction has."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from raynmt.config.directions import Direction
from raynmt.config.schema import DataConfig, ExtraCorpus, ValidationSet
from raynmt.data.formats.multiway import Row
from raynmt.data.preparation.directions.languages import LanguageNames
from raynmt.errors import InputError, listed

_CACHED_ROW_KINDS = 256  # A sparse memory may have another set of languages in every unit.

Wanted = Sequence[Direction] | Literal["both", "all"]
Places = list[tuple[int, int, Direction]]
"""The indices of a source and a target among a row's texts, with their languages."""


def wanted_directions(data: DataConfig) -> Wanted:
    assert data.directions
    return data.directions if isinstance(data.directions, str) else list(map(Direction.parse, data.directions))


def languages_of(directions: Iterable[Direction]) -> list[str]:
    """Each language once, in the order in which they occur."""
    return list(dict.fromkeys(code for each in directions for code in (each.source_lang, each.target_lang) if code))


def declared_languages(data: DataConfig) -> list[str]:
    """The languages that the config names outside `data.directions`."""
    sets = [each for each in data.valid_sets.values() if isinstance(each, ValidationSet)]
    entries: list[DataConfig | ExtraCorpus | ValidationSet] = [data, *data.extra, *sets]
    return languages_of(Direction(each.source_lang, each.target_lang) for each in entries)


@dataclass(frozen=True)
class EntryLanguages:
    """What the config says of one corpus or set: its `own` languages, and the `run`'s. Any of them may be None."""

    own: Direction
    run: Direction

    @property
    def declared(self) -> Direction:
        return self.run.overridden(self.own.source_lang, self.own.target_lang)

    @property
    def has_own(self) -> bool:
        return bool(self.own.source_lang or self.own.target_lang)


class Pairing:
    """Pairs the rows of the corpus under the config `key`. Two languages keep the order that they first get."""

    def __init__(self, wanted: Wanted, known: Sequence[str], entry: EntryLanguages, key: str) -> None:
        self._wanted, self._entry, self._key = wanted, entry, key
        self.names = LanguageNames(known, isinstance(wanted, str), key)
        self._listed = dict.fromkeys(() if isinstance(wanted, str) else wanted)
        self._targets: dict[str | None, list[str]] = {}
        for direction in self._listed:
            self._targets.setdefault(direction.source_lang, []).append(str(direction.target_lang))
        # The languages that each pair of a labelled row must have.
        self._required = languages_of([entry.declared]) if wanted == "both" or entry.has_own else []
        self._orders: dict[frozenset[str], Direction] = {}
        self._places = functools.lru_cache(_CACHED_ROW_KINDS)(self._find_places)

    def is_wanted(self, direction: Direction) -> bool:
        return isinstance(self._wanted, str) or direction in self._listed

    def places(self, row: Row) -> Places:
        return self._places(row.labels, row.is_positional and len(row.labels) == 2)

    def _find_places(self, labels: tuple[str, ...], is_two_sided: bool) -> Places:
        indices = self.names.select(labels)
        if is_two_sided:
            pairs = list(itertools.combinations(indices, 2))
            pairs = [p for p in pairs if self.is_wanted(Direction(*p)) or self.is_wanted(Direction(*p).reversed())]
        else:
            pairs = self._pairs_among(indices)
        orders = dict.fromkeys(self._orders.setdefault(frozenset(pair), Direction(*pair)) for pair in pairs)
        if self._wanted == "both" and len(self._orders) > 1 and self._entry.declared == Direction():
            raise InputError(
                f"{self._key} has more than two languages, so data.directions=both needs data.source_lang, which it "
                "pairs with each of the others. Or list the directions, or set data.directions=all."
            )
        return [(indices[str(each.source_lang)], indices[str(each.target_lang)], each) for each in orders]

    def _pairs_among(self, languages: dict[str, int]) -> list[tuple[str, str]]:
        """The wanted pairs of a labelled row. A declared source comes first, since `data.rules` may name that side."""
        declared = self._entry.declared
        source, target = (code and self.names.name_of(code) for code in (declared.source_lang, declared.target_lang))
        required = [self.names.name_of(code) for code in self._required]
        if any(name not in languages for name in required):
            return []
        if not isinstance(self._wanted, str):
            pairs = [(one, other) for one in languages for other in self._targets.get(one, ()) if other in languages]
        elif required:
            pairs = [(str(required[0]), other) for other in languages if other != required[0]]
        else:
            pairs = list(itertools.combinations(languages, 2))
        pairs = [pair for pair in pairs if all(name in pair for name in required)]
        return [(second, first) if second == source or first == target else (first, second) for first, second in pairs]

    def nothing_found_error(self) -> InputError:
        has = f"Its languages are {listed(self.names.labels)}."
        if not isinstance(self._wanted, str):
            return InputError(
                f"{self._key} has none of the directions {listed(each.name for each in self._wanted)}. {has} "
                "Check its languages, or leave it out."
            )
        wanted = f"with {' and '.join(self._required)}" if self._required else "in two languages"
        return InputError(f"{self._key} has no pairs {wanted}. {has} Check its source_lang and target_lang.")
