"""Joining a translation's words and marks into text, with the right spaces between them."""

import itertools
from dataclasses import dataclass

from raynmt.translation.text.placement import Placed
from raynmt.translation.text.words import UNSPACED

APOSTROPHES = ("'", "’")


@dataclass
class Word:
    """`end` is its end in the model's output, and `space` what stands before it."""

    text: str
    space: str
    end: int
    source: range | None = None
    """The source words that it is known to translate, if it is a protected span or a term."""
    is_protected: bool = False
    is_carried: bool = False
    """Whether it is a word or a number of the source's own, which was protected because the model would lose it."""


def space_between(left: str, right: str, is_spaced: bool) -> str:
    """`is_spaced` says that the text has spaces between its words, even around a name in Chinese."""
    is_unspaced = not is_spaced and (UNSPACED.match(left[-1]) or UNSPACED.match(right[0]) or left in "，。、")
    return "" if is_unspaced or left in (*APOSTROPHES, "(", "[", "“") else " "


def _gap(marks: list[Placed], space: str, is_first: bool, is_last: bool) -> str:
    """What stands between two words: their `space`, and marks. A tag touches the words that it holds."""
    if not marks:
        return "" if is_first else space
    # The joints before, between and after the marks. A point keeps the spaces that it had.
    joints = [""] * (len(marks) + 1)
    for index, each in enumerate(marks):
        mark = each.mark
        is_point = mark.role == "point" or (mark.space_before and mark.space_after)  # As in `Press <Enter> now`.
        if mark.space_before and (is_point or (mark.role == "open" and index > 0)):
            joints[index] = " "
        if mark.space_after and is_point and (space or is_first or index + 1 < len(marks)):
            joints[index + 1] = " "
    if space and not any(joints) and not any(each.mark.is_separator for each in marks):
        joints[next((index for index, each in enumerate(marks) if each.mark.role == "open"), len(marks))] = space
    if is_first:
        joints[0] = ""
    if is_last:
        joints[-1] = ""
    return "".join(joint + each.mark.text for joint, each in zip(joints, marks, strict=False)) + joints[-1]


def detokenize(words: list[Word], placed: list[Placed]) -> str:
    marks_at = {position: list(group) for position, group in itertools.groupby(placed, lambda each: each.position)}
    parts = [_gap(marks_at.get(i, []), word.space, i == 0, False) + word.text for i, word in enumerate(words)]
    return "".join(parts) + _gap(marks_at.get(len(words), []), "", not words, True)
