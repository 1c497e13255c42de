"""The units and currencies beside a text's numbers, by their symbols and their names in Unicode's CLDR."""

import functools
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import babel
import babel.numbers
import babel.units
import regex

from raynmt.translation.text.checks.numerals import COMMON_LANGUAGES, Numeral, locale_of
from raynmt.translation.text.words import UNSPACED, fold

# Each unit, by its name in CLDR, with the symbols that any language may use for it.
_SYMBOLS = {
    "mass-microgram": "µg μg mcg",
    "mass-milligram": "mg",
    "mass-gram": "g",
    "mass-kilogram": "kg",
    "mass-ounce": "oz",
    "mass-pound": "lb lbs",
    "length-nanometer": "nm",
    "length-micrometer": "µm μm",
    "length-millimeter": "mm",
    "length-centimeter": "cm",
    "length-meter": "m",
    "length-kilometer": "km",
    "length-inch": "",
    "length-foot": "ft",
    "length-yard": "yd",
    "length-mile": "mi mph",
    "area-acre": "",
    "area-hectare": "ha",
    "volume-milliliter": "ml mL",
    "volume-deciliter": "dl dL",
    "volume-liter": "l L",
    "volume-gallon": "",
    "temperature-celsius": "°C ºC ℃",
    "temperature-fahrenheit": "°F ºF ℉",
    "angle-degree": "°",
    "concentr-percent": "% ％",
    "concentr-permille": "‰",
    "concentr-millimole-per-liter": "mmol",
    "digital-kilobyte": "kB KB Ko",
    "digital-megabyte": "MB",
    "digital-gigabyte": "GB",
    "digital-terabyte": "TB",
    "power-kilowatt": "kW",
    "power-megawatt": "MW",
    "frequency-hertz": "Hz",
    "frequency-megahertz": "MHz",
    "frequency-gigahertz": "GHz",
    **{f"duration-{name}": "" for name in ("second", "minute", "hour", "day", "week", "month", "year")},
}
_CURRENCIES = {
    "USD": "$",
    "EUR": "€",
    "GBP": "£",
    "JPY": "¥",
    "CNY": "¥",
    "INR": "₹",
    "RUB": "₽",
    "KRW": "₩",
    "CHF": "",
}
_COUNTS = (2, 1, 5)  # Together these select most of a language's plural forms.
_SPACE = regex.compile(r"\s*")
_AFTER_A_NUMBER = regex.compile(r"[\s-]?(?:d['’]|de\s)?")
_BEFORE_A_NUMBER = regex.compile(r"(?r)(\p{Sc}|\b[A-Z]{3})\s?$")
_SHORTEST_NAME = 3


@dataclass(frozen=True)
class Unit:
    """A unit in a text, from `start` to `end`. `meanings` are its possible CLDR names: a pound is a mass or money."""

    start: int
    end: int
    meanings: frozenset[str]
    is_symbol: bool

    def contradicts(self, other: "Unit") -> bool:
        """Whether they are different units of one kind, as miles and kilometres are."""
        kinds, other_kinds = ({name.partition("-")[0] for name in each.meanings} for each in (self, other))
        return self.meanings.isdisjoint(other.meanings) and not kinds.isdisjoint(other_kinds)


def _names(unit: str, length: Literal["long", "short"], locale: babel.Locale) -> list[str]:
    written = (babel.units.format_unit(count, unit, length, locale=locale) for count in _COUNTS)
    return list(dict.fromkeys(" ".join(regex.sub(r"\d", "", each).split()) for each in written))


