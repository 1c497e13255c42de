"""Truecasing by a model's vocabulary: text in capitals gets the case in which the model knows its words."""

import functools
import itertools
import math
from typing import Literal

import regex

from raynmt.corpus.tokenizer import Vocabulary
from raynmt.processing.words import MARK, SLOT, WORD

Case = Literal["plain", "upper", "title"]

_CASED_WORD = regex.compile(r"\p{LC}[\p{LC}\p{M}]*+")
_SHOUTED = regex.compile(r"\b\p{Lu}{4,}\b")  # Shorter ones, such as WHO, are as often acronyms.
_ENDING = regex.compile(
    rf"(?<=\p{{L}}['’])\p{{L}}{{1,2}}\b|(?<=\d)(?:ST|ND|RD|TH|S)\b|(?<=\p{{L}}{MARK})\p{{L}}"
)  # DON'T, 21ST
_LONE_CAPITAL = regex.compile(r"\p{Lu}[.\d]|(?<=[.\d])\p{Lu}\b")  # U.S., A4, 3D
_UPPER_SHARE = 0.8  # Of a sentence's letters, so that `MY iPHONE` is in capitals too.
# Headlines in English leave these in lower case. In other languages that would be ordinary text with names or nouns.
_MINOR_WORDS = frozenset(
    regex.findall(r"\w+", "a an and as at but by for from in into is nor of off on onto or over the to up via vs with")
)
_DOTTED_I_LANGUAGES = ("tr", "az")
_LOWER_CASE_BONUS = 1.0  # A capitalised token may be common only because it starts sentences.
_RARE_WORD_TOKENS = 3
_LONGEST_NAME = 3  # Words. A line such as `Bill Gates` keeps the capitals that cost the model no more tokens.
_REMEMBERED_WORDS = 100_000


def to_upper(text: str, language: str) -> str:
    return (text.replace("i", "İ") if language in _DOTTED_I_LANGUAGES else text).upper()


def _to_lower(text: str, language: str) -> str:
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
        # A few capitals among Chinese or Arabic are an acronym.
        return "upper" if 2 * upper > sum(map(str.isalpha, sentence)) else "plain"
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

    def _best_form(self, word: str, case: Case, is_first: bool, may_be_name: bool = False) -> str:
        if not word.isupper() and not word.istitle():
            return word  # iPhone, McDonald, or a minor word of a title.
        if case == "title" and word.isupper() and len(word) > 1:
            return word  # An acronym.
        lower = _to_lower(word, self._language)
        capitalized = word[0] + _to_lower(word[1:], self._language)
        lower_cost, lower_tokens = self._cost(lower)
        if may_be_name and self._cost(capitalized)[1] <= lower_tokens:
            return capitalized
        # A word that the vocabulary can only spell out is as likely to be a name.
        bonus = _LOWER_CASE_BONUS if lower_tokens < _RARE_WORD_TOKENS else -_LOWER_CASE_BONUS
        costs = {word: self._cost(word)[0], capitalized: self._cost(capitalized)[0], lower: lower_cost - bonus}
        best = min(costs, key=costs.__getitem__)
        return capitalized if is_first and best == lower and self._knows(word[0]) else best

    def _knows(self, letter: str) -> bool:
        """False for a capital if the model was trained on lower case."""
        return self._spelling_ids.isdisjoint(self._vocabulary.encode([letter]).values.tolist())

    def truecase(self, sentence: str, case: Case) -> str:
        first = _CASED_WORD.search(sentence)
        if first is None:
            return sentence
        starts_sentence = not any(each.isdigit() or each == SLOT for each in sentence[: first.start()])
        may_be_name = case == "title" and len(sentence.split()) <= _LONGEST_NAME

        def replace(word: regex.Match[str]) -> str:
            if _ENDING.match(sentence, word.start()):
                return _to_lower(word[0], self._language)
            if _LONE_CAPITAL.match(sentence, word.start()):
                return word[0]
            return self._best_form(word[0], case, starts_sentence and word.start() == first.start(), may_be_name)

        return _CASED_WORD.sub(replace, sentence)

    def lower_emphasis(self, sentence: str) -> tuple[str, tuple[int, ...]]:
        """Lower the common words that are in capitals, as in `NEVER touch it`. Returns which words they are, too.

        An acronym stays, since the vocabulary knows it better in capitals, or does not know it in lower case.
        """
        if not _SHOUTED.search(sentence):
            return sentence, ()
        shouted, numbers = [], itertools.count()

        def replace(word: regex.Match[str]) -> str:
            number, lower = next(numbers), _to_lower(word[0], self._language)
            if (
                not _SHOUTED.fullmatch(word[0])
                or self._cost(lower)[1] > 1
                or self._cost(word[0])[1] < _RARE_WORD_TOKENS
            ):
                return word[0]
            shouted.append(number)
            return self._best_form(word[0], "upper", is_first=number == 0)

        return WORD.sub(replace, sentence), tuple(shouted)
