"""Stand-ins: words that a model can carry through a translation, in the place of spans that it cannot."""

import functools
import html
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import regex

from raynmt.processing.spans import Span
from raynmt.processing.words import SLOT

NAMES = ("Tom", "John", "Bob", "Peter", "Kim", "Paul")
NUMBERS = ("12", "30", "25", "17")
_COUNT = re.compile(
    r"%[^a-z(]*(\(\w+\))?[^a-z]*l*[dif]|\W*(n|num\w*|\w*count|total|amount|price)(:.*)?\W*", re.IGNORECASE
)
_SLOT = regex.compile(rf"(?P<before>(?<=\p{{LC}}|\d|{SLOT}))?{SLOT}(?P<after>(?=\p{{LC}}|\d))?")


def _candidates(span: Span) -> Sequence[str]:
    if span.kind == "entity":
        return [html.unescape(span.text)]
    if span.kind == "placeholder" and _COUNT.fullmatch(span.text):
        return NUMBERS
    return [span.text, *NAMES] if span.kind in ("code", "term") else NAMES


def choose(text: str, slots: Sequence[Span], attempt: int) -> tuple[str, ...]:
    """A stand-in for each slot of `text`, which differs from attempt to attempt. A blank one leaves the slot out."""
    chosen: dict[str, str] = {}
    for span in slots:
        if span.text not in chosen:
            unused = [each for each in _candidates(span) if each not in text and each not in chosen.values()]
            chosen[span.text] = unused[attempt % len(unused)] if unused else ""
    return tuple(chosen[span.text] for span in slots)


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


def count_errors(output: str, stand_ins: Sequence[str]) -> int:
    """How many stand-ins the model lost, or wrote too often."""
    found, wanted = Counter(text for _, _, text in find(output, stand_ins)), Counter(filter(None, stand_ins))
    return (found - wanted).total() + (wanted - found).total()
