"""Recognising a language in a column's name or a TMX's `xml:lang`."""

import contextlib
import functools
import re
from collections.abc import Sequence

from babel import Locale, UnknownLocaleError
from babel.core import get_global

_ROLES = (
    {"source", "src", "original", "input"},
    {"target", "tgt", "trg", "translation", "reference", "output"},
)
_FILLERS = {"text", "sentence", "sentences", "segment", "phrase", "simplified", "traditional"}


def _words(name: str) -> list[str]:
    return [word for word in re.split(r"[\s_\-./:()\[\],]+", name.casefold()) if word]


def base_language(code: str) -> str:
    """`fr-CA`, `fra` and `FR` -> `fr`."""
    first = (_words(code) or [""])[0]
    return str(get_global("language_aliases").get(first, first)).partition("_")[0]


@functools.cache
def _names(code: str, other: str) -> set[str]:
    """A language's names in English, in itself and in the other language of the pair."""
    names = set()
    for reader in ("en", code, other):
        with contextlib.suppress(UnknownLocaleError, ValueError):
            names.add(" ".join(_words(Locale(reader).languages.get(code, code))))
    return names


def names_a_language(name: str) -> bool:
    english = Locale("en").languages
    return base_language(name) in english or name.strip().title() in english.values()


def _fit(name: str, code: str | None, other: str | None, role: int) -> int:
    """How surely `name` labels this side: 0 for not at all."""
    words = [word for word in _words(name) if word not in _FILLERS]
    plain = [word for word in words if word not in _ROLES[role]]
    if code and plain:
        language = base_language(code)
        names = _names(language, base_language(other or "en"))
        if plain == _words(code):
            return 4
        if base_language(plain[0]) == language or plain[0] in names or " ".join(plain) in names:
            regional = all(len(word) <= 4 for word in plain[1:]) and len(plain) <= 3
            return 3 if len(plain) == 1 or " ".join(plain) in names else 2 if regional else 0
    return 1 if words and not plain else 0


def find_sides(names: Sequence[str], source_lang: str | None, target_lang: str | None) -> tuple[list[int], list[int]]:
    """For the source and for the target, the indices of the names that fit it best. More than one is a tie."""

    def best(code: str | None, other: str | None, role: int) -> list[int]:
        fits = [_fit(name, code, other, role) for name in names]
        return [index for index, fit in enumerate(fits) if fit and fit == max(fits)]

    return best(source_lang, target_lang, 0), best(target_lang, source_lang, 1)
