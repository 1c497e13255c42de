"""Choosing the two sides of a unit that holds any number of languages, as TMX, TBX and the Hub's lists do."""

from collections.abc import Sequence
from typing import TypeVar

from raynmt.config.languages import closest_labels, parse_language
from raynmt.data.formats import columns
from raynmt.data.formats.corpus_file import CorpusFile
from raynmt.data.formats.direction import describe
from raynmt.errors import InputError

Variant = TypeVar("Variant")
_Sides = tuple[list[int], list[int]]


class UnitChooser:
    def __init__(self, file: CorpusFile) -> None:
        self._file = file
        self._sides: dict[tuple[str, ...], _Sides | None] = {}

    def choose(self, unit: Sequence[tuple[str, Variant]]) -> tuple[list[Variant], list[Variant]] | None:
        """All that the unit has in the source's language, and in the target's. One that lacks either is counted."""
        labels = tuple(label for label, _ in unit)
        if labels not in self._sides:
            self._sides[labels] = self._find_sides(labels)
        if (sides := self._sides[labels]) is None:
            self._file.passed_over["without both languages"] += 1
            return None
        return [unit[index][1] for index in sides[0]], [unit[index][1] for index in sides[1]]

    def first_of_each(self, unit: Sequence[tuple[str, Variant]]) -> tuple[Variant, Variant] | None:
        """Further texts in the two languages are counted."""
        if (sides := self.choose(unit)) is None:
            return None
        if further := len(sides[0]) + len(sides[1]) - 2:
            self._file.passed_over["further texts in a unit's language"] += further
        return sides[0][0], sides[1][0]

    def _find_sides(self, labels: tuple[str, ...]) -> _Sides | None:
        languages = [parse_language(label) for label in labels]
        distinct = [label for index, label in enumerate(labels) if languages.index(languages[index]) == index]
        chosen = columns.named_sides(distinct, [], self._file) if self._file.spec.columns else self._closest(distinct)
        if chosen is None:
            return None
        source, target = (parse_language(distinct[index]) for index in chosen)
        return (
            [index for index, language in enumerate(languages) if language == source],
            [index for index, language in enumerate(languages) if language == target],
        )

    def _closest(self, labels: list[str]) -> tuple[int, int] | None:
        file = self._file
        sources, targets = columns.told_apart(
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
        """Call this at the end of the file."""
        if not self._sides or any(self._sides.values()):
            return
        file, labels = self._file, list(dict.fromkeys(label for unit in self._sides for label in unit))
        if file.spec.columns or len(labels) < 2:
            raise columns.not_found(labels, [], file)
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
