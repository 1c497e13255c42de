"""Selecting and orienting pairs by the language labels that a file gives them."""

from collections.abc import Sequence
from typing import TypeVar

from raynmt.config.languages import closest_labels, is_language, parse_language
from raynmt.data.formats.corpus_file import CorpusFile, Languages, Pair, Unit
from raynmt.data.formats.notes import log
from raynmt.data.formats.tables import columns
from raynmt.errors import InputError

Variant = TypeVar("Variant")
_Sides = tuple[list[int], list[int]]


def agree(found: Languages, wanted: Languages) -> bool:
    """Whether each side's label matches the wanted language. An unknown language matches any other."""
    return all(not label or not code or is_language(label, code) for label, code in zip(found, wanted, strict=True))


def describe(languages: Languages) -> str:
    return " to ".join(language or "an unnamed language" for language in languages)


class LanguageFilter:
    """Keeps the pairs that are in the wanted languages, and puts their source first.

    Where the user named no language, that of the first pair becomes the wanted one.
    """

    def __init__(self, file: CorpusFile) -> None:
        self._file = file
        self._wanted: Languages = file.languages
        self._is_reversed: dict[Languages, bool | None] = {}  # None stands for a pair of other languages.

    def _accepts(self, languages: Languages) -> bool:
        if languages not in self._is_reversed:
            self._is_reversed[languages] = self._decide(languages)
        return self._is_reversed[languages] is not None

    def _decide(self, languages: Languages) -> bool | None:
        """Whether pairs in these languages must be swapped, or None if they are not wanted."""
        for is_reversed in (False, True):
            source, target = (languages[1], languages[0]) if is_reversed else languages
            if agree((source, target), self._wanted):
                self._file.check_scripts((source, target))
                self._wanted = (self._wanted[0] or source, self._wanted[1] or target)
                if is_reversed:
                    log.info("%s: swapped source and target in the pairs from %s", self._file.name, describe(languages))
                return is_reversed
        return None

    def select(self, pair: Pair, languages: Languages) -> Pair | None:
        """The pair, swapped if necessary. A pair in other languages is counted as skipped, and gives None."""
        if self._file.options.every_language:
            return Unit.of([label or code or "" for label, code in zip(languages, self._wanted, strict=True)], pair)
        if not self._accepts(languages):
            self._file.skipped[f"from {describe(languages)}"] += 1
            return None
        return (pair[1], pair[0]) if self._is_reversed[languages] else pair

    def check_any_accepted(self) -> None:
        """At the end of the file, refuse it if all its pairs were in other languages."""
        if not self._is_reversed or any(each is not None for each in self._is_reversed.values()):
            return
        found = list(self._is_reversed)
        source, target = found[0]
        advice = self._file.or_set_languages(source or self._wanted[0], target or self._wanted[1])
        raise InputError(
            f"{self._file.name} has no pairs from {describe(self._wanted)}, only from "
            f"{', '.join(map(describe, found[:8]))}. Give another file{advice}"
        )


class VariantSelector:
    """Picks the source and the target from a unit that has variants in many languages, as in TMX and TBX."""

    def __init__(self, file: CorpusFile) -> None:
        self._file = file
        self._sides: dict[tuple[str, ...], _Sides | None] = {}

    def choose(self, unit: Sequence[tuple[str, Variant]]) -> tuple[list[Variant], list[Variant]] | None:
        """The unit's source variants and target variants. A unit that lacks either is counted, and gives None."""
        labels = tuple(label for label, _ in unit)
        if labels not in self._sides:
            self._sides[labels] = self._find_sides(labels)
        if (sides := self._sides[labels]) is None:
            self._file.skipped["without both languages"] += 1
            return None
        return [unit[index][1] for index in sides[0]], [unit[index][1] for index in sides[1]]

    def first_of_each(self, unit: Sequence[tuple[str, Variant]]) -> tuple[Variant, Variant] | None:
        """The first source variant and the first target variant. Any others in those languages are counted."""
        if (sides := self.choose(unit)) is None:
            return None
        if extra := len(sides[0]) + len(sides[1]) - 2:
            self._file.skipped["extra texts in a unit's language"] += extra
        return sides[0][0], sides[1][0]

    def _find_sides(self, labels: tuple[str, ...]) -> _Sides | None:
        languages = [parse_language(label) for label in labels]
        distinct = [label for index, label in enumerate(labels) if languages.index(languages[index]) == index]
        chosen = (
            columns.find_named_sides(distinct, [], self._file) if self._file.spec.columns else self._closest(distinct)
        )
        if chosen is None:
            return None
        source, target = (parse_language(distinct[index]) for index in chosen)
        return (
            [index for index, language in enumerate(languages) if language == source],
            [index for index, language in enumerate(languages) if language == target],
        )

    def _closest(self, labels: list[str]) -> tuple[int, int] | None:
        """The indices of the labels that best match the source and the target language. A tie is an error."""
        file = self._file
        sources, targets = columns.disambiguate(
            *(closest_labels(labels, code) if code else [] for code in file.languages)
        )
        if not sources or not targets:
            return None
        chosen = labels[sources[0]], labels[targets[0]]
        if len(sources) > 1 or len(targets) > 1:
            tied = " and ".join(labels[index] for index in max(sources, targets, key=len))
            advice = file.set_languages(*chosen) or file.override(columns=chosen)
            raise InputError(f"{file.name}: a unit has both {tied}. Name one, as in {advice}")
        file.check_scripts(chosen)
        return sources[0], targets[0]

    def check_any_found(self) -> None:
        """At the end of the file, refuse it if no unit had both languages."""
        if not self._sides or any(self._sides.values()):
            return
        file, labels = self._file, list(dict.fromkeys(label for unit in self._sides for label in unit))
        if file.spec.columns or len(labels) < 2:
            raise columns.missing_columns_error(labels, [], file)
        source, target = (closest_labels(labels, code)[:1] if code else [] for code in file.languages)
        others = (index for index in range(len(labels)) if index not in source + target)
        example = [labels[side[0] if side else next(others, 0)] for side in (source, target)]
        if not all(file.languages):
            advice = file.set_languages(*example) or file.override(columns=example)
            raise InputError(f"{file.name} is in {', '.join(labels[:12])}. Name the two languages, as in {advice}")
        raise InputError(
            f"{file.name} has no pairs from {describe(file.languages)}. Its languages are {', '.join(labels[:12])}. "
            f"Give another file{file.or_set_languages(*example)}"
        )
