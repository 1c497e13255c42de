"""Recognises a language, or the role of source or target, in the name of a column or a field."""

import contextlib
import enum
import functools
import re
from collections.abc import Sequence

from babel import Locale, UnknownLocaleError, localedata

from raynmt.config.languages import Language, base_language, codes_by_name, is_language_code, parse_language, words_of

_SOURCE_WORDS = {"source", "src", "original", "input", "msgid"}
_TARGET_WORDS = {"target", "tgt", "trg", "translation", "translations", "translated", "reference", "output", "msgstr"}
_TEXT_WORDS = {"text", "sentence", "sentences", "segment", "phrase", "string", "term", "terms", "word", "words"}
# A glossary's header is often in its users' own language.
_SOURCE_WORDS |= {"quelle", "ausgangstext", "origen", "原文"}
_TARGET_WORDS |= {"cible", "traduction", "ziel", "zieltext", "übersetzung", "traducción", "traduzione", "译文", "訳文"}
_TEXT_WORDS |= {"terme", "texte", "begriff", "término", "termine", "术语", "用語"}
_GENERIC_WORDS = _TEXT_WORDS | {"simplified", "traditional"}
_LANGUAGE_WORDS = {"lang", "language", "locale"}
_METADATA_WORDS = {"id", "url", "file", "length", "count", "code"} | _LANGUAGE_WORDS
_DIRECTION_NAMES = {"lp", "langpair", "lang pair", "language pair", "direction"}
_MAX_NAME_WORDS = 10
# Among other words, `en` or `it` is a code only where it is set apart.
_CODE_SET_APART = re.compile(
    r"""
    (?<=[(\[]) [A-Za-z]{2,3} (?=[-_)\]])                           # Caption (en)
    | (?<![-_]) \b [A-Z]{2,3} \b                                   # Caption EN, but not the US of en-US
    | (?<=_) [a-z]{2,3} (?=(?:[-_](?:[A-Z]{2}|[A-Z][a-z]{3}))?$)   # caption_en, caption_en_US
    | ^ [a-z]{2,3} (?=_)                                           # en_caption
    """,
    re.VERBOSE,
)


class _Match(enum.IntEnum):
    """How strongly a column's name matches one side of the pairs. The examples are for a source in `en`."""

    NONE = 0
    WEAK = 1  # Term, or for the target `ref`. It counts only where no other column names that side.
    ROLE_AMONG_WORDS = 2  # Source lines
    ROLE = 3  # Source
    LANGUAGE_AMONG_WORDS = 4  # English lines/phrases
    LANGUAGE = 5  # en, en-GB, English


_Score = tuple[int, ...]
"""A `_Match`, followed by tie-breakers for how closely a language matches. A greater score is better."""
_NO_MATCH: _Score = (_Match.NONE,)


@functools.cache
def _names(language: str, other_language: str) -> set[str]:
    """A language's names in English, in itself and in the other language of the pair."""
    names = set()
    for locale in ("en", language, other_language):
        with contextlib.suppress(UnknownLocaleError, ValueError):
            names.add(" ".join(words_of(Locale(locale).languages.get(language, language))))
    return names


@functools.cache
def _own_names_of_varieties(language: str) -> dict[str, str]:
    """The codes of a language's varieties by their native names, as in `繁體中文` -> `zh_Hant`."""
    names: dict[str, str] = {}
    for locale in (language, f"{language}_Hant"):
        with contextlib.suppress(UnknownLocaleError, ValueError):
            varieties = {str(code): name for code, name in Locale.parse(locale).languages.items()}
            names |= {" ".join(words_of(n)): code for code, n in varieties.items() if code.startswith(f"{language}_")}
    return names


@functools.cache
def _codes_by_own_name() -> dict[str, str]:
    """Language codes by native name, as in `deutsch` -> `de`. This loads every locale, so it is a last resort."""
    codes = [code for code in localedata.locale_identifiers() if len(code) == 2]
    return {" ".join(words_of(Locale(code).language_name or code)): code for code in codes}


