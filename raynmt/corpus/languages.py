"""Recognising a language in a code, a column's name or an attribute such as `xml:lang`."""

import contextlib
import enum
import functools
import re
from collections.abc import Sequence

from babel import Locale, UnknownLocaleError
from babel.core import get_global

_SOURCE_WORDS = {"source", "src", "original", "input"}
_TARGET_WORDS = {"target", "tgt", "trg", "translation", "translated", "reference", "output"}
_FILLER_WORDS = {"text", "sentence", "sentences", "segment", "phrase", "simplified", "traditional"}
_LANGUAGE_WORDS = {"lang", "language", "locale"}
_METADATA_WORDS = {"id", "url", "file", "length", "count", "code"} | _LANGUAGE_WORDS
_MAX_HEADING_WORDS = 10
_MAX_NAME_LENGTH = 100
_CODE = re.compile(r"[a-z]{2,3}([-_](?P<script>[a-z]{4}))?([-_]([a-z]{2}|\d{3}))?", re.IGNORECASE)
# Among other words, `en` or `it` is a code only where it is set apart.
_CODE_SET_APART = re.compile(
    r"""
    (?<=[(\[]) [A-Za-z]{2,3} (?=[-_)\]])    # Caption (en)
    | \b [A-Z]{2,3} \b                      # Caption EN
    | (?<=_) [a-z]{2,3} $                   # caption_en
    | ^ [a-z]{2,3} (?=_)                    # en_caption
    """,
    re.VERBOSE,
)


class _Fit(enum.IntEnum):
    """How surely a column's name labels one side of the pairs. The examples are for a source in `en`."""

    NONE = 0
    ROLE_AMONG_WORDS = 1  # Source lines
    ROLE = 2  # Source
    LANGUAGE_AMONG_WORDS = 3  # English lines/phrases
    REGIONAL = 4  # en-GB
    LANGUAGE = 5  # English
    EXACT = 6  # en


def _words(name: str) -> list[str]:
    """`EnglishText` and `english_text` -> `english` and `text`."""
    name = name[:_MAX_NAME_LENGTH]  # A cell that is tried as a name may be a whole book.
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return [word for word in re.split(r"[\s_\-./:()\[\],]+", name.casefold()) if word]


def base_language(code: str) -> str:
    """`fr-CA`, `fra` and `FR` -> `fr`."""
    words = _words(code)
    first = words[0] if words else ""
    return str(get_global("language_aliases").get(first, first)).partition("_")[0]


@functools.cache
def _english_names() -> dict[str, str]:
    """Each language's code, and its name in English in the form that `_words` gives."""
    return {code: " ".join(_words(name)) for code, name in Locale("en").languages.items() if "_" not in code}


@functools.cache
def _codes_by_name() -> dict[str, str]:
    return {name: base_language(code) for code, name in _english_names().items()}


@functools.cache
def _names(language: str, other_language: str) -> set[str]:
    """A language's names in English, in itself and in the other language of the pair."""
    names = set()
    for locale in ("en", language, other_language):
        with contextlib.suppress(UnknownLocaleError, ValueError):
            names.add(" ".join(_words(Locale(locale).languages.get(language, language))))
    return names


def is_language_code(text: str) -> bool:
    """True for `fr`, `fra_Latn` and `es-419`, but not for `src_lang`, although `src` is Sardinian."""
    code = _CODE.fullmatch(text)
    if code is None or base_language(text) not in _english_names():
        return False
    return code["script"] is None or code["script"].title() in Locale("en").scripts


def language_of(label: str) -> str | None:
    """`fr-CA`, `fra` and `French` -> `fr`. None for what is neither a language's code nor its English name."""
    if is_language_code(label.strip()):
        return base_language(label)
    return _codes_by_name().get(" ".join(_words(label)))


def is_language(label: str, code: str) -> bool:
    """Whether a file's label names the language `code`. `fr` and `fr-CA` agree, but `fr-FR` and `fr-CA` do not."""
    if (language_of(label) or base_language(label)) != (language_of(code) or base_language(code)):
        return False
    # Scripts have four letters and regions fewer, so subtags of one length are of one kind.
    wanted = {len(subtag): subtag for subtag in _words(code)[1:]}
    return all(wanted.get(len(subtag), subtag) == subtag for subtag in _words(label)[1:])


