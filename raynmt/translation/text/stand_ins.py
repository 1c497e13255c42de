"""Stand-ins: words that a model can carry through a translation, in the place of spans that it cannot."""

import functools
import html
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

import regex

from raynmt.translation.text.coverage import Coverage
from raynmt.translation.text.spans import Span
from raynmt.translation.text.words import SLOT

_NAMES = ["Tom", "John", "Peter", "Bob", "Paul", "Kim", "Martin", "David", "Robert", "Mark", "Simon", "Frank"]
_NAMES += ["Anna", "Sarah", "Laura", "Daniel", "Eric", "Alex", "Tony", "Sam", "Lisa", "Kevin", "Brian", "Jack"]
_NUMBERS = ("12", "30", "25", "17", "40", "15", "60", "18", "35", "45", "70", "22", "27", "33", "55", "75")
_SIGNS = ("=", "+", "/")
_SMALL_NUMBER = "3"  # A model that cannot copy 12 may still know this, if only to spell it out.
_SOMEONE = {"en": "someone", "fr": "quelqu'un", "de": "jemand", "es": "alguien", "it": "qualcuno", "zh": "有人"}
_THREE = {"en": "three", "fr": "trois", "de": "drei", "es": "tres", "it": "tre", "zh": "三"}
_AND = {"en": "and", "fr": "et", "de": "und", "es": "y", "it": "e", "zh": "和"}
_COPIES_TRIED = 2
_STAND_FOR_THEMSELVES = ("code", "name", "path")
_LONGEST_STAND_IN = 32  # Characters.
_COUNT = re.compile(
    r"%(\(\w+\))?[^a-z]*[lzh]*[diuf]|\{#\}|\W*(n|num\w*|(\w*_)?(count|counter|total)|amount|price)([:,].*|\)s)?\W*",
    re.IGNORECASE,
)
_SLOT = regex.compile(rf"(?P<before>(?<=\p{{LC}}|\d|{SLOT}))?{SLOT}(?P<after>(?=\p{{LC}}|\d))?")


def _without_accents(word: str) -> str:
    return "".join(each for each in unicodedata.normalize("NFD", word) if not unicodedata.combining(each))


