"""Pairs from a gettext PO catalogue."""

import gettext
import io
import re
from collections.abc import Iterator

import polib

from raynmt.data.formats.corpus_file import CorpusFile, Pair
from raynmt.data.formats.language_id import other_language_of_msgids
from raynmt.data.formats.language_labels import LanguageFilter, agree, describe
from raynmt.data.formats.notes import log
from raynmt.data.formats.segment_states import FUZZY
from raynmt.errors import InputError
from raynmt.storage.text import Encoding, decode_lines

CHARSET = re.compile(rb'"Content-Type:[^"]*charset=(?!CHARSET)([\w.:-]+)')  # A template has the word CHARSET.
_ESCAPES = re.compile(r"((?:\\[0-7]{1,3}|\\x[0-9a-fA-F]{2})+)|\\.")
_LINE_BREAK = re.compile(r"(?<![ \t])[ \t]*+\n[ \t\n]*+")
_IDENTIFIED_ENTRIES = 1000
STATEMENT = re.compile(r'(msgctxt|msgid|msgid_plural|msgstr|msgstr\[\d\])?\s*("(?:[^"\\]|\\.)*+")')


def read(stream: io.BufferedReader, file: CorpusFile) -> Iterator[Pair]:
    charset = CHARSET.search(stream.peek())
    encoding = Encoding.declared(charset[1].decode()) if charset else file.encoding
    lines = decode_lines(stream, file.name, encoding)
    text = "".join(_clean_line(line, number, encoding.name, file) + "\n" for number, line in enumerate(lines, 1))
    try:
        catalogue = polib.pofile(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{file.name} is not a valid PO file: {error}. Fix it there.") from error

    target_lang = catalogue.metadata.get("Language") or None
    source_lang = catalogue.metadata.get("X-Source-Language") or _language_of_msgids(catalogue, target_lang, file)
    languages = source_lang, target_lang
    log.info("%s: read it as a catalogue from %s", file.name, describe(languages))
    singular_form = _singular_form(catalogue.metadata.get("Plural-Forms", ""))
    language_filter = LanguageFilter(file)
    for entry in catalogue:
        if entry.obsolete:
            file.skipped["obsolete"] += 1
        elif entry.msgid and file.keeps(FUZZY if "fuzzy" in entry.flags else None):  # A header has a blank msgid.
            for source, target in _entry_pairs(entry, singular_form):
                if not target.strip():
                    file.skipped["untranslated"] += 1
                    continue
                texts = (source, target) if file.options.as_stored else (_unindented(source), _unindented(target))
                if pair := language_filter.select(texts, languages):
                    yield pair
    language_filter.check_any_accepted()


def _unindented(text: str) -> str:
    """Join the lines of a message. One that was extracted from a template has its indentation after each line break."""
    return _LINE_BREAK.sub(" ", text) if "\n" in text else text


def _language_of_msgids(catalogue: polib.POFile, target_lang: str | None, file: CorpusFile) -> str | None:
    """The source language. By gettext's convention it is English, unless language identification shows otherwise."""
    first, second = file.languages
    if file.options.every_language:
        likely = first if first and not (target_lang and agree((target_lang, None), file.languages)) else "en"
        return other_language_of_msgids([entry.msgid for entry in catalogue[:_IDENTIFIED_ENTRIES]], likely) or likely
    is_reversed = bool(target_lang and first) and not agree((None, target_lang), file.languages)
    wanted = second if is_reversed else first
    if wanted is None:
        return None
    found = other_language_of_msgids([entry.msgid for entry in catalogue[:_IDENTIFIED_ENTRIES]], wanted)
    if found is None:
        return wanted
    if is_reversed or agree((target_lang, found), file.languages):
        return found
    raise InputError(
        f"{file.name}: its msgids seem to be in {found}, not in {wanted}. If they are in {wanted}, add the line "
        f'"X-Source-Language: {wanted}\\n" to its header. Otherwise give another file'
        f"{file.or_set_languages(found, second)}"
    )


def _clean_line(line: str, number: int, encoding: str, file: CorpusFile) -> str:
    """Validate and rewrite a line for polib, which would accept a truncated string and would split lines at U+2028."""
    line = " ".join(line.splitlines()).strip()
    if line.startswith("#,"):
        return f"#, {line[2:].strip()}"
    if line.startswith("#~") and not line.startswith("#~|") and line[2:].strip():
        return f"#~ {line[2:].strip()}"
    if not line or line.startswith("#"):
        return ""
    statement = STATEMENT.fullmatch(line)
    if statement is None:
        raise InputError(f"{file.name}, line {number}: expected a PO keyword and a whole quoted string. Fix it there.")
    try:
        string = _ESCAPES.sub(lambda match: _decode_escapes(match, encoding), statement[2])
    except ValueError as error:
        raise InputError(f"{file.name}, line {number}: its escapes are not valid {encoding}. Fix it there.") from error
    return f"{statement[1] or ''} {string}"


def _decode_escapes(match: re.Match[str], encoding: str) -> str:
    """Decode the octal and hexadecimal bytes that `msgcat --escape` writes. polib knows only the other escapes."""
    if match[1] is None:
        return match[0]
    codes = [int(code[1:], 16) if code.startswith("x") else int(code, 8) for code in match[1].split("\\")[1:]]
    return " ".join(bytes(codes).decode(encoding).replace("\\", "\\\\").replace('"', '\\"').splitlines()) or " "


def _singular_form(plural_forms: str) -> int:
    """The index of the plural form for a count of one. It is not always 0: Arabic's first form is for zero."""
    formula = plural_forms.partition("plural=")[2].partition(";")[0]
    try:
        return int(gettext.c2py(formula)(1))
    except (ValueError, SyntaxError, ArithmeticError):  # The header is missing, or is still the template's.
        return 0


def _entry_pairs(entry: polib.POEntry, singular_form: int) -> list[Pair]:
    """Pair `msgid` with the singular form, and `msgid_plural` with each other form. A single form serves for both."""
    if not entry.msgid_plural:
        return [(entry.msgid, entry.msgstr)]
    forms = dict(sorted(entry.msgstr_plural.items()))
    singular = forms.pop(singular_form, "")
    plurals = list(dict.fromkeys(forms.values())) or [singular]
    return [(entry.msgid, singular), *((entry.msgid_plural, plural) for plural in plurals)]
