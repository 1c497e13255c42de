"""Marks: the protected spans that lie between words, such as tags and emoji. The model never sees them."""

import bisect
import re
from dataclasses import dataclass, replace
from typing import Literal

from raynmt.translation.text.masking import Masked, is_slot
from raynmt.translation.text.spans import Span
from raynmt.translation.text.words import MARK, UNSPACED, WORD

Role = Literal["open", "close", "point"]

MARK_RUN = re.compile(rf"\s?{MARK}(?:\s?{MARK})*\s?")
_TAG_NAME = re.compile(r"[<\[](/?)([\w:-]+)")
_EIGHT_LETTERS = re.compile(r"\w{8}")  # Four on each side of a tag are two words. Fewer are one, as in <b>D</b>og.
_VOID_TAGS = frozenset(["br", "hr", "img", "input", "wbr", "meta", "link"])
_BLOCK_TAGS = frozenset(
    re.findall(r"\w+", "p div li ul ol dd dt td th tr table h1 h2 h3 h4 h5 h6 hr title blockquote option section")
) | {"details", "summary", "caption", "figcaption"}
_CLOSING_PUNCTUATION = tuple(".,;:!?)]")


@dataclass(frozen=True)
class Mark:
    """`position` counts the words before it. An "open" and a "close" of one `name` form a pair."""

    text: str
    role: Role
    name: str
    position: int
    space_before: bool
    space_after: bool
    is_separator: bool
    """Whether it takes the place of the space between two words, as `&nbsp;` does."""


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
    """Whether no sentence goes on across this tag."""
    return role_and_name(span)[1] in _BLOCK_TAGS


def _replacement(run: re.Match[str], spans: list[Span]) -> str:
    """What stands between two words once the marks between them are gone."""
    before, after = run.string[max(0, run.start() - 1) : run.start()], run.string[run.end() : run.end() + 1]
    if not before or not after:
        return ""
    if run[0].strip(MARK):
        return "" if after in _CLOSING_PUNCTUATION and run[0].endswith(MARK) else " "
    roles = {role_and_name(span)[0] for span in spans}
    around = run.string[max(0, run.start() - 4) : run.start()] + run.string[run.end() : run.end() + 4]
    is_inside_word = len(roles) == 1 and "point" not in roles and not _EIGHT_LETTERS.fullmatch(around)
    is_unspaced = UNSPACED.match(before) or UNSPACED.match(after)
    is_between_words = after.isalnum() and (before.isalnum() or before in _CLOSING_PUNCTUATION)
    needs_space = is_between_words or any(span.kind == "break" for span in spans)
    return " " if needs_space and not is_inside_word and not is_unspaced else ""


def take_out_marks(sentence: Masked) -> tuple[str, tuple[Mark, ...]]:
    """The sentence's text without its marks, and where each of them stood."""
    spans = (span for span in sentence.spans if not is_slot(span))
    text, done, marks, offsets = "", 0, [], []
    for run in MARK_RUN.finditer(sentence.text):
        found = [(index, next(spans)) for index, character in enumerate(run[0]) if character == MARK]
        replacement = _replacement(run, [span for _, span in found])
        text += sentence.text[done : run.start()]
        for index, span in found:
            space_before, space_after = run[0][:index][-1:].isspace(), run[0][index + 1 : index + 2].isspace()
            role, name = role_and_name(span)
            is_separator = role == "point" and bool(replacement) and not run[0].strip(MARK)
            marks.append(Mark(span.text, role, name, 0, space_before, space_after, is_separator))
            offsets.append(len(text))
        text, done = text + replacement, run.end()
    text += sentence.text[done:]

    # A tag inside a word moves outwards to the word's edge.
    words = list(WORD.finditer(text))
    starts, ends, position = [word.start() for word in words], [word.end() for word in words], 0
    for index, (mark, offset) in enumerate(zip(marks, offsets, strict=True)):
        own = bisect.bisect_right(ends, offset) if mark.role == "open" else bisect.bisect_left(starts, offset)
        position = max(position, own)
        marks[index] = replace(mark, position=position)
    return text, tuple(marks)