def _heading_words(name: str) -> list[str]:
    """The words of what may be a column's heading. A sentence has none, nor has the heading of ids or URLs."""
    words = _words(name)
    is_sentence = len(words) > _MAX_HEADING_WORDS or name.rstrip().endswith((".", "!", "?"))
    return [] if is_sentence or _METADATA_WORDS.intersection(words) else words


def languages_in_heading(name: str, source_lang: str | None, target_lang: str | None) -> set[str]:
    """The languages that a heading of several words mentions, as in `English lines` or `Caption (en)`."""
    words = _heading_words(name)
    if not words:
        return set()
    # Only languages with two-letter codes count, since many rarer ones have names and codes that are everyday words.
    found = {_codes_by_name().get(word, "") for word in words}
    codes = _CODE_SET_APART.findall(name.strip())
    found |= {base_language(code) for code in codes if is_language_code(code)}
    found = {language for language in found if len(language) == 2}

    pair = [base_language(code or "en") for code in (source_lang, target_lang)]
    phrase = f" {' '.join(words)} "
    for language, other_language in (pair, pair[::-1]):
        if any(f" {known} " in phrase for known in _names(language, other_language) if known != language):
            found.add(language)
    return found


def _fit(name: str, code: str | None, other_code: str | None, role_words: set[str]) -> _Fit:
    words = [word for word in _words(name) if word not in _FILLER_WORDS]
    rest = [word for word in words if word not in role_words]
    if not rest:
        return _Fit.ROLE if words else _Fit.NONE
    mentioned = languages_in_heading(name, code, other_code)
    if code:
        language = base_language(code)
        names = _names(language, base_language(other_code or "en"))
        starts_with_language = base_language(rest[0]) == language or rest[0] in names
        if rest == _words(code):
            return _Fit.EXACT
        if " ".join(rest) in names or (starts_with_language and len(rest) == 1):
            return _Fit.LANGUAGE
        if starts_with_language and len(rest) <= 3 and all(len(word) <= 4 for word in rest[1:]):
            return _Fit.REGIONAL
        if mentioned == {language}:
            return _Fit.LANGUAGE_AMONG_WORDS
    roles = (_SOURCE_WORDS | _TARGET_WORDS).intersection(_heading_words(name))
    if roles and roles <= role_words and len(words) <= 3 and not (code and mentioned):
        return _Fit.ROLE_AMONG_WORDS
    return _Fit.NONE


def _best(fits: list[_Fit]) -> list[int]:
    best = max(fits, default=_Fit.NONE)
    return [] if best == _Fit.NONE else [index for index, fit in enumerate(fits) if fit == best]


def find_sides(names: Sequence[str], source_lang: str | None, target_lang: str | None) -> tuple[list[int], list[int]]:
    """For the source and for the target, the indices of the names that fit it best. More than one is a tie."""
    source_fits = [_fit(name, source_lang, target_lang, _SOURCE_WORDS) for name in names]
    target_fits = [_fit(name, target_lang, source_lang, _TARGET_WORDS) for name in names]
    if _Fit.ROLE in source_fits and _Fit.ROLE in target_fits:
        # Beside `source` and `target`, a column such as `French reviewer` is not the text.
        source_fits = [_Fit.NONE if fit == _Fit.LANGUAGE_AMONG_WORDS else fit for fit in source_fits]
        target_fits = [_Fit.NONE if fit == _Fit.LANGUAGE_AMONG_WORDS else fit for fit in target_fits]
    return _best(source_fits), _best(target_fits)


def find_language_columns(names: Sequence[str]) -> tuple[int | None, int | None]:
    """The columns, such as `src_lang` and `targetLanguage`, that give each row's source and target language."""

    def find(role_words: set[str]) -> int | None:
        for index, name in enumerate(names):
            words = _words(name)
            if role_words.intersection(words) and _LANGUAGE_WORDS.intersection(words):
                return index
        return None

    return find({"source", "src"}), find({"target", "tgt", "trg"})
