"""Spreading a translation over the lines, or the cues, that its source had."""

import bisect
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from raynmt.documents.content import SPACES, Code, Content, merged
from raynmt.translation.text.words import UNSPACED

_LINE_END = re.compile(rf"(?<![{SPACES}])([ \t\f]*+[\r\n][{SPACES}]*+)")
_NEVER_FIRST, _NEVER_LAST = "?!:;»%€…、。，！？：；）」』ー", "«（「『"
_CLAUSE_ENDS = ",.;:!?、。，！？"
_CLAUSE_BONUS = 8  # Characters by which a cut may miss its place, to fall after a clause.
_NEARBY = 12  # The cuts on each side of the ideal place that are compared.


@dataclass(frozen=True)
class _Cut:
    """One part ends before the atom `end`, and the next starts at `start`. `offset` is the width before it."""

    end: int
    start: int
    offset: int
    follows_clause: bool


def markup_width(piece: str | Code) -> int:
    return len(piece if isinstance(piece, str) else piece.markup)


def visible_width(piece: str | Code) -> int:
    return len(piece) if isinstance(piece, str) else 0


def _cuts(atoms: Content, width: Callable[[str | Code], int], between_characters: bool) -> Iterator[_Cut]:
    offset = 0
    for index, atom in enumerate(atoms[:-1]):
        offset += width(atom)
        before, after = (each if isinstance(each, str) else "<" for each in (atoms[index - 1], atoms[index + 1]))
        if after in _NEVER_FIRST + SPACES:
            continue
        if atom == " " and index and before not in _NEVER_LAST:
            yield _Cut(index, index + 1, offset, before in _CLAUSE_ENDS)
        elif between_characters and isinstance(atom, str) and atom not in _NEVER_LAST and UNSPACED.match(after):
            yield _Cut(index + 1, index + 1, offset, atom in _CLAUSE_ENDS)


def split(
    content: Content, weights: Sequence[int], width: Callable[[str | Code], int], between_characters: bool = False
) -> list[Content]:
    """Cut the content at spaces into parts whose widths are in the ratio of `weights`, or into fewer if it is short.

    With `between_characters`, a script without spaces is cut anywhere.
    """
    atoms: Content = [atom for each in content for atom in (list(each) if isinstance(each, str) else [each])]
    cuts = list(_cuts(atoms, width, between_characters))
    offsets, scale = [cut.offset for cut in cuts], sum(map(width, content)) / max(1, sum(weights))
    wanted = [scale * weight for weight in itertools.accumulate(weights[:-1])][: len(cuts)]
    parts, start, first = [], 0, 0
    for done, ideal in enumerate(wanted):
        last = len(cuts) - len(wanted) + done  # Each later part needs a cut of its own.
        nearest = min(max(bisect.bisect(offsets, ideal), first), last)
        nearby = range(max(first, nearest - _NEARBY), min(last, nearest + _NEARBY) + 1)
        _, best = min((abs(offsets[i] - ideal) - _CLAUSE_BONUS * cuts[i].follows_clause, i) for i in nearby)
        parts.append(merged(atoms[start : cuts[best].end]))
        start, first = cuts[best].start, best + 1
    return [*parts, merged(atoms[start:])]


def rewrap(translation: Content, source: Content) -> Content:
    """The translation with its source's line ends and indents, in place of some of its spaces."""
    widths, line_ends = [0], []
    for piece in source:
        for index, part in enumerate(_LINE_END.split(piece) if isinstance(piece, str) else [piece]):
            if index % 2:
                line_ends.append(part)
                widths.append(0)
            else:
                widths[-1] += markup_width(part)
    if not line_ends:
        return translation
    first, *others = split(translation, widths, markup_width)
    return merged(itertools.chain(first, *([end, *line] for end, line in zip(line_ends, others, strict=False))))
