"""A PO catalogue, or a POT template, whose empty translations are filled."""

import codecs
import functools
import re
from collections.abc import Iterator

from raynmt.config.languages import language_of
from raynmt.data.formats.language_id import other_language_of_msgids
from raynmt.data.formats.po import CHARSET
from raynmt.documents.content import text_of
from raynmt.documents.document import (
    NOTE_AUTHOR,
    UNKNOWN_LANGUAGES,
    Document,
    Edit,
    Languages,
    Translations,
    language_tag,
)
from raynmt.documents.po.directives import Directives
from raynmt.documents.po.messages import Message, source_of_form
from raynmt.documents.po.plurals import ENGLISH_RULE, counts_of_forms, usual_rule
from raynmt.documents.po.syntax import WIDTH, Entry, format_field, read_entries
from raynmt.documents.segments import Translation

_HEADER_FIELD = re.compile(r"^([\w-]+):[ \t]*(.*)$", re.MULTILINE)
_NOT_PROSE = ("translator-credits", "translator_credits")  # GNOME's entry for the translators' own names.
_NOTE = f"# {NOTE_AUTHOR}: "
_ORIGINS = {"memory": "from the translation memory", "adapted": "adapted from the translation memory"}
_UTF8 = "text/plain; charset=UTF-8"


def declared_charset(data: bytes) -> str | None:
    found = CHARSET.search(data)
    return found[1].decode() if found else None


def _has_empty_forms(entry: Entry) -> bool:
    return "msgid_plural" in entry.fields and not all(target.value for target in entry.targets)


