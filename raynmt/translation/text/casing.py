"""Truecasing by a model's vocabulary: text in capitals gets the case in which the model knows its words."""

import functools
import math
import unicodedata
from collections.abc import Collection
from typing import Literal

import regex

from raynmt.translation.text.words import MARK, SLOT
from raynmt.vocab.tokenizer import Vocabulary

Case = Literal["plain", "upper", "title"]

_CASED_WORD = regex.compile(r"\p{LC}[\p{LC}\p{M}]*+")
_ENDING = regex.compile(
    rf"(?<=\p{{L}}['’])\p{{L}}{{1,2}}\b|(?<=\d)(?:ST|ND|RD|TH|S)\b|(?<=\p{{L}}{MARK})\p{{L}}"
)  # DON'T, 21ST
_LONE_CAPITAL = regex.compile(r"\p{Lu}[.\d]|(?<=[.\d])\p{Lu}\b")  # U.S., A4, 3D
_UPPER_SHARE = 0.8  # Of a sentence's letters, so that `MY iPHONE` is in capitals too.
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
_REMEMBERED_WORDS = 100_000


def to_upper(text: str, language: str) -> str:
    upper = (text.replace("i", "İ") if language in _DOTTED_I_LANGUAGES else text).upper()
    if upper.isascii():
        return upper
    decomposed = _GREEK_HIATUS.sub("\\g<0>\u0308", unicodedata.normalize("NFD", upper))
    return unicodedata.normalize("NFC", _GREEK_ACCENT.sub("", decomposed))


def to_lower(text: str, language: str) -> str:
    """The text keeps its length."""
    if language in _DOTTED_I_LANGUAGES:
        text = text.replace("I", "ı")
    return text.replace("İ", "i").lower()


def detect_case(sentence: str, language: str) -> Case:
    if sentence[1:].islower():
        return "plain"
    upper, lower = sum(map(str.isupper, sentence)), sum(map(str.islower, sentence))
    if upper < 2:
        return "plain"
    if upper >= _UPPER_SHARE * (upper + lower):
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
    """Needs no corpus, and so serves imported models too.

    A vocabulary has tokens for the forms that were common in its corpus: `Paris` and `Hund`, but `dog`. Its ids are
    roughly in order of frequency, so by Zipf's law the sum of their logarithms estimates a form's surprisal.
    """

    def __init__(self, vocabulary: Vocabulary, language: str) -> None:
        self._vocabulary, self._language = vocabulary, language
        byte_ids = [index for piece, index in vocabulary.ids.items() if piece.startswith("<0x")]
        self._spelling_ids = {*byte_ids, vocabulary.special_ids.unk}
        self._byte_count = len(byte_ids)
        self._cost = functools.lru_cache(_REMEMBERED_WORDS)(self._measure)

    def _measure(self, form: str) -> tuple[float, int]:
        """A form's surprisal, and its number of tokens."""
        ids = self._vocabulary.encode([form]).values.tolist()
        unknown = 2 * math.log(len(self._vocabulary))
        costs = [unknown if i in self._spelling_ids else math.log(max(1, i - self._byte_count) + 10) for i in ids]
        return sum(costs), len(ids)

    def _best_form(self, word: str, case: Case, is_first: bool, keeps_names: bool) -> str:
        if not word.isupper() and not word.istitle():
            return word  # iPhone, McDonald, or a minor word of a title.
        if case == "title" and word.isupper() and len(word) > 1:
            return word  # An acronym.
        lower = to_lower(word, self._language)
        capitalized = word[0] + to_lower(word[1:], self._language)
        lower_cost, lower_tokens = self._cost(lower)
        if case == "title" and keeps_names and self._cost(capitalized)[1] <= lower_tokens:
            return capitalized  # The model knows it as well with its capital, so it may be a name.
        # A word that the vocabulary can only spell out is as likely to be a name.
        bonus = _LOWER_CASE_BONUS if lower_tokens < _RARE_WORD_TOKENS else -_LOWER_CASE_BONUS
        costs = {word: self._cost(word)[0], capitalized: self._cost(capitalized)[0], lower: lower_cost - bonus}
        best = min(costs, key=costs.__getitem__)
        return capitalized if is_first and best == lower and self._knows(word[0]) else best

    def _knows(self, letter: str) -> bool:
        """False for a capital if the model was trained on lower case."""
        return self._spelling_ids.isdisjoint(self._vocabulary.encode([letter]).values.tolist())

    def truecase(self, sentence: str, case: Case, names: Collection[int] = (), keeps_names: bool = True) -> str:
        """The sentence keeps its length. `names` are the places of the characters that are known to be in names."""
        first = _CASED_WORD.search(sentence)
        if first is None:
            return sentence
        starts_sentence = not any(each.isdigit() or each == SLOT for each in sentence[: first.start()])

        def replace(word: regex.Match[str]) -> str:
            if word.start() in names:
                return word[0][0] + to_lower(word[0][1:], self._language) if word[0].isupper() else word[0]
            if _ENDING.match(sentence, word.start()):
                return to_lower(word[0], self._language)
            if _LONE_CAPITAL.match(sentence, word.start()):
                return word[0]
            return self._best_form(word[0], case, starts_sentence and word.start() == first.start(), keeps_names)

        return _CASED_WORD.sub(replace, sentence)
