"""Cutting a line that is longer than a model was trained on, and joining the pieces' translations."""

import itertools
import re
from collections.abc import Callable, Iterable

# Where a line is cut, in order of preference: after a sentence, after a clause, at a space.
_CUTS = [re.compile(pattern) for pattern in (r"[.!?][\"'»”)]*\s+|[。！？]", r"[,;:]\s+|[，；、]", r"\s+")]
_SMALLEST_SHARE = 0.05  # Of a line, on either side of a cut.
_SHORTEST_CLAUSE = 40  # Characters.
# Chinese and Japanese characters and punctuation. Korean and Thai do put a space between sentences.
_UNSPACED = re.compile("[\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uff9f\U00020000-\U0003ffff]")


def _best_cut(line: str) -> int:
    """The place of the best kind that is nearest the middle."""
    middle, margin = len(line) // 2, _SMALLEST_SHARE * len(line)
    for pattern in _CUTS:
        places = [match.end() for match in pattern.finditer(line) if margin < match.end() < len(line) - margin]
        if places:
            return min(places, key=lambda place: abs(place - middle))
    return middle


def cut(line: str, fits: Callable[[str], bool]) -> list[str]:
    """Halve the line until every piece fits."""
    if len(line) < 2 or fits(line):
        return [line]
    place = _best_cut(line)
    halves = [half.strip() for half in (line[:place], line[place:]) if half.strip()]
    return [piece for half in halves for piece in cut(half, fits)]


def halve_at_a_clause(sentence: str) -> list[str]:
    """A model leaves clauses out of a long sentence. This cuts one at the comma nearest its middle, if it has one."""
    places = (match.end() for match in _CUTS[1].finditer(sentence))
    allowed = [place for place in places if _SHORTEST_CLAUSE <= place <= len(sentence) - _SHORTEST_CLAUSE]
    place = min(allowed, key=lambda place: abs(place - len(sentence) // 2), default=None)
    return [sentence] if place is None else [sentence[:place].strip(), sentence[place:]]


def join(pieces: Iterable[str], attached: Iterable[bool] = ()) -> str:
    """With a space between two pieces, unless either has Chinese or Japanese there, or the second is `attached`."""
    joined: list[str] = []
    for piece, is_attached in itertools.zip_longest(pieces, attached):
        if not piece:
            continue
        needs_no_space = not joined or is_attached or joined[-1][-1].isspace()
        if not needs_no_space and not _UNSPACED.search(joined[-1].rstrip("”’")[-1:] + piece.lstrip("“‘")[:1]):
            joined.append(" ")
        joined.append(piece)
    return "".join(joined)
