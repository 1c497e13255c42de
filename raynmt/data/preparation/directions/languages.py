"""Matching the language labels of one corpus's files to the names that the run has for its languages."""

import re
from collections.abc import Sequence

from raynmt.config.languages import closest_labels, is_language, language_of, parse_language
from raynmt.errors import InputError
from raynmt.vocab.language_codes import full_code


class LanguageNames:
    """For the corpus under the config `key`. If it `adds_languages`, a label that matches none of `known` names one."""

    def __init__(self, known: Sequence[str], adds_languages: bool, key: str) -> None:
        self._known, self._adds_languages, self._key = list(known), adds_languages, key
        self._names: dict[str, str | None] = {}
        self._first_labels: dict[str, str] = {}
        self.labels: dict[str, None] = {}
        """Every label that the corpus has had so far, in order."""
        self._selected: set[str] = set()

    @property
    def passed_over(self) -> dict[str, str]:
        """The labels of a wanted language that every row had a closer one for, each with that language's name."""
        return {label: name for label in self.labels if label not in self._selected and (name := self.name_of(label))}

    def name_of(self, label: str) -> str | None:
        """The run's name for the language of a label or a code, or None if the run does not use that language."""
        if label not in self._names:
            self._names[label] = self._match(label)
        return self._names[label]

    def _match(self, label: str) -> str | None:
        language = parse_language(label)
        matching = [name for name in self._known if is_language(label, name)]
        same = [name for name in matching if parse_language(name) == language]
        closest = same or [matching[index] for index in closest_labels(matching, label)] or matching
        if len(closest) > 1:
            raise InputError(
                f"{self._key} has text in {label}, which may be {' or '.join(closest)}. Give it the exact code."
            )
        if closest or not self._adds_languages:
            return closest[0] if closest else None
        return full_code(label) if language_of(label) else re.sub(r"\W+", "-", label).strip("-")[:40] or None

    def select(self, labels: Sequence[str]) -> dict[str, int]:
        """For each of the run's languages that a row has, the index of its closest label."""
        self.labels |= dict.fromkeys(labels)
        candidates: dict[str, list[int]] = {}
        for index, label in enumerate(labels):
            if name := self.name_of(label):
                candidates.setdefault(name, []).append(index)
        selected = {name: self._closest(name, indices, labels) for name, indices in candidates.items()}
        for name, index in selected.items():
            self._check_script(name, labels[index])
            self._selected.add(labels[index])
        return selected

    def _closest(self, name: str, indices: list[int], labels: Sequence[str]) -> int:
        """Of several texts with the same label, the first counts."""
        if len(indices) == 1:
            return indices[0]
        first, *tied = [indices[at] for at in closest_labels([labels[index] for index in indices], name)] or indices
        for other in tied:
            if parse_language(labels[other]) != parse_language(labels[first]):
                raise InputError(
                    f"{self._key} has a row with both {labels[first]} and {labels[other]}, and either could be {name}. "
                    "List the directions in data.directions by their exact codes."
                )
        return first

    def _check_script(self, name: str, label: str) -> None:
        """A bare `zh` matches both `zh-CN` and `zh-TW`, but one language of a run must not have both."""
        if self._first_labels.get(name) == label or not (script := parse_language(label).written_in):
            return
        if parse_language(first := self._first_labels.setdefault(name, label)).written_in != script:
            raise InputError(
                f"{self._key} has both {first} and {label} for {name}, which are in different scripts. "
                f"Name the script in data.directions, as in {parse_language(label).language}-{script}."
            )