class StandIns:
    """The languages are base languages, such as `en`, or blank."""

    def __init__(self, coverage: Coverage, source_lang: str, target_lang: str) -> None:
        self._coverage, self._language, self._target_lang = coverage, source_lang, target_lang

    def as_copied(self, output: str, sentence: str, stand_ins: Sequence[str]) -> str:
        """The model's output with each last stand-in for its translation, as if the model had copied it.

        A word-level model writes `<unk>` where it read one, so the source's words go there (Luong et al. 2015).
        """
        for stand_in in filter(None, stand_ins):
            if stand_in == _SMALL_NUMBER:
                own, translated = _THREE.get(self._language), _THREE.get(self._target_lang)
            elif stand_in.lower() == _SOMEONE.get(self._language):
                own, translated = stand_in.lower(), _SOMEONE.get(self._target_lang)
            else:
                output = output.replace("<unk>", stand_in, 1) if self._coverage.is_word_level else output
                continue
            if own and translated and own not in sentence.lower():
                pattern = rf"(?i)(?<!\p{{LC}}){translated}(?![\p{{LC}}-])"
                output = regex.sub(pattern, stand_in, output, count=1)
        return output

    def _is_readable(self, text: str) -> bool:
        return not self._coverage.unreadable(text)

    def _first_choice(self, span: Span) -> str:
        """A span stands for itself where it can, so that the model reads what `--raw` gives it."""
        text = _without_accents(span.text) if span.kind == "word" else span.text
        is_new = span.kind in _STAND_FOR_THEMSELVES or (span.kind == "word" and text != span.text)
        return text if is_new and len(text) <= _LONGEST_STAND_IN and self._is_readable(text) else ""

    def candidates(self, text: str, slots: Sequence[Span], copies_names: bool) -> list[list[str]]:
        """For each slot of `text`, the stand-ins to try in turn until the model copies one.

        The last is for a model that copies none. It is a word that any model translates, and that the span will
        replace, or it is blank, and the span will go between two words.
        """
        pools = {
            kind: (each for each in pool if each not in text and self._is_readable(each))
            for kind, pool in {"name": _NAMES if copies_names else (), "number": _NUMBERS, "sign": _SIGNS}.items()
        }
        kinds = [_kind_of_stand_in(span) for span in slots]
        listed: list[list[str]] = [[self._first_choice(span)] if copies_names else [] for span in slots]
        # Every slot gets one stand-in before any gets a second, and no two slots share one.
        for _ in range(_COPIES_TRIED if copies_names else 1):
            for kind, own in zip(kinds, listed, strict=True):
                own[:] = filter(None, own)
                if kind in pools and len(own) < _COPIES_TRIED:
                    own += itertools.islice(pools[kind], 1)
        for index, (span, kind, own) in enumerate(zip(slots, kinds, listed, strict=True)):
            if kind == "entity":
                character = html.unescape(span.text)
                own += [character] if self._is_readable(character) else itertools.islice(pools["sign"], 1)
                own.append(_AND.get(self._language, "") if character == "&" else "")
            elif kind == "number":
                own.append("" if _SMALL_NUMBER in text else _SMALL_NUMBER)
            elif span.kind == "word" and self._coverage.is_word_level:
                own[:] = [span.text]
            elif span.kind in ("placeholder", "word", "term"):
                someone = _SOMEONE.get(self._language, "")
                own.append(someone.capitalize() if index == 0 and text.startswith(SLOT) else someone)
            else:
                own.append("")
        return listed


def _kind_of_stand_in(span: Span) -> str:
    if span.kind == "quantity" or (span.kind == "placeholder" and _COUNT.fullmatch(span.text)):
        return "number"
    return span.kind if span.kind in ("entity", "sign") else "name"


def fill(text: str, stand_ins: Sequence[str]) -> str:
    """`text` with a stand-in in each slot, set apart from any word that the slot touches."""
    if not stand_ins:
        return text
    remaining = iter(stand_ins)

    def replace(slot: regex.Match[str]) -> str:
        stand_in = next(remaining)
        before, after = (" " * (slot[side] is not None and stand_in != "&") for side in ("before", "after"))
        if stand_in.isdigit() and slot.string[slot.end() : slot.end() + 1].isalpha():
            after = ""  # 21st
        return before + stand_in + after

    return re.sub(r" +(?= |[.,](?!\w))", "", _SLOT.sub(replace, text)).strip()


@functools.lru_cache(1000)
def _pattern(stand_ins: frozenset[str]) -> regex.Pattern[str]:
    def bounded(stand_in: str) -> str:
        if stand_in.isdigit():  # A unit or an ending may follow it, but it is no part of 12.5.
            return rf"(?<![\p{{LC}}\d]|\d[.,]){stand_in}(?![.,]?\d)"
        escaped = regex.escape(stand_in)
        return rf"(?<![\p{{LC}}\d]){escaped}(?![\p{{LC}}\d])" if stand_in[-1].isalnum() else escaped

    return regex.compile("|".join(map(bounded, sorted(stand_ins, key=len, reverse=True))))


def find(output: str, stand_ins: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    """The start, the end and the text of each stand-in in a model's output."""
    if wanted := frozenset(filter(None, stand_ins)):
        yield from ((found.start(), found.end(), found[0]) for found in _pattern(wanted).finditer(output))


def miscopied(output: str, stand_ins: Sequence[str]) -> set[str]:
    """The stand-ins that the model lost, or wrote too often."""
    found, wanted = Counter(text for _, _, text in find(output, stand_ins)), Counter(filter(None, stand_ins))
    return {each for each in wanted if found[each] != wanted[each]}
