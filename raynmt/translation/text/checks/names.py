"""Finding the names and acronyms of a sentence, and judging a translation that lacks one."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import regex

from raynmt.translation.text.coverage import VocabularyCoverage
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
# A model does not know a word whose tokens have fewer characters than this, on average. The second, stricter limit is
# for a word whose capital is no evidence of a name, as at the start of a sentence.
_UNKNOWN, _SURELY_UNKNOWN = 2.1, 1.8
_TOKENS_OF_A_BRAND = 3
_SAME_NAME = 0.55  # The similarity of Putin and Poutine is 0.67.

Certainty = Literal["certain", "emphasis", "maybe_translated"]
"""How sure it is that a translation has lost something.

- certain: it has.
- emphasis: the word is an ordinary one in capitals. It is retried in lower case, and is never warned of.
- maybe_translated: the word may have a translation, as `China` has. The model's own confidence decides.
"""


@dataclass(frozen=True)
class Name:
    """A word that may have to be copied into the translation. `kind` is the evidence for that:

    - name: its context or its spelling shows a name, as in `Mrs Bell` and `Dvořák`.
    - acronym: it is in capitals, and is not a word in lower case.
    - rare: it has a capital, and the model does not know it.
    - emphasis: it is a common word in capitals, as `NEVER` is.
    - lowered: it is an uncommon word in a sentence in capitals, which the model reads truecased.
    """

    start: int
    end: int
    kind: Literal["name", "acronym", "rare", "emphasis", "lowered"]


def names_by_context(text: str) -> list[Name]:
    """A name after a title, as in `Mrs Bell`, or that of a street."""
    found = (each for each in _BY_CONTEXT.finditer(text) if not _ARTICLE.search(text, 0, each.start()))
    return [Name(each.start("name"), each.end("name"), "name") for each in found]


def find_names(text: str, capitals_mean_names: bool, language: str, coverage: VocabularyCoverage) -> Iterator[Name]:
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


def _starts_sentence(text: str, offset: int) -> bool:
    return bool(_SENTENCE_START.search(text, 0, offset))


def classify_missing(name: Name, source: str, translation: str, is_upper: bool, copies_names: bool) -> Certainty | None:
    """What it means that the translation lacks this name. None if that is acceptable.

    `is_upper` says that the sentence is in capitals. A model that `copies_names`, even unknown ones, is trusted to
    have meant a change to a word that it read in its original case.
    """
    if copies_names:
        was_truecased = is_upper and name.kind != "name"
        is_meant = name.kind == "rare" or (name.kind != "acronym" and _has_counterpart(name, source, translation))
        if is_meant and not was_truecased:
            return None
    elif name.kind == "lowered":
        return None
    if name.kind == "name" or (name.kind == "acronym" and not copies_names):
        return "certain"
    return "emphasis" if name.kind == "emphasis" else "maybe_translated"


def is_same_script(word: str, translation: str) -> bool:
    """Whether both are in Latin script. Into any other script, a name is rightly transliterated."""
    letters = LETTER.findall(translation)
    return bool(LATIN.match(word)) and 2 * sum(bool(LATIN.match(each)) for each in letters) >= len(letters)


def _has_counterpart(name: Name, source: str, translation: str) -> bool:
    """Whether the translation seems to have the target language's form of the name: `Poutine`, or `OTAN` for `NATO`."""
    word = source[name.start : name.end]
    if name.kind != "name":
        return any(each not in source for each in _ACRONYM.findall(translation))
    others = (each for each in _WITH_CAPITALS.findall(translation) if each not in source)
    return any(difflib.SequenceMatcher(None, word.lower(), each.lower()).ratio() >= _SAME_NAME for each in others)
