"""Taking a line's protected spans out, so that the rest can be cleaned, split and truecased."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from raynmt.translation.text.glossary import Glossary
from raynmt.translation.text.spans import Span
from raynmt.translation.text.words import MARK, SLOT, WORD

MASK = re.compile(f"[{SLOT}{MARK}]")
_JOINT = re.compile(r"[-/\\:.,_=@]{0,3}")  # Between placeholders that form one word, as in {day}/{month}.
_JOINABLE = ("placeholder", "code", "url", "path")
_SPOKEN_ENTITIES = ("&", "<", ">")


@dataclass(frozen=True)
class Masked:
    """`text` has a SLOT or a MARK for each of `spans`."""

    text: str
    spans: tuple[Span, ...] = ()

    def unmask(self) -> str:
        spans = iter(self.spans)
        return MASK.sub(lambda _: next(spans).text, self.text)

    def split(self, pieces: Iterable[str]) -> Iterator["Masked"]:
        """Share out the spans among `pieces`, which hold this text's masks in order."""
        used = 0
        for piece in pieces:
            count = piece.count(SLOT) + piece.count(MARK)
            yield Masked(piece, self.spans[used : used + count])
            used += count


def is_slot(span: Span) -> bool:
    """Whether the span is a word of its sentence, which the model must know of to get the grammar right."""
    if span.kind == "entity":
        return html.unescape(span.text) in _SPOKEN_ENTITIES
    return span.kind not in ("tag", "opening", "closing", "break", "emoji", "punctuation")


def _spelling(line: str, span: Span) -> str | None:
    """The character for an entity that spells part of a word, as in `caf&eacute;` and `don&#39;t`."""
    character = html.unescape(span.text) if span.kind == "entity" else ""
    before, after = line[max(0, span.start - 1) : span.start], line[span.end : span.end + 1]
    if character.isalpha() or (character in ("'", "’") and before.isalpha() and after.isalpha()):
        return character
    return None


def _with_terms(line: str, spans: list[Span], glossary: Glossary) -> list[Span]:
    """A term that holds a code or a name becomes one span, whose text is the term's translation."""
    words = list(WORD.finditer(line))
    span_at = {offset: span for span in spans for offset in range(span.start, span.end)}
    kept = set(spans)
    for term in glossary.find([word[0] for word in words]):
        start, end = words[term.words[0]].start(), words[term.words[-1]].end()
        touched = {span_at[offset] for offset in range(start, end) if offset in span_at}
        if touched and all(is_slot(span) and start <= span.start and span.end <= end for span in touched):
            kept -= touched
            kept.add(Span("term", start, end, term.targets[0]))
    return sorted(kept, key=lambda span: span.start)


def _join_neighbours(line: str, spans: Sequence[Span]) -> list[Span]:
    joined: list[Span] = []
    for span in spans:
        last = joined[-1] if joined else None
        if last and last.kind in _JOINABLE and span.kind in _JOINABLE and _JOINT.fullmatch(line, last.end, span.start):
            joined[-1] = replace(last, end=span.end, text=line[last.start : span.end])
        else:
            joined.append(span)
    return joined


def mask(line: str, spans: list[Span], glossary: Glossary | None) -> Masked:
    if not spans:
        return Masked(line)
    if glossary is not None:
        spans = _with_terms(line, spans, glossary)
    parts, kept, done = [], [], 0
    for span in _join_neighbours(line, spans):
        character = _spelling(line, span)
        parts += [line[done : span.start], character or (SLOT if is_slot(span) else MARK)]
        kept += [] if character else [span]
        done = span.end
    return Masked("".join([*parts, line[done:]]), tuple(kept))
