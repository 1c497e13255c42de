"""Stand-ins: words that a model can carry through a translation, in the place of spans that it cannot."""

import functools
import html
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import regex

from raynmt.processing.spans import Span
from raynmt.processing.words import SLOT

_NAMES = ("Tom", "John", "Peter", "Bob", "Paul", "Kim", "Martin", "David", "Robert", "Mark", "Simon", "Frank")
_NUMBERS = ("12", "30", "25", "17", "40", "15", "60", "18")
_SMALL_NUMBER = "3"  # A model that cannot copy 12 may still know this, if only to spell it out.
_SOMEONE = {"en": "someone", "fr": "quelqu'un", "de": "jemand", "es": "alguien", "it": "qualcuno", "zh": "有人"}
_AND = {"en": "and", "fr": "et", "de": "und", "es": "y", "it": "e", "zh": "和"}
_COPIES_TRIED = 2
_COUNT = re.compile(r"%(\(\w+\))?[^a-z]*l*[dif]|\W*(n|num\w*|\w*count|total|amount|price)(:.*)?\W*", re.IGNORECASE)
_SLOT = regex.compile(rf"(?P<before>(?<=\p{{LC}}|\d|{SLOT}))?{SLOT}(?P<after>(?=\p{{LC}}|\d))?")


def candidates(text: str, slots: Sequence[Span], language: str) -> list[list[str]]:
    """For each slot of `text`, the stand-ins to try in turn until the model copies one. No two slots share those.

    The last is for a model that copies none. It is a word that any model translates, and that the span will replace,
    or it is blank, and the span will go between two words.
    """
    names, numbers = ((each for each in pool if each not in text) for pool in (_NAMES, _NUMBERS))
    listed = []
    for span in slots:
        if span.kind == "entity":
            character = html.unescape(span.text)
            listed.append([character, _AND.get(language, "") if character == "&" else ""])
        elif span.kind == "placeholder" and _COUNT.fullmatch(span.text):
            listed.append([*itertools.islice(numbers, _COPIES_TRIED), "" if _SMALL_NUMBER in text else _SMALL_NUMBER])
        elif span.kind == "placeholder":
            someone = _SOMEONE.get(language, "")
            is_first = not listed and text.startswith(SLOT)
            listed.append([*itertools.islice(names, _COPIES_TRIED), someone.capitalize() if is_first else someone])
        elif span.kind == "code":
            listed.append([span.text, *itertools.islice(names, _COPIES_TRIED - 1), ""])
        else:
            listed.append([*itertools.islice(names, _COPIES_TRIED), ""])
    return listed


def fill(text: str, stand_ins: Sequence[str]) -> str:
    """`text` with a stand-in in each slot, set apart from any word that the slot touches."""
    if not stand_ins:
        return text
    remaining = iter(stand_ins)

    def replace(slot: regex.Match[str]) -> str:
        stand_in = next(remaining)
        before, after = (" " * (slot[side] is not None and stand_in != "&") for side in ("before", "after"))
        return before + stand_in + after

    return re.sub(" +(?=[ .,])", "", _SLOT.sub(replace, text)).strip()


@functools.lru_cache(1000)
def _pattern(stand_ins: frozenset[str]) -> regex.Pattern[str]:
    edge = r"[\p{LC}\d]"
    bounded = (
        f"(?<!{edge}){regex.escape(each)}(?!{edge})" if each[0].isalnum() else regex.escape(each)
        for each in sorted(stand_ins, key=len, reverse=True)
    )
    return regex.compile("|".join(bounded))


def find(output: str, stand_ins: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    """The start, the end and the text of each stand-in in a model's output."""
    if wanted := frozenset(filter(None, stand_ins)):
        yield from ((found.start(), found.end(), found[0]) for found in _pattern(wanted).finditer(output))


def miscopied(output: str, stand_ins: Sequence[str]) -> set[str]:
    """The stand-ins that the model lost, or wrote too often."""
    found, wanted = Counter(text for _, _, text in find(output, stand_ins)), Counter(filter(None, stand_ins))
    return {each for each in wanted if found[each] != wanted[each]}