class Catalogue(Document):
    def __init__(self, text: str, name: str, languages: Languages = UNKNOWN_LANGUAGES) -> None:
        super().__init__(text, name, languages)
        self._charset = declared_charset(text.encode())
        entries = list(read_entries(text, self._charset or "utf-8", self._error))
        self._header = next((entry for entry in entries if entry.is_header), None)
        self._entries = [entry for entry in entries if entry is not self._header]
        self._header_offset = self._header.fields["msgstr"].start if self._header else 0
        fields = _HEADER_FIELD.findall(self._header.fields["msgstr"].value if self._header else "")
        self._stated = {key.lower(): value.strip() for key, value in fields}
        self._new_fields: dict[str, str] = {} if self._charset else {"Content-Type": _UTF8}
        self._read_languages()
        self._read_plural_rule()
        self._pending: list[tuple[Entry, dict[int, Message]]] = []
        for entry in self._entries:
            if messages := self._messages(entry):
                self._pending.append((entry, messages))
            else:
                self.kept += 1

    def _read_languages(self) -> None:
        source, target = self._stated.get("x-source-language"), self._stated.get("language")
        read = self.languages.source
        if not source and read and language_of(read) not in ("en", None):  # By convention, msgids are in English.
            source = other_language_of_msgids([entry.fields["msgid"].value for entry in self._entries[:1000]], read)
        self._check_languages(self._header_offset, source, target)
        self._target = target or self.languages.target
        if not target and self._target:
            self._new_fields["Language"] = language_tag(self._target).replace("-", "_")

    def _read_plural_rule(self) -> None:
        """The header's rule counts, unless it is missing, or is English's in a template, as some tools write it."""
        rule, usual = self._stated.get("plural-forms", ""), usual_rule(self._target or "")
        is_blank, is_needed = not rule or "INTEGER" in rule, any(map(_has_empty_forms, self._entries))
        has_translations = any(target.value for entry in self._entries for target in entry.targets)
        is_template = not self._stated.get("language") and not has_translations
        try:
            counts = [] if is_blank or not (is_needed or is_template) else counts_of_forms(rule)
        except ValueError as error:
            raise self._error(self._header_offset, f"Plural-Forms is not valid: {error}. Fix it there.") from None
        is_replaced = bool(is_needed or rule) if is_blank else is_template and counts == counts_of_forms(ENGLISH_RULE)
        if is_replaced and usual:
            self._new_fields["Plural-Forms"], counts = usual, counts_of_forms(usual)
        elif is_blank and is_needed:
            advice = f'Add it to the header, as in "Plural-Forms: {ENGLISH_RULE}\\n".'
            raise self._error(self._header_offset, f"the target's rule for plurals is not known. {advice}")
        elif is_blank and rule:
            self._new_fields["Plural-Forms"] = ""  # msgfmt refuses the template's line.
        self._counts_of_forms = counts

    def _messages(self, entry: Entry) -> dict[int, Message]:
        """A message for each empty msgstr, by its index. A fuzzy translation is someone's work, and stays."""
        msgid, plural = entry.fields["msgid"], entry.fields.get("msgid_plural")
        filled = {index for index, target in enumerate(entry.targets) if target.value}
        if not msgid.value or msgid.value in _NOT_PROSE or len(filled) == len(entry.targets):
            return {}
        directives, add = Directives(entry.flags), functools.partial(self._add, offset=msgid.start)
        if plural is None:
            return {0: Message(msgid.value, directives, add)}
        forms = [source_of_form(msgid.value, plural.value, counts, directives) for counts in self._counts_of_forms]
        sources = [source for source, _ in forms]
        return {
            index: Message(source, directives, add, count, is_shared=sources.count(source) > 1)
            for index, (source, count) in enumerate(forms)
            if index not in filled
        }

    def _edits(self, translations: Translations) -> Iterator[Edit]:
        edits = [edit for entry, messages in self._pending for edit in self._entry_edits(entry, messages, translations)]
        new_fields = dict(self._new_fields)
        try:
            codecs.encode("".join(edit.text for edit in edits), self._charset or "utf-8")
        except (UnicodeEncodeError, LookupError):  # PO has no escape for a character that its charset lacks.
            new_fields["Content-Type"], self.new_encoding = _UTF8, "utf-8"
        if new_fields:
            yield from self._header_edits(new_fields)
        yield from edits

    def _lines(self, lines: list[str]) -> str:
        return "".join(line + self._newline for line in lines)

    def _without_line(self, start: int, end: int) -> Edit:
        return Edit(start, end + (2 if self.text.startswith("\r\n", end) else 1), "")

    def _header_edits(self, new_fields: dict[str, str]) -> Iterator[Edit]:
        if self._header is None:
            fields = {"MIME-Version": "1.0", "Content-Transfer-Encoding": "8bit"} | new_fields
            value = "".join(f"{key}: {each}\n" for key, each in fields.items())
            yield Edit(0, 0, self._lines(['msgid ""', *format_field("msgstr", value), ""]))
            return
        old = self._header.fields["msgstr"]
        value = old.value if old.value.endswith("\n") or not old.value else old.value + "\n"
        for key, each in new_fields.items():
            line = f"{key}: {each}\n" if each else ""
            value, count = re.subn(rf"(?im)^{key}:.*\n", line, value)
            value += "" if count else line
        yield Edit(old.start, old.end, self._newline.join(format_field("msgstr", value)))
        if "Language" in new_fields:  # The template is now a catalogue. Babel would not compile one that is fuzzy.
            yield from (self._without_line(c.start, c.end) for c in self._header.comments if c.value == "#, fuzzy")

    def _entry_edits(self, entry: Entry, messages: dict[int, Message], translations: Translations) -> Iterator[Edit]:
        chosen = {index: message.choose(translations) for index, message in messages.items()}
        is_rejected = any(each.is_rejected for each in chosen.values())  # A program would show an empty form.
        origins = [] if is_rejected else [_ORIGINS[each.origin] for each in chosen.values() if each.origin in _ORIGINS]
        notes = dict.fromkeys([*origins, *(note for each in chosen.values() for note in each.notes)])
        yield Edit(entry.start, entry.start, self._lines([_NOTE + note for note in notes]))
        yield from (self._without_line(each.start, each.end) for each in entry.comments if each.value.startswith(_NOTE))
        # A memory knows neither contexts nor which plural form a unit is.
        is_ambiguous = "msgctxt" in entry.fields or any(message.is_shared for message in messages.values())
        if not is_rejected and (is_ambiguous or any(each.needs_review for each in chosen.values())):
            yield from self._fuzzy_edits(entry)
        yield from self._target_edits(entry, dict.fromkeys(chosen, Translation([])) if is_rejected else chosen)

    def _fuzzy_edits(self, entry: Entry) -> Iterator[Edit]:
        if "fuzzy" in entry.flags:
            return
        if flags := next((each for each in entry.comments if each.value.startswith("#,")), None):
            yield Edit(flags.start, flags.end, f"#, fuzzy{flags.value[1:]}".rstrip(","))
        else:
            previous = [each for each in entry.comments if each.value.startswith("#|")]
            start = [*previous, *entry.fields.values()][0].start
            yield Edit(start, start, self._lines(["#, fuzzy"]))

    def _target_edits(self, entry: Entry, chosen: dict[int, Translation]) -> Iterator[Edit]:
        """A template has two forms, so forms are added and removed too."""
        msgid, old, is_plural = entry.fields["msgid"], entry.targets, "msgid_plural" in entry.fields
        strings = self.text[msgid.start : msgid.end].splitlines()
        is_wrapped = not any(len(line) > WIDTH and " " in line.partition('"')[2].rstrip(' "') for line in strings)
        forms, written = len(self._counts_of_forms) if is_plural else 1, []
        for index in range(max([forms, *(index + 1 for index, each in enumerate(old) if each.value)])):
            if index in chosen:
                keyword = f"msgstr[{index}]" if is_plural else "msgstr"
                written += format_field(keyword, text_of(chosen[index].content), is_wrapped)
            else:
                written.append(self.text[old[index].start : old[index].end])
        yield Edit(old[0].start, old[-1].end, self._newline.join(written))