class Units:
    """Recognizes the units of one base language. If `language` is blank, it tries the common ones."""

    def __init__(self, language: str) -> None:
        self._locales = list(filter(None, map(locale_of, [language] if language else COMMON_LANGUAGES)))

    @functools.cached_property
    def _symbols(self) -> dict[str, set[str]]:
        found = defaultdict(set)
        for unit, symbols in _SYMBOLS.items():
            local = (name for locale in self._locales for name in _names(unit, "short", locale))
            for symbol in [*symbols.split(), *(name for name in local if unit.startswith("digital"))]:
                found[symbol].add(unit)
        for code, sign in _CURRENCIES.items():
            for symbol in filter(None, (code, sign)):
                found[symbol].add(f"currency-{code}")
        return dict(found)

    @functools.cached_property
    def _names(self) -> dict[str, set[str]]:
        found = defaultdict(set)
        for locale in self._locales:
            for unit in _SYMBOLS:
                for name in _names(unit, "long", locale):
                    found[fold(name)].add(unit)
                    found[fold(name).replace("meter", "metre").replace("liter", "litre")].add(unit)
            for code in _CURRENCIES:
                for count in _COUNTS:  # The name is `US dollars` or `dollars des États-Unis`, and `dollars` will do.
                    words = regex.findall(r"[\p{L}\p{M}]+", babel.numbers.get_currency_name(code, count, locale))
                    for word in (words[0], words[-1]):
                        found[fold(word)].add(f"currency-{code}")
        if "per cent" not in found and "percent" in found:
            found["per cent"] = found["percent"]
        return {name: units for name, units in found.items() if len(name) >= _SHORTEST_NAME or UNSPACED.match(name)}

    @functools.cached_property
    def _pattern(self) -> regex.Pattern[str]:
        symbols, names = (
            "|".join(
                regex.escape(each, literal_spaces=True).replace(" ", r"\s") for each in sorted(listed, key=len)[::-1]
            )
            for listed in (self._symbols, self._names)
        )
        edge = r"(?:(?<!\p{LC})|(?![\p{LC}'’]))"
        return regex.compile(rf"(?:(?P<name>(?i:{names or '(?!)'}))|(?P<symbol>{symbols.replace('°', '° ?')})){edge}")

    def _unit(self, found: regex.Match[str]) -> Unit:
        if found["symbol"]:
            return Unit(found.start(), found.end(), frozenset(self._symbols[_SPACE.sub("", found[0])]), True)
        return Unit(found.start(), found.end(), frozenset(self._names.get(" ".join(fold(found[0]).split()), ())), False)

    def of_symbol(self, character: str) -> Unit | None:
        meanings = self._symbols.get(character, set()) | ({"temperature-celsius"} if character == "°" else set())
        return Unit(0, 1, frozenset(meanings), True) if meanings else None

    def beside(self, text: str, numeral: Numeral) -> Unit | None:
        """The currency before a number, or else the unit after it."""
        before = _BEFORE_A_NUMBER.search(text, max(0, numeral.start - 4), numeral.start)
        found = self._pattern.match(text, before.start()) if before else None
        if found and found["symbol"] and not text[: found.start()].rstrip()[-1:].isdigit():
            return self._unit(found)
        gap = _AFTER_A_NUMBER.match(text, numeral.end)
        found = self._pattern.match(text, gap.end()) if gap else None
        return self._unit(found) if found else None

    def mentions(self, text: str, unit: Unit) -> bool:
        """Whether the text has the unit anywhere, as a symbol or by name."""
        starts_a_word = (found for found in self._pattern.finditer(text, overlapped=True))
        others = (self._unit(found) for found in starts_a_word if not _is_inside_a_word(text, found.start()))
        return any(not unit.meanings.isdisjoint(other.meanings) for other in others)

    def names_for(self, unit: Unit) -> tuple[str, ...]:
        """The unit's names in this language, the plural first. Empty if the unit or the language is ambiguous."""
        if len(self._locales) != 1 or len(unit.meanings) != 1:
            return ()
        (meaning,), (locale,) = unit.meanings, self._locales
        if meaning.startswith("currency-"):
            return (_CURRENCIES[meaning.removeprefix("currency-")] or meaning.removeprefix("currency-"),)
        return tuple(_names(meaning, "long", locale))


def _is_inside_a_word(text: str, offset: int) -> bool:
    return bool(offset and regex.fullmatch(r"\p{LC}{2}", text[offset - 1 : offset + 1]))
