"""Matching a user's language to a published model's language codes. An unmatched code would be encoded as `<unk>`."""

import difflib
from collections.abc import Collection
from dataclasses import dataclass

from babel import Locale
from babel.core import get_global

from raynmt.config.languages import Language, base_language, closest_labels, language_of, parse_language, words_of
from raynmt.errors import InputError

_MAX_LISTED = 8
# Where CLDR's name is not the one that language models are trained with.
_USUAL_NAMES = {("en", "bn"): "Bengali"}


class MissingLanguage(InputError):
    """A model has several languages on one side, and was given none."""


@dataclass(frozen=True)
class LanguagePair:
    """The languages as the user spells them. None means unknown."""

    source: str | None
    target: str | None


def english_name(language: str) -> str | None:
    """`fr`, `fra_Latn` and `french` -> `French`."""
    name = Locale("en").languages.get(language_of(language) or "")
    return None if name is None else str(name)


def _unusual_script(language: Language) -> str | None:
    script = language.written_in
    return script if script != Language(language.language).written_in else None


def full_name(label: str, locale: str) -> str:
    """A known language's name, with any script or region that is not its usual one: `Portuguese (Portugal)`."""
    language, names = parse_language(label), Locale(locale)
    code, script = language.language, _unusual_script(language)
    if script and f"{code}_{script}" in names.languages:  # Traditional Chinese
        return str(names.languages[f"{code}_{script}"])
    name = _USUAL_NAMES.get((locale, code)) or names.languages.get(code) or english_name(label)
    usual_region = str(get_global("likely_subtags").get(code, "")).rpartition("_")[2]
    # Plain `Portuguese` may mean either variety.
    region = language.region if language.region != usual_region or code == "pt" else None
    details = filter(None, [names.scripts.get(script or ""), names.territories.get(region or "")])
    return f"{name} ({', '.join(details)})" if script or region else str(name)


def full_code(label: str) -> str:
    """A known language's BCP 47 tag: `fra_Latn` -> `fr`, `pt_br` -> `pt-BR`, and `zho_Hant` -> `zh-Hant`."""
    language = parse_language(label)
    return "-".join(filter(None, [language.language, language.script and _unusual_script(language), language.region]))


def _listed(codes: Collection[str]) -> str:
    described = [f"{code} ({name})" if (name := english_name(code)) else code for code in list(codes)[:_MAX_LISTED]]
    return ", ".join(described) + (f" and {len(codes) - _MAX_LISTED} more" if len(codes) > _MAX_LISTED else "")


def matching_codes(language: str, codes: Collection[str]) -> list[str]:
    """The codes that `language` may mean: itself, or else the closest that match, such as `pob` for `pt-BR`."""
    spelling = language.strip("<>_").replace("-", "_").casefold()
    same = [code for code in codes if code.replace("-", "_").casefold() == spelling]
    if same or language_of(language) is None:
        return same
    closest = [list(codes)[index] for index in closest_labels(list(codes), language)]
    # Of `hbs` and `srp_Latn`, the second spells out the script that both stand for.
    spelt_out = [code for code in closest if len(words_of(code)) > 1] if len(words_of(language)) > 1 else []
    return spelt_out or closest


def _codes_without_script(language: str, codes: Collection[str]) -> list[str]:
    """`sr` for `sr-Latn`. A model may read another script under such a code, and be fine-tuned to generate it."""
    plain = [code for code in codes if not (parse_language(code).script or parse_language(code).region)]
    return matching_codes(language_of(language) or language, plain)


def check_script(language: str | None, codes: Collection[str]) -> None:
    """Refuse a target language whose only code in the model stands for another script."""
    if language and not matching_codes(language, codes) and (plain := _codes_without_script(language, codes)):
        usual, wanted = (Locale("en").scripts.get(parse_language(each).written_in) for each in (plain[0], language))
        raise InputError(
            f"The model has no target language {language}. Its code {plain[0]} stands for the {usual} script, not for "
            f"{wanted}. Give --target-lang {plain[0]}, and fine-tune it with data.target_lang={language}."
        )


def _near_codes(language: str, codes: Collection[str]) -> list[str]:
    by_spelling = {code.casefold(): code for code in codes}
    by_spelling |= {name.casefold(): code for code in codes if (name := english_name(code))}
    close = [by_spelling[each] for each in difflib.get_close_matches(language.casefold(), by_spelling, n=4, cutoff=0.5)]
    same_language = [code for code in codes if base_language(code) == base_language(language)]
    return list(dict.fromkeys(same_language + close))


def find_code(language: str | None, codes: Collection[str], side: str) -> str:
    """The one of `codes` that means `language`. `side` is `source`, `target` or `related`, for the messages."""
    if language is None:
        if len(codes) == 1:
            return next(iter(codes))
        raise MissingLanguage(f"The model needs a {side} language. Give --{side}-lang one of {_listed(codes)}.")
    matches = matching_codes(language, codes) or _codes_without_script(language, codes)
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(f"The model has several codes for the {side} language {language}. Use {' or '.join(matches)}.")
    near = _near_codes(language, codes) if len(codes) > _MAX_LISTED else []
    advice = f"The nearest are {_listed(near)}" if near else f"It has {_listed(codes)}"
    raise InputError(f"The model has no {side} language {language}. {advice}.")
