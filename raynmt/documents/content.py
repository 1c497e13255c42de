"""The content of a segment, in any format: a list of plain text and inline codes."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

SPACES = " \t\r\n\f"
"""The white space of markup. A no-break space is text."""

CodeKind = Literal["open", "close", "word", "point", "standalone", "break"]
"""A `word` stands for one, as a variable does. A `point` lies between words, and a `break` is a point that starts a
line. A `standalone` code is a word if it has the place of one, and otherwise a point."""


@dataclass(frozen=True, eq=False)
class Code:
    """A piece of markup inside a segment. Two codes are equal only if they are the same occurrence."""

    kind: CodeKind
    markup: str
    name: str = ""
    """An opening and a closing code with the same name form a pair."""
    stand_in: str = ""
    """The variable that it represents, such as `{count}`."""
    keeps_order: bool = False
    """Whether the translation must have it in the same order among such codes."""

    @property
    def is_half(self) -> bool:
        return self.kind in ("open", "close")


Content = list[str | Code]


def merged(pieces: Iterable[str | Code]) -> Content:
    """The same content, with no empty text and no two texts in a row."""
    content: Content = []
    for is_text, group in itertools.groupby(filter(None, pieces), lambda piece: isinstance(piece, str)):
        run = list(group)
        content += [text_of(run)] if is_text else run
    return content


def text_of(content: Iterable[str | Code]) -> str:
    return "".join(each for each in content if isinstance(each, str))


def has_words(content: Iterable[str | Code]) -> bool:
    return any(map(str.isalnum, text_of(content)))


def markup_of(content: Iterable[str | Code], escape: Callable[[str], str] = str) -> str:
    return "".join(escape(each) if isinstance(each, str) else each.markup for each in content)


def find_pairs(content: Iterable[str | Code]) -> dict[Code, Code]:
    """Each opening code's closing one, for the pairs that nest. Of two that overlap, the first is taken."""
    pairs: dict[Code, Code] = {}
    unclosed: list[Code] = []
    for code in content:
        if isinstance(code, str):
            continue
        if code.kind == "open":
            unclosed.append(code)
        elif code.kind == "close":
            partners = (index for index in reversed(range(len(unclosed))) if unclosed[index].name == code.name)
            if (index := next(partners, None)) is not None:
                pairs[unclosed[index]] = code
                del unclosed[index:]
    return pairs


def peel(content: Content) -> tuple[Content, Content, Content]:
    """Split off what a model need not see, before and after the rest: spaces, points, and pairs around everything."""
    pieces: Content = []
    for each in content:
        if isinstance(each, str) and (text := each.strip(SPACES)):
            pieces += filter(None, each.partition(text))
        else:
            pieces.append(each)
    pairs = find_pairs(pieces)
    paired = {*pairs, *pairs.values()}

    def is_loose(piece: str | Code) -> bool:
        if isinstance(piece, str):
            return not piece.strip(SPACES)
        return piece.kind in ("point", "break") or (piece.is_half and piece not in paired)

    start, end = 0, len(pieces)
    while start < end:
        first, last = pieces[start], pieces[end - 1]
        if is_loose(first):
            start += 1
        elif is_loose(last):
            end -= 1
        elif isinstance(first, Code) and pairs.get(first) is last:
            start, end = start + 1, end - 1
        else:
            break
    return merged(pieces[:start]), merged(pieces[start:end]), merged(pieces[end:])