def language_of_own_name(name: str) -> str | None:
    return _codes_by_own_name().get(" ".join(words_of(name)))


def _name_words(name: str) -> list[str]:
    """The words of a column's name. A sentence gives none, nor does a column of metadata such as ids or URLs."""
    words = words_of(name)
    is_sentence = len(words) > _MAX_NAME_WORDS or name.rstrip().endswith((".", "!", "?"))
    return [] if is_sentence or _METADATA_WORDS.intersection(words) else words


def is_text_name(name: str) -> bool:
    """Whether a name, such as `text` or `Term`, says that a column holds text, but not which side it is."""
    words = _name_words(name)
    return bool(words) and _TEXT_WORDS.issuperset(words)


def is_role_name(name: str) -> bool:
    """Whether a name, such as `Source` or `Target text`, gives a side but no language."""
    words = set(_name_words(name)) - _TEXT_WORDS
    return bool(words) and (words <= _SOURCE_WORDS or words <= _TARGET_WORDS)


def are_role_names(source: str, target: str) -> bool:
    """Whether two column names give their sides by role alone, with no language."""
    return find_sides([source, target], None, None) == ([0], [1])


def languages_in_name(name: str, source_lang: str | None, target_lang: str | None) -> set[str]:
    """The languages that a column name of several words mentions, as in `English lines` or `Caption (en)`."""
    words = _name_words(name)
    if not words:
        return set()
    # Only languages with two-letter codes count, since many rarer ones have names and codes that are everyday words.
    found = {codes_by_name().get(word, "") for word in words}
    codes = _CODE_SET_APART.findall(name.strip())
    found |= {base_language(code) for code in codes if is_language_code(code)}
    found = {language for language in found if len(language) == 2}

    pair = [parse_language(code or "en").language for code in (source_lang, target_lang)]
    phrase = f" {' '.join(words)} "
    for language, other_language in (pair, pair[::-1]):
        if any(f" {known} " in phrase for known in _names(language, other_language) if known != language):
            found.add(language)
    return found


def _variety(words: list[str], language: str, names: set[str]) -> Language:
    """The script and region that a column name gives `language`, as in `Caption (zh-TW)` or `Brazilian Portuguese`."""
    for index, word in enumerate(words):
        is_name = word in names and word != language
        if is_name or base_language(word) == language:
            with_word_before = codes_by_name().get(" ".join(words[max(index - 1, 0) : index + 1]), "")
            code = with_word_before if with_word_before.startswith(f"{language}_") else language
            after = words[index + 1 : index + 3]
            # In `Sentence in French (as written)`, `as` is not American Samoa.
            is_code_like = not is_name or index + 2 >= len(words)
            return Language.qualified(code, [each for each in after if is_code_like or len(each) > 2], is_name)
    return Language(language, is_name=True)


def _language_score(name: str, rest: list[str], code: str, other_code: str | None) -> _Score | None:
    """How well a column name matches the language `code`, or None if it does not mention that language.

    `rest` has the name's words, without generic ones such as `text` and without those for the role.
    """
    wanted = parse_language(code)
    names = _names(wanted.language, parse_language(other_code or "en").language)
    words = [word for word in words_of(name) if word in rest or word in ("simplified", "traditional")]
    label = parse_language("-".join(words))
    is_only_label = len(rest) <= 3 and all(len(word) <= 4 for word in rest[1:])
    is_only_label |= label.is_name or is_language_code(name.strip()) or rest == words_of(code)
    if own_name := _own_names_of_varieties(wanted.language).get(" ".join(rest)):
        kind, label = _Match.LANGUAGE, Language.qualified(own_name, [], is_name=True)
    elif is_only_label and label.closeness(Language(wanted.language)):
        kind = _Match.LANGUAGE
    elif " ".join(rest) in names or (is_only_label and rest[0] in names):
        kind, label = _Match.LANGUAGE, _variety(words, wanted.language, names)
    elif languages_in_name(name, code, other_code) == {wanted.language}:
        kind, label = _Match.LANGUAGE_AMONG_WORDS, _variety(words_of(name), wanted.language, names)
    else:
        return None
    closeness = label.closeness(wanted)
    if closeness is None:
        return _NO_MATCH
    is_exact = rest == words_of(code)
    return (kind, is_exact, *closeness, len(rest) == 1) if kind == _Match.LANGUAGE else (kind, *closeness)


