"""Masking a line's protected spans, so that the rest can be cleaned and split, and taking out its inline elements."""

import bisect
import html
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import get_args

from raynmt.translation.text.glossary import Glossary
from raynmt.translation.text.sentence import InlineElement, Role
from raynmt.translation.text.spans import InlineKind, Span
from raynmt.translation.text.words import INLINE_MASK, UNSPACED, WORD, WORD_MASK

ANY_MASK = re.compile(f"[{WORD_MASK}{INLINE_MASK}]")
_JOINT = re.compile(r"[-/\\:.,_=@]{0,3}")  # Between variables that form one word, as in {day}/{month}.
_JOINABLE = ("variable", "code", "url", "path")
_WORD_LIKE_ENTITIES = ("&", "<", ">")

INLINE_RUN = re.compile(rf"\s?{INLINE_MASK}(?:\s?{INLINE_MASK})*\s?")
_TAG_NAME = re.compile(r"[<\[](/?)([\w:-]+)")
_EIGHT_LETTERS = re.compile(r"\w{8}")  # Four on each side of a tag are two words. Fewer are one, as in <b>D</b>og.
_VOID_TAGS = frozenset(["br", "hr", "img", "input", "wbr", "meta", "link"])
_BLOCK_TAGS = frozenset(
    re.findall(r"\w+", "p div li ul ol dd dt td th tr table h1 h2 h3 h4 h5 h6 hr title blockquote option section")
) | {"details", "summary", "caption", "figcaption"}
_CLOSING_PUNCTUATION = tuple(".,;:!?)]")


@dataclass(frozen=True)
class Masked:
    """Text in which each of `spans` is replaced with a WORD_MASK or an INLINE_MASK."""

    text: str
    spans: tuple[Span, ...] = ()

    def unmask(self) -> str:
        spans = iter(self.spans)
        return ANY_MASK.sub(lambda _: next(spans).text, self.text)

    def split(self, pieces: Iterable[str]) -> Iterator["Masked"]:
        """Distribute the spans among `pieces`, which hold this text's masks in order."""
        used = 0
        for piece in pieces:
            count = piece.count(WORD_MASK) + piece.count(INLINE_MASK)
            yield Masked(piece, self.spans[used : used + count])
            used += count


def is_word_like(span: Span) -> bool:
    """Whether the span is a word of its sentence, which the model needs to see to get the grammar right."""
    if span.kind == "entity":
        return html.unescape(span.text) in _WORD_LIKE_ENTITIES
    return span.kind not in get_args(InlineKind)


def _spelling(line: str, span: Span) -> str | None:
    """The character for an entity that spells part of a word, as in `caf&eacute;` and `don&#39;t`."""
    character = html.unescape(span.text) if span.kind == "entity" else ""
    before, after = line[max(0, span.start - 1) : span.start], line[span.end : span.end + 1]
    if character.isalpha() or (character in ("'", "’") and before.isalpha() and after.isalpha()):
        return character
    return None


def _with_terms(line: str, spans: list[Span], glossary: Glossary) -> list[Span]:
    """A glossary term that contains a protected span becomes one span, whose text is the term's translation."""
    words = list(WORD.finditer(line))
    span_at = {offset: span for span in spans for offset in range(span.start, span.end)}
    kept = set(spans)
    for term in glossary.find([word[0] for word in words]):
        start, end = words[term.words[0]].start(), words[term.words[-1]].end()
        touched = {span_at[offset] for offset in range(start, end) if offset in span_at}
        if touched and all(is_word_like(span) and start <= span.start and span.end <= end for span in touched):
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
        parts += [line[done : span.start], character or (WORD_MASK if is_word_like(span) else INLINE_MASK)]
        kept += [] if character else [span]
        done = span.end
    return Masked("".join([*parts, line[done:]]), tuple(kept))


def role_and_name(span: Span) -> tuple[Role, str]:
    if span.kind in ("opening", "closing"):
        return ("open" if span.kind == "opening" else "close"), span.text
    if span.kind != "tag":
        return "point", ""
    if span.text == "[" or span.text.startswith("]"):
        return ("open" if span.text == "[" else "close"), "Markdown link"
    tag = _TAG_NAME.match(span.text)
    if tag is None:
        return "point", ""
    name = tag[2].lower()
    if name in _VOID_TAGS or span.text.endswith("/>"):
        return "point", name
    return ("close" if tag[1] else "open"), name


def is_block_tag(span: Span) -> bool:
    """Whether this tag always ends a sentence, as `<p>` and `<li>` do."""
    return role_and_name(span)[1] in _BLOCK_TAGS


def _replacement(run: re.Match[str], spans: list[Span]) -> str:
    """What separates two words once this run of inline elements between them is removed: a space or nothing."""
    before, after = run.string[max(0, run.start() - 1) : run.start()], run.string[run.end() : run.end() + 1]
    if not before or not after:
        return ""
    if run[0].strip(INLINE_MASK):
        return "" if after in _CLOSING_PUNCTUATION and run[0].endswith(INLINE_MASK) else " "
    roles = {role_and_name(span)[0] for span in spans}
    around = run.string[max(0, run.start() - 4) : run.start()] + run.string[run.end() : run.end() + 4]
    is_inside_word = len(roles) == 1 and "point" not in roles and not _EIGHT_LETTERS.fullmatch(around)
    is_unspaced = UNSPACED.match(before) or UNSPACED.match(after)
    is_between_words = after.isalnum() and (before.isalnum() or before in _CLOSING_PUNCTUATION)
    needs_space = is_between_words or any(span.kind == "break" for span in spans)
    return " " if needs_space and not is_inside_word and not is_unspaced else ""


def extract_inlines(sentence: Masked) -> tuple[str, tuple[InlineElement, ...]]:
    """The sentence's text without its inline elements, and those elements with their positions."""
    spans = (span for span in sentence.spans if not is_word_like(span))
    text, done, inlines, offsets = "", 0, [], []
    for run in INLINE_RUN.finditer(sentence.text):
        found = [(index, next(spans)) for index, character in enumerate(run[0]) if character == INLINE_MASK]
        replacement = _replacement(run, [span for _, span in found])
        text += sentence.text[done : run.start()]
        for index, span in found:
            space_before, space_after = run[0][:index][-1:].isspace(), run[0][index + 1 : index + 2].isspace()
            role, name = role_and_name(span)
            is_separator = role == "point" and bool(replacement) and not run[0].strip(INLINE_MASK)
            inlines.append(InlineElement(span.text, role, name, 0, space_before, space_after, is_separator))
            offsets.append(len(text))
        text, done = text + replacement, run.end()
    text += sentence.text[done:]

    # A tag inside a word moves outwards to the word's boundary.
    words = list(WORD.finditer(text))
    starts, ends, position = [word.start() for word in words], [word.end() for word in words], 0
    for index, (inline, offset) in enumerate(zip(inlines, offsets, strict=True)):
        own = bisect.bisect_right(ends, offset) if inline.role == "open" else bisect.bisect_left(starts, offset)
        position = max(position, own)
        inlines[index] = replace(inline, position=position)
    return text, tuple(inlines)
