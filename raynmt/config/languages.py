"""Language codes and names, and the one rule for whether two of them match."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from babel import Locale
from babel.core import get_global

_MAX_NAME_LENGTH = 100
_CODE = re.compile(
    r"""
    (?P<language>[a-z]{2,3}) (?:[-_](?P<script>[a-z]{4}))? (?:[-_](?P<region>[a-z]{2}|\d{3}|ch[st]))?
    (?:\.utf-?8)? (?:@[a-z]+)?   # As in gettext's sr_RS.UTF-8@latin
    """,
    re.IGNORECASE | re.VERBOSE,
)
# Codes of OPUS that are not ISO's.
_OPUS_CODES = {"pob": "pt_BR", "zhs": "zh_Hans", "zht": "zh_Hant"}
# gettext's modifiers, and the subtags of Windows's zh-CHS and zh-CHT. English names of scripts come from CLDR.
_SCRIPT_WORDS = {"chs": "Hans", "cht": "Hant", "ijekavianlatin": "Latn", "iqtelif": "Latn"}
# NLLB writes Korean as kor_Hang, and CLDR as ko_Kore. Hani does not tell the two Chinese scripts apart.
_SAME_SCRIPT = {"Hang": "Kore", "Hani": None}
_SAME_LANGUAGE = {"no": "nb"}  # Text that is labelled Norwegian is Bokmål.


def words_of(name: str) -> list[str]:
    """`EnglishText` and `english_text` -> `english` and `text`. A code, such as `eN-uS`, is not split by case."""
    # A table's cell that is tested as a name may be very long. NFKC turns full-width letters into ASCII.
    name = unicodedata.normalize("NFKC", name[:_MAX_NAME_LENGTH]).strip()
    if not (_CODE.fullmatch(name) and _is_known(re.split("[-_.@]", name)[0].lower())):
        name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return [word for word in re.split(r"[\s_\-./:()\[\],@]+", name.casefold()) if word]


def _canonical(subtag: str) -> str:
    """`fra` -> `fr`, and `prs` -> `fa_AF`."""
    return _OPUS_CODES.get(subtag) or str(get_global("language_aliases").get(subtag, subtag))


def _is_known(subtag: str) -> bool:
    return _canonical(subtag).partition("_")[0] in _english().languages


@functools.cache
def _english() -> Locale:
    return Locale("en")


def base_language(code: str) -> str:
    """`fr-CA`, `fra` and `FR` -> `fr`."""
    words = words_of(code)
    return _canonical(words[0]).partition("_")[0] if words else ""


def _by_name(names: Iterable[tuple[str | int, str]]) -> dict[str, str]:
    return {" ".join(words_of(name)): str(code) for code, name in names}


@functools.cache
def codes_by_name() -> dict[str, str]:
    """`french` -> `fr`, and `brazilian portuguese` -> `pt_BR`. The names are in the form that `words_of` gives."""
    return _by_name((_canonical(code), name) for code, name in _english().languages.items())


@functools.cache
def _scripts_by_word() -> dict[str, str]:
    scripts = _english().scripts
    return _by_name(scripts.items()) | {code.casefold(): code for code in map(str, scripts)} | _SCRIPT_WORDS


@functools.cache
def _regions_by_word() -> dict[str, str]:
    regions = _english().territories
    aliases = {code.casefold(): new[0] for code, new in get_global("territory_aliases").items() if len(code) == 2}
    return _by_name(regions.items()) | aliases | {code.casefold(): code for code in map(str, regions)}


@dataclass(frozen=True)
class Language:
    """A parsed language code or name. A name, such as `Serbian`, implies no script, while the code `sr` does."""

    language: str
    script: str | None = None
    region: str | None = None
    is_name: bool = False

    @classmethod
    def qualified(cls, code: str, words: Sequence[str], is_name: bool = False) -> "Language":
        """The language of a canonical `code`, with the script and the region that the further `words` state."""
        language, *subtags = code.split("_")
        words = [*(subtag.casefold() for subtag in subtags), *words]
        phrases = [" ".join(words), *words]
        script = next((_scripts_by_word()[each] for each in phrases if each in _scripts_by_word()), None)
        region = next((_regions_by_word()[each] for each in phrases if each in _regions_by_word()), None)
        return cls(language, _SAME_SCRIPT.get(script or "", script), region, is_name)

    @property
    def written_in(self) -> str | None:
        """The stated script, or else the usual one by CLDR: `zh-TW` is in Hant, and `zh` in Hans."""
        if self.script or (self.is_name and not self.region):
            return self.script
        likely = get_global("likely_subtags")
        full = likely.get(f"{self.language}_{self.region}") or likely.get(self.language)
        return str(full).split("_")[1] if full else None

    def closeness(self, wanted: "Language") -> tuple[int, ...] | None:
        """None if this label does not name the `wanted` language. Of two labels that do, the greater is the closer."""
        if _SAME_LANGUAGE.get(self.language, self.language) != _SAME_LANGUAGE.get(wanted.language, wanted.language):
            return None
        wanted_script = wanted.written_in if wanted.script or wanted.region else None
        for own, asked in ((self.written_in, wanted_script), (self.region, wanted.region)):
            if own and asked and own != asked:
                return None
        agreeing = (bool(self.region and wanted.region), bool((self.script or self.region) and wanted_script))
        not_narrower = (bool(wanted.region or not self.region), bool(wanted_script or not self.script))
        return (*agreeing, *not_narrower, self.language == wanted.language)


def _parse_name(words: list[str]) -> Language | None:
    """`French`, `French (Canada)`, `Traditional Chinese` or `Serbian Latin`."""
    for length in range(len(words), 0, -1):
        code, rest = codes_by_name().get(" ".join(words[:length])), words[length:]
        qualifiers = _scripts_by_word().keys() | _regions_by_word().keys() if code and rest else set()
        if code and (" ".join(rest) in qualifiers or qualifiers.issuperset(rest)):
            return Language.qualified(code, rest, is_name=True)
    return None


@functools.lru_cache(4096)
def parse_language(label: str) -> Language:
    """Any label gives a language. One that is neither a known code nor a name matches only the same label."""
    words = words_of(label)
    if not is_language_code(label.strip()) and (named := _parse_name(words)):
        return named
    subtags = words[1 : words.index("x", 1)] if "x" in words[1:] else words[1:]  # BCP 47's private use follows `x`.
    return Language.qualified(_canonical(words[0]) if words else "", subtags)


def is_language_code(text: str) -> bool:
    """True for `fr`, `fra_Latn`, `es-419` and `sr@latin`, but not for `src_lang`, although `src` is Sardinian."""
    code = _CODE.fullmatch(text)
    if code is None or not _is_known(code["language"].lower()):
        return False
    return code["script"] is None or code["script"].title() in _english().scripts


def language_of(label: str) -> str | None:
    """`fr-CA`, `fra` and `French` -> `fr`. None for what is neither a language's code nor its English name."""
    if is_language_code(label.strip()):
        return base_language(label)
    named = _parse_name(words_of(label))
    return named.language if named else None


def is_language(label: str, code: str) -> bool:
    """Whether a file's or a model's label names the language `code` that was asked for, in any letter case.

    The languages must be the same, and so must the regions, if both state one: `fr` and `fr-CA` match, but `fr-FR` and
    `fr-CA` do not. A `code` with a script or a region also needs its script: `zh-Hans` takes `zh` and `zh-CN`, but not
    `zh-TW`, and `sr-Latn` does not take `sr`, which is Cyrillic.
    """
    return parse_language(label).closeness(parse_language(code)) is not None


def closest_labels(labels: Sequence[str], code: str) -> list[int]:
    """The indices of the labels that name the language `code` most closely. More than one is a tie."""
    found = [parse_language(label).closeness(parse_language(code)) for label in labels]
    best = max(filter(None, found), default=None)
    return [index for index, closeness in enumerate(found) if best and closeness == best]
