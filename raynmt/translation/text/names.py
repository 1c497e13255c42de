"""Finding the words of a sentence that are names or acronyms, and telling whether a translation has kept them."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import regex

from raynmt.translation.text.coverage import Coverage
from raynmt.translation.text.words import LATIN, LETTER

_TITLES = """Mr|Mrs|Ms|Miss|Dr|Doctor|Prof|Professor|Sir|Dame|Lady|Lord|Mme|Mlle|Madame|Monsieur|Docteur|Herr|Herrn
    |Frau|Doktor|Sr|Sra|Señor|Señora|Signor|Signora"""
_CAPITALIZED = r"\p{Lu}[\p{LC}\p{M}]++"
_BY_CONTEXT = regex.compile(
    rf"""
    \b(?=\p{{Lu}})(?i:{_TITLES})\.?\ (?!(?i:and|is|in|with|at|on|of|to|for|the)\b)(?P<name>{_CAPITALIZED})
    | (?<=\b(?:on|in|at|to|of|near)\ )
        (?P<name>(?!(?:A|An|The)\b){_CAPITALIZED}\ (?:Street|Avenue|Road))\b
    """,
    regex.VERBOSE,
)
_ARTICLE = regex.compile(r"(?r)(?i)\b(?:an?|the|one|old|young|this)\ $")
_WITH_CAPITALS = regex.compile(r"(?<![\p{L}\d])\p{Ll}*+\p{Lu}[\p{LC}\p{M}]*+(?![\p{L}\d])")
_SENTENCE_START = regex.compile(r"(?r)(?:^|[:\"“«.!?-])[^\p{L}\d\ufffc]*$")
_ADJECTIVE = regex.compile(r"(?<=\b(?i:an?|the|of) (?:\p{Ll}+ )?)\w+(?:an|ese|ish|ist|ern) \p{Ll}")  # a Mexican flag
_ACRONYM = regex.compile(r"\b\p{Lu}{2,}(?=s?\b)")
_SHORTEST_ACRONYM = 3  # US, UK and TV are mostly translated into words.
_NOUNS_HAVE_CAPITALS = ("de", "lb")
# A word is unknown to a model if its tokens have fewer characters than this, on average. Where its capital may have
# another cause than a name, it takes more evidence.
_UNKNOWN, _SURELY_UNKNOWN = 2.1, 1.8
_TOKENS_OF_A_BRAND = 3
_SAME_NAME = 0.55  # The similarity of Putin and Poutine is 0.67.


@dataclass(frozen=True)
class Name:
    """A "rare" word has a capital and is unknown to the model. "emphasis" is a common word in capitals.

    A "lowered" word is an uncommon one of a sentence in capitals, which the model reads in ordinary case.
    """

    start: int
    end: int
    kind: Literal["name", "acronym", "rare", "emphasis", "lowered"]


def names_by_context(text: str) -> list[Name]:
    """A name after a title, as in `Mrs Bell`, or that of a street."""
    found = (each for each in _BY_CONTEXT.finditer(text) if not _ARTICLE.search(text, 0, each.start()))
    return [Name(each.start("name"), each.end("name"), "name") for each in found]


def find_names(text: str, capitals_mean_names: bool, language: str, coverage: Coverage) -> Iterator[Name]:
    """`capitals_mean_names` is false for a sentence in Title Case or in capitals."""
    known = names_by_context(text)
    yield from known
    is_upper = text.isupper()
    for found in _WITH_CAPITALS.finditer(text):
        word, lower = found[0], found[0].lower()
        if len(word) < 2 or coverage.is_word(word) or any(each.start <= found.start() < each.end for each in known):
            continue
        if _ACRONYM.match(word) and not (is_upper and " " in text):
            is_a_word = coverage.is_word(lower) if is_upper else coverage.is_common(lower)  # CANCEL, or NEVER.
            if is_a_word and len(word) >= _SHORTEST_ACRONYM:
                yield Name(found.start(), found.end(), "emphasis")
            else:
                is_clear = len(word.removesuffix("s")) >= _SHORTEST_ACRONYM and not coverage.is_word(lower)
                yield Name(found.start(), found.end(), "acronym" if is_clear else "rare")
        elif language == "en" and not word.isascii():
            yield Name(found.start(), found.end(), "name")
        elif capitals_mean_names and language not in _NOUNS_HAVE_CAPITALS and not _starts_sentence(text, found.start()):
            if coverage.piece_length(word) < _UNKNOWN and not _ADJECTIVE.match(text, found.start()):
                yield Name(found.start(), found.end(), "rare")
        elif len(word) > 3 and max(map(coverage.piece_length, (lower, lower.capitalize()))) < _SURELY_UNKNOWN:
            yield Name(found.start(), found.end(), "rare")
        elif word.isupper() and len(coverage.ids(lower)) >= _TOKENS_OF_A_BRAND:
            yield Name(found.start(), found.end(), "lowered")


def _starts_sentence(text: str, place: int) -> bool:
    return bool(_SENTENCE_START.search(text, 0, place))


def is_same_script(word: str, translation: str) -> bool:
    """A name is rightly respelt in another script. Only the Latin one is told from the others."""
    letters = LETTER.findall(translation)
    return bool(LATIN.match(word)) and 2 * sum(bool(LATIN.match(each)) for each in letters) >= len(letters)


def has_counterpart(name: Name, source: str, translation: str) -> bool:
    """Whether the translation has what may be its language's form of the name: `Poutine`, or `OTAN` for `NATO`."""
    word = source[name.start : name.end]
    if name.kind != "name":
        return any(each not in source for each in _ACRONYM.findall(translation))
    others = (each for each in _WITH_CAPITALS.findall(translation) if each not in source)
    return any(difflib.SequenceMatcher(None, word.lower(), each.lower()).ratio() >= _SAME_NAME for each in others)
