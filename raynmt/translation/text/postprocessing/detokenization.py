"""Detokenization: joining a translation's words and inline elements into text, with the right spacing."""

import itertools
from dataclasses import dataclass
from typing import get_args

from raynmt.translation.text.postprocessing.tag_projection import ProjectedElement
from raynmt.translation.text.sentence import Sentence
from raynmt.translation.text.spans import LanguageKind, Span
from raynmt.translation.text.words import APOSTROPHES, UNSPACED

_FINAL_PUNCTUATION = tuple(".!?:;。！？")


@dataclass(eq=False)
class Word:
    """A word of a translation. `space` is the whitespace before it, and `end` its end offset in the model's output."""

    text: str
    space: str
    end: int
    source: range | None = None
    """The source words that it is known to translate, if it is a masked span or a term."""
    span: Span | None = None
    """The masked span that it restores."""

    @property
    def is_protected(self) -> bool:
        return self.span is not None

    @property
    def is_language(self) -> bool:
        """Whether it is an ordinary word or number, which was masked only because the model would lose it."""
        return self.span is not None and self.span.kind in get_args(LanguageKind)


def fix_restored_words(words: list[Word], sentence: Sentence) -> None:
    """Correct, in place, the punctuation and spacing that restoring spans and terms has left wrong.

    This comes before tag projection, which needs the final words and spaces.
    """
    _drop_doubled_stop(words, sentence)
    _attach_signs(words, sentence)
    _separate_numbers(words)


def _drop_doubled_stop(words: list[Word], sentence: Sentence) -> None:
    """Drop the model's final punctuation if a term or an inline element brings the source's own."""
    if len(words) < 2 or words[-1].source or words[-1].text not in _FINAL_PUNCTUATION:
        return
    before = words[-2]
    is_in_term = before.source and not before.is_protected and before.text.endswith(_FINAL_PUNCTUATION)
    at_the_end = (inline.text for inline in sentence.inlines if inline.position == len(sentence.words))
    if is_in_term or (words[-1].text == "." and any(text in _FINAL_PUNCTUATION for text in at_the_end)):
        words.pop()


def _attach_signs(words: list[Word], sentence: Sentence) -> None:
    """A sign's placeholder had spaces around it. The sign gets none where the source has none, as in `a<b`."""
    for index, word in enumerate(words):
        if word.source and word.span and word.span.kind in ("sign", "entity"):
            start, end = sentence.word_offsets[word.source.start]
            if sentence.text[start - 1 : start].isalnum():
                word.space = ""
            if sentence.text[end : end + 1].isalnum() and index + 1 < len(words):
                words[index + 1].space = ""


def _separate_numbers(words: list[Word]) -> None:
    """Put a comma between two numbers that have become adjacent, since `30 802` would read as one."""
    for before, word in itertools.pairwise(words):
        are_digits = before.text[-1].isdigit() and word.text[:3].isdigit() and len(word.text) >= 3
        if are_digits and word.space == " " and (before.is_language or word.is_language):
            word.space = ", "


def space_between(left: str, right: str, is_spaced: bool) -> str:
    """`is_spaced` says that the text has spaces between its words, even around a name in Chinese."""
    is_unspaced = not is_spaced and (UNSPACED.match(left[-1]) or UNSPACED.match(right[0]) or left in "，。、")
    return "" if is_unspaced or left in (*APOSTROPHES, "(", "[", "“") else " "


def _gap(inlines: list[ProjectedElement], space: str, is_first: bool, is_last: bool) -> str:
    """The text between two words: their `space`, and inline elements. A tag touches the words that it encloses."""
    if not inlines:
        return "" if is_first else space
    # The whitespace before, between and after the elements. A point keeps the spaces that it had in the source.
    joints = [""] * (len(inlines) + 1)
    for index, each in enumerate(inlines):
        inline = each.inline
        is_point = inline.role == "point" or (inline.space_before and inline.space_after)  # As in `Press <Enter> now`.
        if inline.space_before and (is_point or (inline.role == "open" and index > 0)):
            joints[index] = " "
        if inline.space_after and is_point and (space or is_first or index + 1 < len(inlines)):
            joints[index + 1] = " "
    if space and not any(joints) and not any(each.inline.is_separator for each in inlines):
        joints[next((index for index, each in enumerate(inlines) if each.inline.role == "open"), len(inlines))] = space
    if is_first:
        joints[0] = ""
    if is_last:
        joints[-1] = ""
    return "".join(joint + each.inline.text for joint, each in zip(joints, inlines, strict=False)) + joints[-1]


def detokenize(words: list[Word], projected: list[ProjectedElement]) -> str:
    inlines_at = {position: list(group) for position, group in itertools.groupby(projected, lambda each: each.position)}
    parts = [_gap(inlines_at.get(i, []), word.space, i == 0, False) + word.text for i, word in enumerate(words)]
    return "".join(parts) + _gap(inlines_at.get(len(words), []), "", not words, True)
