"""Separating a line's text from its layout: outer spaces, list markers, tabs and line breaks, which are copied."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import regex

from raynmt.translation.text.spans import Span

_MARKER = regex.compile(
    r"""
    \s*+ (?: (?:
        \#{1,6} | >++ | [-*+•◦▪▫‣⁃·●○■□►▶→✓✔–—−] | \[[\ xX]\]          # Headings, quotations, bullets, check boxes
        | \(? (?:\d{1,3} | \p{Ll} | [A-Z] | [ivx]{2,4}) \)             # 1), (a), iv)
        | (?:\d{1,3} | \d{1,2}(?:\.\d{1,2}){1,4} | \p{Ll} | [ivx]{2,4}) \. (?!\s++[\p{Ll}\d])   # Not `17. mai`
        ) (?:\s++|$) | [•◦▪▫‣●■►] | \|\s++ )*+
    """,
    regex.VERBOSE,
)
_CELL_BORDER = regex.compile(r"\s\|(?:\s|$)")
_ONE_BREAK = regex.compile(r" *(?:\r?\n|(?:\\r)?\\n) *")
_CONTEXT = 80  # Characters on either side of a line break that are looked at.
_UNFINISHED = regex.compile(r"(?:\S+ +){2}\S*[\p{L}\d,]$")
_FULL_LINE = regex.compile(r"(?:(?!\\n).){50}(?:\b\p{Ll}+|,)$")


@dataclass(frozen=True)
class Passage:
    """Running text, with its protected spans. A line break among those spans is a soft wrap inside a sentence."""

    text: str
    spans: tuple[Span, ...]


def marker_of(line: str) -> str:
    """The line's leading indent, with any markers of a list, a heading or a quotation."""
    found = _MARKER.match(line)
    return found[0] if found else ""


def _wraps_a_sentence(line: str, span: Span) -> bool:
    """Whether the sentence continues after this break. It never does after a tab or a blank line."""
    before, after = line[max(0, span.start - _CONTEXT) : span.start], line[span.end : span.end + _CONTEXT]
    if not _ONE_BREAK.fullmatch(span.text) or marker_of(after) or not _UNFINISHED.search(before):
        return False
    return after[:1].islower() or (after[:1].isalnum() and bool(_FULL_LINE.search(before)))


def _borders(line: str, spans: list[Span]) -> list[Span]:
    borders = [span for span in spans if span.kind == "break" and not _wraps_a_sentence(line, span)]
    if "|" in line:
        taken = {offset for span in spans for offset in range(span.start, span.end)}
        cells = (found for found in _CELL_BORDER.finditer(line) if taken.isdisjoint(range(*found.span())))
        borders += [Span("break", found.start(), found.end(), found[0]) for found in cells]
    return sorted(borders, key=lambda span: span.start)


def split_layout(line: str, spans: list[Span]) -> Iterator[Passage | str]:
    """The line's passages, and as strings the layout around them. Concatenated, they are the whole line."""
    start, index = 0, 0
    for border in [*_borders(line, spans), Span("break", len(line), len(line), "")]:
        first = index
        while index < len(spans) and spans[index].start < border.start:
            index += 1
        cell = line[start : border.start]
        text_start = start + len(marker_of(cell))
        text_end = max(text_start, start + len(cell.rstrip()))
        inside = [span for span in spans[first:index] if span.start >= text_start]
        yield line[start:text_start]
        if text_start < text_end:
            shifted = (replace(span, start=span.start - text_start, end=span.end - text_start) for span in inside)
            yield Passage(line[text_start:text_end], tuple(shifted))
        yield line[text_end : border.end]
        start = border.end
