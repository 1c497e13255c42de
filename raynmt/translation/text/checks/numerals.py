"""Parsing, comparing and localizing the numbers in a text, by its language's conventions in Unicode's CLDR."""

from __future__ import annotations

import contextlib
import functools
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal

import babel
import babel.numbers
import regex
import unicode_rbnf

from raynmt.translation.text.words import UNSPACED, fold

COMMON_LANGUAGES = ("en", "fr", "de", "es", "zh")
"""The languages that are tried for a model that names none."""

DIGITS = r"(?:\d++(?:[.,'’٫٬]\d++|[ \xa0\u202f\u2009]\d{3}(?!\d))*+|(?<![\w.])\.\d++)"
# After a number or a word, a dash is a hyphen or marks a range.
MINUS = r"(?:−\s?|(?<![^\s(\[=<>≤≥~:;/])(?<![\d%]\s)[-–])"
_NUMERAL = regex.compile(rf"(?P<minus>{MINUS}\p{{Sc}}?)?(?P<digits>{DIGITS})")
_SEPARATOR = regex.compile(r"\D")
_GROUPED = regex.compile(r"[1-9]\d{0,2}(?:(\D)(?:\d{2,3}\1)*\d{3})?")
_DECIMAL = regex.compile(r"(.*)([.,٫])(\d+)")
_HOURS_AND_MINUTES = regex.compile(r"[0-2]?\d\.[0-5]\d")
_CLOCK = regex.compile(r"\d\s?(?:h|heures?|Uhr|[ap]\.?m)(?!\p{L})|\d:\d\d", regex.IGNORECASE)
_MAY_BE_AFTERNOON = regex.compile(r"(?i)(?:[:.]\d\d)?\s?p\.?\s?m\b|:\d\d(?!\s?a\.?\s?m\b)|\so['’]clock")
_MIDNIGHT = regex.compile(r"(?i)(?:[:.]\d\d)?\s?a\.?\s?m\b")
_BEFORE_MINUTES = regex.compile(r"(?<=\d(?:[:.]|\s?h\s?))")
_DECADE = regex.compile(r"['’]?s\b|er\b")
_SHORT_SCALE = regex.compile(r"\s?(?:[kKmMB]|bn|mn|tn|Mds?|Mio|Mrd)\b")
_SCALES = tuple(10**power for power in (3, 4, 6, 8, 9, 12))
_LARGEST_SPELT = 10**12
_ROMAN_DIGITS = ("", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX")


@dataclass(frozen=True)
class Numeral:
    """A number in a text. `values` are all that it may mean: `5 p.m.` is 5 or 17, and `2 million` is 2,000,000.

    `parts` are the separate numbers that it may be instead, as `2005 300` is two. The `00` of `5:00` `is_optional`.
    """

    start: int
    end: int
    values: frozenset[Decimal]
    parts: tuple[Numeral, ...] = ()
    is_optional: bool = False
    scale: int = 1


def locale_of(language: str) -> babel.Locale | None:
    try:
        return babel.Locale.parse(language)
    except (ValueError, babel.UnknownLocaleError):
        return None


def _ascii(digits: str) -> str:
    return digits if digits.isascii() else "".join(str(unicodedata.decimal(each, each)) for each in digits)


class Numerals:
    """Reads and writes the numbers of one base language, which may be blank."""

    def __init__(self, language: str) -> None:
        self._locale = locale = locale_of(language)
        self._languages = [{"nb": "no", "tl": "fil"}.get(language, language)] if language else COMMON_LANGUAGES
        self._point = babel.numbers.get_decimal_symbol(locale) if locale else ""
        self._group = babel.numbers.get_group_symbol(locale) if locale else ""
        self._spellings = functools.lru_cache(10_000)(self._spell)

    @functools.cached_property
    def _scales(self) -> dict[str, int]:
        """Words such as `million`. A billion is not the same in English and in French."""
        found = {}
        for patterns in self._locale.compact_decimal_formats.get("long", {}).values() if self._locale else ():
            for scale in _SCALES:
                pattern = patterns.get(str(scale))
                word = regex.fullmatch(r"0\s?(\p{L}[\p{L}\p{M}]*)", pattern.pattern) if pattern else None
                if word:
                    found[fold(word[1])] = scale
        return found

    @functools.cached_property
    def _scale_word(self) -> regex.Pattern[str]:
        """Matches a scale word. A long one may be inflected. A short one, such as `mil`, starts too many words."""
        words = sorted(self._scales, key=len, reverse=True)
        listed = (
            f"({word})" + (r"\p{L}*" if len(word) > 5 else "" if UNSPACED.match(word) else r"\b") for word in words
        )
        return regex.compile(rf"[\s-]?(?|{'|'.join(listed) or '(?!)'})", regex.IGNORECASE)

    def _possible_values(self, digits: str, is_strict: bool) -> set[Decimal]:
        """The possible values. English `1,500` is never 1.5. `1.500` may be a mistyped 1,500, unless `is_strict`."""
        possible = set()
        decimal = _DECIMAL.fullmatch(digits)
        if digits.isdigit() or (
            _GROUPED.fullmatch(digits) and not (is_strict and decimal and decimal[2] == self._point)
        ):
            possible.add(Decimal(_SEPARATOR.sub("", digits)))
        if decimal and decimal[2] not in decimal[1] and not (possible and decimal[2] == self._group):
            whole = decimal[1] or "0"
            if whole.isdigit() or _GROUPED.fullmatch(whole):
                possible.add(Decimal(f"{_SEPARATOR.sub('', whole)}.{decimal[3]}"))
        return possible

    def _in_context(self, text: str, numeral: Numeral, scales_in_text: set[int]) -> Numeral:
        values, digits = numeral.values, text[numeral.start : numeral.end]
        if scale := self._scale_word.match(text, numeral.end):
            scaled = frozenset(value * self._scales[fold(scale[1])] for value in values)
            return Numeral(numeral.start, scale.end(), scaled, scale=self._scales[fold(scale[1])])
        # In `5 or 6 million`, the first number shares the scale of the second.
        scales = _SCALES if _SHORT_SCALE.match(text, numeral.end) else scales_in_text
        values |= {value * each for value in values for each in scales}
        if digits.isdigit():
            value = Decimal(_ascii(digits))
            if value <= 12 and (_MIDNIGHT if value == 12 else _MAY_BE_AFTERNOON).match(text, numeral.end):
                values |= {(value + 12) % 24}
            if len(digits) == 4 and _DECADE.match(text, numeral.end):
                values |= {value % 100}
            if len(digits) == 2 and regex.fullmatch(r"\d{4}[-–/]", year := text[: numeral.start][-5:]):
                values |= {Decimal(_ascii(year[:2] + digits))}  # 2005-06
        is_optional = digits == "00" and bool(_BEFORE_MINUTES.match(text, numeral.start))
        is_optional |= digits == "100" and text.endswith("p. ", 0, numeral.start)  # Canadian French for %.
        return replace(numeral, values=values, is_optional=is_optional)

    def read(self, text: str, is_strict: bool = False, counterpart: str = "") -> Iterator[Numeral]:
        """`counterpart` is the same text in the other language, which may show that `10.30` is a time."""
        scales = {self._scales[fold(word[1])] for word in self._scale_word.finditer(text)}
        for found in _NUMERAL.finditer(text):
            digits, sign = _ascii(found["digits"]), -1 if found["minus"] else 1
            parts: list[Numeral] = []
            for part in regex.finditer(r"\d+", text, pos=found.start("digits"), endpos=found.end()):
                value = Decimal(_ascii(part[0])) * (1 if parts else sign)
                parts.append(self._in_context(text, Numeral(part.start(), part.end(), frozenset([value])), scales))
            if not (possible := self._possible_values(digits, is_strict)):  # A date, a version or a list.
                yield from parts
                continue
            is_time = _HOURS_AND_MINUTES.fullmatch(digits) and _CLOCK.search(f"{text} {counterpart}")
            is_list = self._point == "." and regex.fullmatch(r"\d+,\d\d?", digits)
            may_be_several = is_time or is_list or regex.fullmatch(r"\d+(\s\d+)+", digits)
            values = frozenset(sign * each for each in possible)
            yield self._in_context(
                text, Numeral(found.start(), found.end(), values, tuple(parts) if may_be_several else ()), scales
            )

    @functools.cached_property
    def _spellers(self) -> list[unicode_rbnf.RbnfEngine]:
        supported = unicode_rbnf.RbnfEngine.get_supported_languages()
        return [unicode_rbnf.RbnfEngine.for_language(each) for each in self._languages if each in supported]

    @property
    def can_spell(self) -> bool:
        return bool(self._spellers)

    def _spell(self, number: int) -> regex.Pattern[str]:
        words = set()
        for speller in self._spellers:
            for purpose in (unicode_rbnf.FormatPurpose.CARDINAL, unicode_rbnf.FormatPurpose.ORDINAL):
                with contextlib.suppress(ValueError, unicode_rbnf.engine.RbnfError):  # Not all have ordinals.
                    words |= set(speller.format_number(number, purpose).text_by_ruleset.values())
        words |= {regex.sub(r"^one (?=hundred|thousand|\w+illion)", "", word) for word in words}  # A hundred.
        if number == 2:
            words |= {"两", "兩", "twice", "double", "both"}
        if self._locale and 1 <= number <= 12:
            words.add(self._locale.months["format"]["wide"][number])
        patterns = [
            word if UNSPACED.match(word) else r"(?i:\b" + r"\W+(?:and )?".join(regex.findall(r"\w+", word)) + r"\b)"
            for word in (word.replace("\xad", "") for word in words)
            if regex.match(r"\w", word)
        ]
        if 1 < number < 40:
            patterns.append(rf"\b{'X' * (number // 10)}{_ROMAN_DIGITS[number % 10]}(?:e|ème)?\b")
        return regex.compile("|".join(patterns) or "(?!)")

    def is_spelt(self, numeral: Numeral, text: str) -> bool:
        """Whether `text` has the number in words, in Roman numerals, or as the name of a month."""
        numbers = (int(value) for value in numeral.values if 0 <= value < _LARGEST_SPELT and value == int(value))
        return any(self._spellings(number).search(text) for number in numbers)

    def rewrite(self, quantity: str, target: Numerals) -> str:
        """Localize a quantity of this language for the `target` language, so that `1,500` keeps its value."""
        if not self._locale or not target._locale:
            return quantity
        # Alone, `4.4` may name a section. Beside a unit or a number such as `0.19`, it is a number too.
        is_number = bool(regex.search(r"[\p{L}\p{Sc}%°]|\d\D\d{3}|(?<![\d.])0[.,]\d", quantity))
        for numeral in reversed(list(self.read(quantity, is_strict=True))):
            original = quantity[numeral.start : numeral.end]
            if numeral.scale > 1:
                written = target._with_scale(min(numeral.values), numeral.scale)
            elif is_number and not original.endswith(f"{self._point}000") and self._is_standard(original):
                # English `1.000` stays, since it is more often a writer's thousand than one.
                written = original.translate({ord(self._point): target._point, ord(self._group): target._group})
            else:
                continue
            quantity = quantity[: numeral.start] + written + quantity[numeral.end :]
        return quantity

    def _with_scale(self, value: Decimal, scale: int) -> str:
        """`1 800 millions` if the language has a word for that scale, and else its own short form, as `18亿` is."""

        def compact(number: Decimal) -> str:
            return babel.numbers.format_compact_decimal(
                number, format_type="long", locale=self._locale, fraction_digits=9
            )

        if scale not in self._scales.values():
            return compact(value)
        count = value / scale
        digits = babel.numbers.format_decimal(count, locale=self._locale, decimal_quantization=False)
        return regex.sub(r"[\d.,]+", digits, compact(min(abs(count), Decimal(9)).max(1) * scale), count=1)

    def _is_standard(self, original: str) -> bool:
        point, group = regex.escape(self._point), regex.escape(self._group)
        return bool(regex.fullmatch(rf"\D*(?:\d+|\d{{1,3}}(?:{group}\d{{3}})+)(?:{point}\d+)?", original))


def match_numerals(given: list[Numeral], written: list[Numeral]) -> list[tuple[Numeral | None, Numeral | None]]:
    """Pair the numerals of a source with those of its translation. One that has no counterpart is paired with None."""
    pairs: list[tuple[Numeral | None, Numeral | None]] = []
    given, written = list(given), list(written)

    def pair_up() -> None:
        for numeral in sorted(given, key=lambda each: len(each.values)):
            if equal := [other for other in written if not numeral.values.isdisjoint(other.values)]:
                pairs.append((numeral, equal[0]))
                given.remove(numeral)
                written.remove(equal[0])

    def in_parts(numerals: list[Numeral], others: list[Numeral]) -> list[Numeral]:
        values = {value for other in others for each in (other, *other.parts) for value in each.values}
        split: list[Numeral] = []
        for numeral in numerals:
            is_met = numeral.parts and all(part.is_optional or part.values & values for part in numeral.parts)
            split += numeral.parts if is_met else [numeral]
        return split

    pair_up()
    given, written = in_parts(given, written), in_parts(written, given)
    pair_up()
    pairs += [(numeral, None) for numeral in given if not numeral.is_optional]
    return pairs + [(None, numeral) for numeral in written if not numeral.is_optional]
