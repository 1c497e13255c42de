"""Placeholders: ordinary names and numbers that a model reads for the masked spans, and usually copies."""

import functools
import html
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

import regex

from raynmt.translation.text.coverage import VocabularyCoverage
from raynmt.translation.text.spans import Span
from raynmt.translation.text.words import WORD_MASK

_NAMES = ["Tom", "John", "Peter", "Bob", "Paul", "Kim", "Martin", "David", "Robert", "Mark", "Simon", "Frank"]
_NAMES += ["Anna", "Sarah", "Laura", "Daniel", "Eric", "Alex", "Tony", "Sam", "Lisa", "Kevin", "Brian", "Jack"]
_NUMBERS = ("12", "30", "25", "17", "40", "15", "60", "18", "35", "45", "70", "22", "27", "33", "55", "75")
_SIGNS = ("=", "+", "/")
_SMALL_NUMBER = "3"  # A model that cannot copy 12 may still know this, even if it spells it out.
_SOMEONE = {"en": "someone", "fr": "quelqu'un", "de": "jemand", "es": "alguien", "it": "qualcuno", "zh": "有人"}
_THREE = {"en": "three", "fr": "trois", "de": "drei", "es": "tres", "it": "tre", "zh": "三"}
_AND = {"en": "and", "fr": "et", "de": "und", "es": "y", "it": "e", "zh": "和"}
_COPIES_TRIED = 2
_OWN_PLACEHOLDER_KINDS = ("code", "name", "path")
_LONGEST_PLACEHOLDER = 32  # Characters.
COUNT_VARIABLE = re.compile(
    r"%(\(\w+\))?[^a-z]*[lzh]*[diuf]|\{#\}|\W*(n|num\w*|(\w*_)?(count|counter|total)|amount|price)([:,].*|\)s)?\W*",
    re.IGNORECASE,
)
_MASK_IN_CONTEXT = regex.compile(rf"(?P<before>(?<=\p{{LC}}|\d|{WORD_MASK}))?{WORD_MASK}(?P<after>(?=\p{{LC}}|\d))?")


def _without_accents(word: str) -> str:
    return "".join(each for each in unicodedata.normalize("NFD", word) if not unicodedata.combining(each))


class Placeholders:
    """Chooses placeholders that a model can read. The languages are base languages, such as `en`, or blank."""

    def __init__(self, coverage: VocabularyCoverage, source_lang: str, target_lang: str) -> None:
        self._coverage, self._language, self._target_lang = coverage, source_lang, target_lang

    def as_copied(self, output: str, sentence: str, placeholders: Sequence[str]) -> str:
        """The output with each translated fallback, such as `trois` for `3`, changed back into its placeholder.

        A word-level model generates `<unk>` where it read one, so the source's words go there (Luong et al. 2015).
        """
        for placeholder in filter(None, placeholders):
            if placeholder == _SMALL_NUMBER:
                own, translated = _THREE.get(self._language), _THREE.get(self._target_lang)
            elif placeholder.lower() == _SOMEONE.get(self._language):
                own, translated = placeholder.lower(), _SOMEONE.get(self._target_lang)
            else:
                output = output.replace("<unk>", placeholder, 1) if self._coverage.is_word_level else output
                continue
            if own and translated and own not in sentence.lower():
                pattern = rf"(?i)(?<!\p{{LC}}){translated}(?![\p{{LC}}-])"
                output = regex.sub(pattern, placeholder, output, count=1)
        return output

    def _is_readable(self, text: str) -> bool:
        return not self._coverage.unreadable(text)

    def _first_choice(self, span: Span) -> str:
        """A span is its own placeholder where possible, so that the model reads what `--raw` would give it."""
        text = _without_accents(span.text) if span.kind == "word" else span.text
        is_new = span.kind in _OWN_PLACEHOLDER_KINDS or (span.kind == "word" and text != span.text)
        return text if is_new and len(text) <= _LONGEST_PLACEHOLDER and self._is_readable(text) else ""

    def candidates(self, text: str, masked_spans: Sequence[Span], copies_names: bool) -> list[list[str]]:
        """For each masked span of `text`, the placeholders to try in turn until the model copies one.

        The last is the fallback for a model that copies none. It is either a word that any model translates, whose
        translation the span then replaces, or blank, and the span is then inserted between two words.
        """
        pools = {
            kind: (each for each in pool if each not in text and self._is_readable(each))
            for kind, pool in {"name": _NAMES if copies_names else (), "number": _NUMBERS, "sign": _SIGNS}.items()
        }
        kinds = [_placeholder_kind(span) for span in masked_spans]
        listed: list[list[str]] = [[self._first_choice(span)] if copies_names else [] for span in masked_spans]
        # Every span gets one placeholder before any gets a second, and no two spans share one.
        for _ in range(_COPIES_TRIED if copies_names else 1):
            for kind, own in zip(kinds, listed, strict=True):
                own[:] = filter(None, own)
                if kind in pools and len(own) < _COPIES_TRIED:
                    own += itertools.islice(pools[kind], 1)
        for index, (span, kind, own) in enumerate(zip(masked_spans, kinds, listed, strict=True)):
            if kind == "entity":
                character = html.unescape(span.text)
                own += [character] if self._is_readable(character) else itertools.islice(pools["sign"], 1)
                own.append(_AND.get(self._language, "") if character == "&" else "")
            elif kind == "number":
                own.append("" if _SMALL_NUMBER in text else _SMALL_NUMBER)
            elif span.kind == "word" and self._coverage.is_word_level:
                own[:] = [span.text]
            elif span.kind in ("variable", "word", "term"):
                someone = _SOMEONE.get(self._language, "")
                own.append(someone.capitalize() if index == 0 and text.startswith(WORD_MASK) else someone)
            else:
                own.append("")
        return listed