def _score(name: str, code: str | None, other_code: str | None, role_words: set[str]) -> _Score:
    """How well a column name matches the side whose language is `code` and whose role has `role_words`."""
    words = [word for word in words_of(name) if word not in _GENERIC_WORDS]
    rest = [word for word in words if word not in role_words]
    if not rest:
        if words:
            return (_Match.ROLE,)
        return (_Match.WEAK,) if role_words is _SOURCE_WORDS and is_text_name(name) else _NO_MATCH
    if rest == ["ref"] and role_words is _TARGET_WORDS:
        return (_Match.WEAK,)
    if code and (score := _language_score(name, rest, code, other_code)):
        return score
    roles = (_SOURCE_WORDS | _TARGET_WORDS).intersection(_name_words(name))
    mentions_language = bool(code and languages_in_name(name, code, other_code))
    if roles and roles <= role_words and len(words) <= 3 and not mentions_language:
        return (_Match.ROLE_AMONG_WORDS,)
    return _NO_MATCH


def _best(scores: list[_Score]) -> list[int]:
    best = max(scores, default=_NO_MATCH)
    return [] if best == _NO_MATCH else [index for index, score in enumerate(scores) if score == best]


def find_sides(names: Sequence[str], source_lang: str | None, target_lang: str | None) -> tuple[list[int], list[int]]:
    """The indices of the names that best match the source, and the target. Several indices for a side are a tie."""
    source_scores = [_score(name, source_lang, target_lang, _SOURCE_WORDS) for name in names]
    target_scores = [_score(name, target_lang, source_lang, _TARGET_WORDS) for name in names]
    if (_Match.ROLE,) in source_scores and (_Match.ROLE,) in target_scores:
        # Beside `source` and `target`, a column such as `French reviewer` is not the text.
        source_scores = [_NO_MATCH if score[0] == _Match.LANGUAGE_AMONG_WORDS else score for score in source_scores]
        target_scores = [_NO_MATCH if score[0] == _Match.LANGUAGE_AMONG_WORDS else score for score in target_scores]
    return _best(source_scores), _best(target_scores)


def find_language_columns(names: Sequence[str]) -> tuple[int | None, int | None]:
    """The columns, such as `src_lang` and `targetLanguage` or `sl` and `tl`, that give each row's two languages."""

    def find(role_words: set[str], short_name: str) -> int | None:
        for index, name in enumerate(names):
            words = words_of(re.sub(r"(?<=[a-z])(?=lang)", " ", name))  # As in `targetlang`.
            if words == [short_name] or (role_words.intersection(words) and _LANGUAGE_WORDS.intersection(words)):
                return index
        return None

    return find({"source", "src"}, "sl"), find({"target", "tgt", "trg"}, "tl")


def find_direction_column(names: Sequence[str]) -> int | None:
    """The column, such as `lp`, that gives each row's two languages in one cell, as in `en-de`."""
    return next((index for index, name in enumerate(names) if " ".join(words_of(name)) in _DIRECTION_NAMES), None)


def find_single_language_column(names: Sequence[str]) -> int | None:
    """The column, such as `lang`, that gives a language for each row without saying for which side."""
    return next((index for index, name in enumerate(names) if " ".join(words_of(name)) in _LANGUAGE_WORDS), None)
