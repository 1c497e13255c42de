"""Detecting and changing case, and truecasing: giving text in capitals the case in which a model knows its words."""

import unicodedata
from collections.abc import Collection
from typing import Literal

import regex

from raynmt.translation.text.coverage import VocabularyCoverage
from raynmt.translation.text.words import INLINE_MASK, WORD_MASK

Case = Literal["plain", "upper", "title"]

_CASED_WORD = regex.compile(r"\p{LC}[\p{LC}\p{M}]*+")
_ENDING = regex.compile(
    rf"(?<=\p{{L}}['’])\p{{L}}{{1,2}}\b|(?<=\d)(?:ST|ND|RD|TH|S)\b|(?<=\p{{L}}{INLINE_MASK})\p{{L}}"
)  # DON'T, 21ST
_LONE_CAPITAL = regex.compile(r"\p{Lu}[.\d]|(?<=[.\d])\p{Lu}\b")  # U.S., A4, 3D
_UPPER_FRACTION = 0.8  # Of a sentence's letters, so that `MY iPHONE` is in capitals too.
# Headlines in English leave these in lower case. In other languages that would be ordinary text with names or nouns.
_MINOR_WORDS = frozenset(
    regex.findall(r"\w+", "a an and as at but by for from in into nor of off on onto or over the to up via vs with")
)
_LONGEST_ACRONYM = 3
_DOTTED_I_LANGUAGES = ("tr", "az")
_LOWER_CASE_BONUS = 1.0  # A capitalised token may be common only because it starts sentences.
_RARE_WORD_TOKENS = 3
# Greek capitals drop their accents. Where the accent kept two vowels apart, a diaeresis does so instead.
_GREEK_HIATUS = regex.compile(r"(?<=[ΑΕΟΥ]\u0301)[ΙΥ](?!\u0308)")
_GREEK_ACCENT = regex.compile(r"(?<=\p{Greek}\u0308?)(?<!\bΗ(?=\u0301\b))\u0301")


def to_upper(text: str, language: str) -> str:
    upper = (text.replace("i", "İ") if language in _DOTTED_I_LANGUAGES else text).upper()
    if upper.isascii():
        return upper
    decomposed = _GREEK_HIATUS.sub("\\g<0>\u0308", unicodedata.normalize("NFD", upper))
    return unicodedata.normalize("NFC", _GREEK_ACCENT.sub("", decomposed))


def to_lower(text: str, language: str) -> str:
    """The result has the same length, so that offsets into the text stay valid."""
    if language in _DOTTED_I_LANGUAGES:
        text = text.replace("I", "ı")
    return text.replace("İ", "i").lower()


def detect_case(sentence: str, language: str) -> Case:
    if sentence[1:].islower():
        return "plain"
    upper, lower = sum(map(str.isupper, sentence)), sum(map(str.islower, sentence))
    if upper < 2:
        return "plain"
    if upper >= _UPPER_FRACTION * (upper + lower):
        # A few capitals, alone or among Chinese or Arabic, are an acronym.
        return "upper" if upper > _LONGEST_ACRONYM and 2 * upper > sum(map(str.isalpha, sentence)) else "plain"
    initials = (_CASED_WORD.match(word.lstrip("\"'“‘«([¿¡")) for word in sentence.split())
    words = [found[0] for found in initials if found]
    could_be_headline = language in ("en", "") and not sentence.endswith(".")
    minor_words = _MINOR_WORDS if could_be_headline else frozenset()
    major = [word for word in words if word not in minor_words]
    is_title = len(major) >= 2 and not any(word.islower() for word in major)
    return "title" if is_title and 2 * (upper + lower) > sum(map(str.isalpha, sentence)) else "plain"


class Truecaser:
    """A truecaser that needs no corpus, and so serves imported models too.

    A vocabulary has tokens for the forms that were common in its corpus: `Paris` and `Hund`, but `dog`. So each word
    gets the form with the lowest surprisal under the vocabulary.
    """

    def __init__(self, coverage: VocabularyCoverage, language: str) -> None:
        self._coverage, self._language = coverage, language

    def _best_form(self, word: str, case: Case, is_first: bool) -> str:
        if not word.isupper() and not word.istitle():
            return word  # iPhone, McDonald, or a minor word of a title.
        if case == "title" and word.isupper() and len(word) > 1:
            return word  # An acronym.
        lower = to_lower(word, self._language)
        capitalized = word[0] + to_lower(word[1:], self._language)
        # A word that takes many tokens in lower case is likely to be a name.
        bonus = _LOWER_CASE_BONUS if len(self._coverage.ids(lower)) < _RARE_WORD_TOKENS else -_LOWER_CASE_BONUS
        costs = {form: self._coverage.surprisal(form) for form in (word, capitalized, lower)}
        costs[lower] -= bonus
        best = min(costs, key=costs.__getitem__)
        # A model that was trained on lower case has no token for the capital that would start the sentence.
        return capitalized if is_first and best == lower and not self._coverage.needs_fallback(word[0]) else best

    def truecase(self, sentence: str, case: Case, names: Collection[int] = ()) -> str:
        """The result has the same length. `names` has the offsets of the characters that are known to be in names."""
        first = _CASED_WORD.search(sentence)
        if first is None:
            return sentence
        starts_sentence = not any(each.isdigit() or each == WORD_MASK for each in sentence[: first.start()])

        def replace(word: regex.Match[str]) -> str:
            if word.start() in names:
                return word[0][0] + to_lower(word[0][1:], self._language) if word[0].isupper() else word[0]
            if _ENDING.match(sentence, word.start()):
                return to_lower(word[0], self._language)
            if _LONE_CAPITAL.match(sentence, word.start()):
                return word[0]
            return self._best_form(word[0], case, starts_sentence and word.start() == first.start())

        return _CASED_WORD.sub(replace, sentence)
