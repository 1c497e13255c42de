"""Logging which lines have warnings, in a bounded number of messages however long the input is."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from raynmt.translation.search.generator import Hypothesis
from raynmt.translation.text.checks.checker import WarningKind

log = logging.getLogger(__name__)

_SHOWN = 10  # Lines, for each kind of warning.
_SUMMARIES: dict[WarningKind, str] = {
    "character": "a translation that lacks a character",
    "unit": "a unit or a currency that differs from the source's",
    "name": "a translation that lacks a name",
    "untranslated": "text that came back untranslated",
    "language": "a translation in another language",
    "chatter": "an answer that is not the translation alone",
    "length": "a translation that is far shorter or longer than its source",
    "layout": "other markers, tabs or line breaks than the source",
    "cut": "a translation that reached the length limit",
    "loop": "a translation that loops",
    "numbers": "numbers that differ from the source's",
    "span": "a protected span whose place is a guess",
    "term": "a term whose place is a guess",
    "memory": "a translation from the memory that may not fit",
}


@dataclass(frozen=True)
class LineWarning:
    """`line` counts from 1."""

    line: int
    kind: WarningKind
    message: str


def line_warnings(results: Iterable[list[Hypothesis]], first_line: int = 1) -> list[LineWarning]:
    """The warnings of each line's best hypothesis."""
    return [
        LineWarning(line, warning.kind, warning.message)
        for line, hypotheses in enumerate(results, first_line)
        for warning in hypotheses[0].warnings
    ]


class WarningLog:
    """Logs the first few warnings of each kind as they arrive, and on `close` the total of each kind that had more."""

    def __init__(self) -> None:
        self._lines: Counter[WarningKind] = Counter()
        self._last_line: dict[WarningKind, int] = {}

    def add(self, warnings: Iterable[LineWarning]) -> None:
        for warning in warnings:
            if self._last_line.get(warning.kind) == warning.line:
                continue
            self._last_line[warning.kind] = warning.line
            self._lines[warning.kind] += 1
            if self._lines[warning.kind] <= _SHOWN:
                log.warning("Line %d: %s.", warning.line, warning.message)

    def close(self) -> None:
        for kind, count in self._lines.items():
            if count > _SHOWN:
                log.warning("%s lines have %s. The first %d are named above.", f"{count:,}", _SUMMARIES[kind], _SHOWN)
