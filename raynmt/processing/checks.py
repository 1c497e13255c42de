"""Signs that a translation is wrong, which need no reference."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from raynmt.processing.words import is_punctuation, split_words

WarningKind = Literal["cut", "loop", "numbers", "span", "term"]

_DIGITS = re.compile(r"\d+")
_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d)[,.'’\s](?=\d{3}(?!\d))")
_NUMBER_WORDS = (
    "zero one two three four five six seven eight nine ten eleven twelve",
    "zéro un/une deux trois quatre cinq six sept huit neuf dix onze douze",
    "null ein/eine/eins zwei drei vier fünf sechs sieben acht neun zehn elf zwölf",
    "cero uno/una dos tres cuatro cinco seis siete ocho nueve diez once doce",
    "零 一 二/两 三 四 五 六 七 八 九 十",
)
_SPELT = {
    word: str(number)
    for language in _NUMBER_WORDS
    for number, forms in enumerate(language.split())
    for word in forms.split("/")
}
_LONGEST_LOOP = 12  # Words in the phrase that repeats.


@dataclass(frozen=True)
class TranslationWarning:
    kind: WarningKind
    message: str


def _numbers(text: str) -> Counter[str]:
    """`1,000.50` and `1 000,50` both give 1000 and 50, in any script's digits."""
    runs = _DIGITS.findall(_THOUSANDS_SEPARATOR.sub("", text))
    return Counter("".join(str(unicodedata.digit(digit)) for digit in run).lstrip("0") or "0" for run in runs)


def _spelt_numbers(text: str) -> Counter[str]:
    parts = (part for word in split_words(text.lower()) for part in word.split("-"))
    return Counter(_SPELT[part] for part in parts if part in _SPELT)


def check_numbers(source: str, translation: str) -> TranslationWarning | None:
    """A small number may be spelt out on the other side."""
    if not _DIGITS.search(source + translation):
        return None
    given, written = _numbers(source), _numbers(translation)
    lost, added = given - written - _spelt_numbers(translation), written - given - _spelt_numbers(source)
    changes = [f"{verb} {', '.join(list(found)[:5])}" for verb, found in (("lacks", lost), ("adds", added)) if found]
    return (
        TranslationWarning("numbers", f"the numbers differ: the translation {' and '.join(changes)}")
        if changes
        else None
    )


def _repeated_phrase(text: str) -> str | None:
    """A phrase that directly follows itself: twice if it has four words or more, and otherwise three times."""
    words = [word for word in split_words(text.lower()) if not is_punctuation(word)]
    if len(words) - len(set(words)) < 2:
        return None
    for size in range(1, min(_LONGEST_LOOP, len(words) // 2) + 1):
        needed, run = size if size >= 4 else 2 * size, 0
        for index in range(size, len(words)):
            run = run + 1 if words[index] == words[index - size] else 0
            if run == needed:
                return " ".join(words[index + 1 - size : index + 1])
    return None


def check_loop(source: str, translation: str) -> TranslationWarning | None:
    phrase = _repeated_phrase(translation)
    if phrase is None or _repeated_phrase(source):
        return None
    return TranslationWarning("loop", f"the translation loops: it repeats {phrase!r}")
