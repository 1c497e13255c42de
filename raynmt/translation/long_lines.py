"""Splitting a line that is longer than a model was trained on, and joining the translations of its pieces."""

import itertools
import re
from collections.abc import Callable, Iterable

# Where a line is split, in order of preference: after a sentence, after a clause, at a space.
_SPLIT_POINTS = [re.compile(pattern) for pattern in (r"[.!?][\"'»”)]*\s+|[。！？]", r"[,;:]\s+|[，；、]", r"\s+")]
_MIN_FRACTION = 0.05  # Of a line, on either side of a split.
_SHORTEST_CLAUSE = 40  # Characters.
# Chinese and Japanese characters and punctuation. Korean and Thai do put a space between sentences.
_UNSPACED = re.compile("[\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uff9f\U00020000-\U0003ffff]")


def _best_split(line: str) -> int:
    """The offset nearest the middle, among the split points of the most preferred kind."""
    middle, margin = len(line) // 2, _MIN_FRACTION * len(line)
    for pattern in _SPLIT_POINTS:
        offsets = [match.end() for match in pattern.finditer(line) if margin < match.end() < len(line) - margin]
        if offsets:
            return min(offsets, key=lambda offset: abs(offset - middle))
    return middle


def split_to_fit(line: str, fits: Callable[[str], bool]) -> list[str]:
    """Halve the line until every piece fits."""
    if len(line) < 2 or fits(line):
        return [line]
    offset = _best_split(line)
    halves = [half.strip() for half in (line[:offset], line[offset:]) if half.strip()]
    return [piece for half in halves for piece in split_to_fit(half, fits)]


def halve_at_a_clause(sentence: str) -> list[str]:
    """Split a sentence at the comma nearest its middle, if it has one, since a model omits clauses of a long one."""
    offsets = (match.end() for match in _SPLIT_POINTS[1].finditer(sentence))
    allowed = [offset for offset in offsets if _SHORTEST_CLAUSE <= offset <= len(sentence) - _SHORTEST_CLAUSE]
    offset = min(allowed, key=lambda offset: abs(offset - len(sentence) // 2), default=None)
    return [sentence] if offset is None else [sentence[:offset].strip(), sentence[offset:]]


def join(pieces: Iterable[str], attached: Iterable[bool] = ()) -> str:
    """Join with spaces, except next to Chinese or Japanese, and before a piece that is `attached`."""
    joined: list[str] = []
    for piece, is_attached in itertools.zip_longest(pieces, attached):
        if not piece:
            continue
        needs_no_space = not joined or is_attached or joined[-1][-1].isspace()
        if not needs_no_space and not _UNSPACED.search(joined[-1].rstrip("”’")[-1:] + piece.lstrip("“‘")[:1]):
            joined.append(" ")
        joined.append(piece)
    return "".join(joined)
