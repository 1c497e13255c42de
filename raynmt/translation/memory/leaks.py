"""Checking that a translation has not taken over a name, a number or a negation from a near match.

The usual checks look for what a translation has lost. These look for what only the units that steered it say.
A sentence that fails is translated again without the memory, so a false alarm only loses the memory's help.
"""

from collections.abc import Iterator, Sequence

import regex

from raynmt.translation.memory.index import is_close, plain, words_of
from raynmt.translation.memory.match import Unit
from raynmt.translation.text.checks.checker import Violation
from raynmt.translation.text.checks.numerals import COMMON_LANGUAGES
from raynmt.translation.text.words import UNSPACED_SCRIPTS, fold

MISFIT = Violation("memory", "the translation fits the source of a near match better than its own")
LARGEST_LEAD = 1.0
"""By how much a translation's log-probability may be higher for a close unit's source than for its own."""

# The words that negate a clause or a phrase, in lower case. A pair such as `ne ... pas` counts once, by one of them.
_NEGATIONS = {
    "en": r"\b(?:not|no(?!\.? ?\d)|never|nothing|nobody|neither|without|cannot|non\w*)\b|n't\b",
    "fr": r"\b(?:ne\b|n')(?![^,.;:]*\b(?:pas|jamais|aucune?|rien)\b)(?![\p{L}' ]{1,30}\bqu[e'])"
    r"|\b(?:pas|jamais|aucune?|rien|sans|non)\b",
    "de": r"\b(?:nicht|nichts|kein\w*|nie|niemals|niemand|weder|ohne|nein)\b",
    "nl": r"\b(?:niet|niets|geen|nooit|niemand|zonder|nee)\b",
    "es": r"\b(?:no|nunca|jamás|sin|tampoco)\b|^(?:ning[uú]n\w*|nadie|nada)\b",
    "pt": r"\b(?:não|nunca|jamais|sem)\b|^(?:nenhum\w*|ninguém|nada)\b",
    "it": r"\b(?:non|no|senza)\b|^(?:nessun\w*|mai|niente)\b",
    "ro": r"\b(?:nu|fără)\b|\bn-",
    "sv": r"\b(?:inte|ej|ingen|inget|inga|aldrig|utan|nej)\b",
    "da": r"\b(?:ikke|ingen|intet|aldrig|uden|nej)\b",
    "nb": r"\b(?:ikke|ingen|intet|aldri|uten|nei)\b",
    "fi": r"\b(?:ei|en|et|emme|ette|eivät|älä|älkää|ilman)\b",
    "pl": r"\b(?:nie|bez|brak)\b",
    "ru": r"\b(?:не|нет|нельзя|без)\b",
    "uk": r"\b(?:не|ні|немає|без)\b",
    "el": r"\b(?:δεν?|μην?|όχι|χωρίσ)\b",
    "hu": r"\b(?:nem|ne|nincs\w*|sem|nélkül)\b",
    "id": r"\b(?:tidak|tak|bukan|jangan|belum|tanpa)\b",
    "vi": r"\b(?:không|chưa|đừng|chẳng)\b",
    "hi": r"\b(?:नहीं|न|मत|बिना)\b",
    "ar": r"\b[وف]?(?:لا|لم|لن|ليس\w*|دون|بدون|غير|عدم)\b",
    "zh": r"[不没沒无無未勿非]",
    "ja": r"ない|なかっ|ません|なし",
    "ko": r"않|없|못|아니|\b안\b",
}
_TOKEN = regex.compile(rf"\d+|[\p{{L}}--{UNSPACED_SCRIPTS}][[\p{{L}}\p{{M}}]--{UNSPACED_SCRIPTS}]+", regex.V1)


def _negation_pattern(language: str) -> regex.Pattern[str] | None:
    listed = [_NEGATIONS[each] for each in ([language] if language else COMMON_LANGUAGES) if each in _NEGATIONS]
    return regex.compile("|".join(listed)) if listed else None


def _tokens(text: str) -> set[str]:
    return {fold(token) for token in _TOKEN.findall(text)}


def _wording(text: str) -> list[str]:
    return [word for word in words_of(plain(text)) if word[0].isalpha()]


def differs_in_words(source: str, other: str) -> bool:
    return _wording(source) != _wording(other)


def is_pasted(source: str, translation: str, unit: Unit) -> bool:
    """Whether the translation has just the words of the unit's, although their sources have different words."""
    return _wording(translation) == _wording(unit.target) and differs_in_words(source, unit.source)


def is_translated_in(word: str, units: Sequence[Unit]) -> bool:
    """Whether a unit shows that translators do not copy this name, as they do not copy `WHO` into French."""
    return any(fold(word) in _tokens(unit.source) - _tokens(unit.target) for unit in units)


class LeakChecker:
    """The languages are base languages, such as `en`, or blank."""

    def __init__(self, source_lang: str, target_lang: str) -> None:
        self._source_negation, self._target_negation = map(_negation_pattern, (source_lang, target_lang))

    def violations(self, source: str, translation: str, units: Sequence[Unit]) -> list[Violation]:
        messages = [
            f"the translation has {word:.60}, which is in a near match but not in the source"
            for word in dict.fromkeys(self._foreign_words(source, translation, units))
        ]
        if self._has_foreign_negation(source, translation, units):
            messages.append("the translation seems to follow a near match's negation, and not the source's")
        for unit in (each for each in units if is_pasted(source, translation, each)):
            if name := self._new_name(source, translation, unit):
                messages.append(f"the translation is that of a near match, and lacks {name:.60}")
            elif not is_close(source, unit.source):
                messages.append("the translation is that of a unit whose source is quite different")
        return [Violation("memory", message) for message in messages]

    def _new_name(self, source: str, translation: str, unit: Unit) -> str | None:
        """A word with a capital, after the source's first, that is neither in the unit's source nor translated."""
        known = _tokens(unit.source) | _tokens(translation)
        return next(
            (word for word in _TOKEN.findall(source)[1:] if word[0].isupper() and fold(word) not in known), None
        )

    def _foreign_words(self, source: str, translation: str, units: Sequence[Unit]) -> Iterator[str]:
        """The names and numbers that a unit copies into its translation, and that this one has without a source."""
        added = _tokens(translation) - _tokens(source)
        for unit in units:
            copied = set(_TOKEN.findall(plain(unit.source))) & set(_TOKEN.findall(plain(unit.target)))
            yield from sorted(word for word in copied if not word.islower() and fold(word) in added)

    def _has_foreign_negation(self, source: str, translation: str, units: Sequence[Unit]) -> bool:
        """Whether the translation has more negations than its source where a unit has too, or fewer where one has."""
        if self._source_negation is None or self._target_negation is None:
            return False
        given = len(self._source_negation.findall(fold(source)))
        excess = len(self._target_negation.findall(fold(translation))) - given
        return any(excess * (len(self._source_negation.findall(fold(unit.source))) - given) > 0 for unit in units)

    def is_checkable(self, source: str, unit: Unit) -> bool:
        """False for a unit that differs in negation, if the target language's negations are not known here."""
        if self._source_negation is None or self._target_negation is not None:
            return True
        return len({len(self._source_negation.findall(fold(each))) for each in (source, unit.source)}) == 1