def _placeholder_kind(span: Span) -> str:
    if span.kind == "quantity" or (span.kind == "variable" and COUNT_VARIABLE.fullmatch(span.text)):
        return "number"
    return span.kind if span.kind in ("entity", "sign") else "name"


def fill_masks(text: str, placeholders: Sequence[str]) -> str:
    """`text` with a placeholder for each mask, set apart by a space from any word that the mask touches."""
    if not placeholders:
        return text
    remaining = iter(placeholders)

    def replace(found: regex.Match[str]) -> str:
        placeholder = next(remaining)
        before, after = (" " * (found[side] is not None and placeholder != "&") for side in ("before", "after"))
        if placeholder.isdigit() and found.string[found.end() : found.end() + 1].isalpha():
            after = ""  # 21st
        return before + placeholder + after

    return re.sub(r" +(?= |[.,](?!\w))", "", _MASK_IN_CONTEXT.sub(replace, text)).strip()


@functools.lru_cache(1000)
def _pattern(placeholders: frozenset[str]) -> regex.Pattern[str]:
    def bounded(placeholder: str) -> str:
        if placeholder.isdigit():  # A unit or an ending may follow it, but it is no part of 12.5.
            return rf"(?<![\p{{LC}}\d]|\d[.,]){placeholder}(?![.,]?\d)"
        escaped = regex.escape(placeholder)
        return rf"(?<![\p{{LC}}\d]){escaped}(?![\p{{LC}}\d])" if placeholder[-1].isalnum() else escaped

    return regex.compile("|".join(map(bounded, sorted(placeholders, key=len, reverse=True))))


def find_placeholders(output: str, placeholders: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    """The start, the end and the text of each placeholder in a model's output."""
    if wanted := frozenset(filter(None, placeholders)):
        yield from ((found.start(), found.end(), found[0]) for found in _pattern(wanted).finditer(output))


def miscopied_placeholders(output: str, placeholders: Sequence[str]) -> set[str]:
    """The placeholders that the model dropped or repeated."""
    found, wanted = (
        Counter(text for _, _, text in find_placeholders(output, placeholders)),
        Counter(filter(None, placeholders)),
    )
    return {each for each in wanted if found[each] != wanted[each]}
