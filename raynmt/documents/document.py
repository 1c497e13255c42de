"""The interface of every format."""

import abc
import bisect
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from raynmt.config.languages import is_language, language_of, parse_language
from raynmt.documents.content import Code
from raynmt.documents.segments import Result, Segment, Translation
from raynmt.errors import InputError
from raynmt.translation.text.checks.checker import TranslationWarning

LINE_END = re.compile(r"\r\n|\r|\n")

NOTE_AUTHOR = "raynmt"

Translate = Callable[[list[str]], Sequence[Result]]
"""Gives a result for each line."""
Translations = dict[Segment, Translation]


@dataclass(frozen=True)
class Languages:
    """What the model reads and writes, where it says so."""

    source: str | None = None
    target: str | None = None


UNKNOWN_LANGUAGES = Languages()


@dataclass(frozen=True)
class Edit:
    """`text` replaces the document's characters from `start` to `end`."""

    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Written:
    text: str
    warnings: list[tuple[int, TranslationWarning]]
    """Each with the line of the source document on which its segment starts."""
    translations: Translations
    """Those that the document has used or rejected, in its order."""


def language_tag(label: str) -> str:
    """The tag of BCP 47 for a model's language: `pt_BR` -> `pt-BR`, and `fra_Latn` -> `fr`."""
    language = parse_language(label)
    usual_script = replace(language, script=None, is_name=False).written_in
    script = language.script if language.script != usual_script or language.language == "zh" else None
    return "-".join(filter(None, [language.language, script, language.region]))


def splice(text: str, edits: Iterable[Edit]) -> str:
    """The edits must not overlap. Insertions at one place keep their order."""
    parts, done = [], 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        assert done <= edit.start <= edit.end
        parts += [text[done : edit.start], edit.text]
        done = edit.end
    return "".join([*parts, text[done:]])


class Document(abc.ABC):
    """A parsed document. Translate its `lines`, and pass the results to `write`.

    A format parses in `__init__`, where it adds its segments, and raises an InputError if the text is malformed.
    """

    def __init__(self, text: str, name: str, languages: Languages = UNKNOWN_LANGUAGES) -> None:
        self.text, self.name, self.languages = text, name, languages
        self.stated = UNKNOWN_LANGUAGES
        """The first languages that the document itself names."""
        self.segments: list[Segment] = []
        self.kept = 0
        """The number of units that stay as they are, since they are translated or locked."""
        self.new_encoding: str | None = None
        """Set by `write` if the text now declares another encoding than it did."""

    @abc.abstractmethod
    def _edits(self, translations: Translations) -> Iterable[Edit]:
        """The changes to the text. It updates `translations` where it adds a warning, or does not use one."""

    @property
    def lines(self) -> list[str]:
        return list(dict.fromkeys(segment.line for segment in self.segments if segment.line))

    def write(self, results: Sequence[Result]) -> Written:
        by_line = {"": Result("")} | dict(zip(self.lines, results, strict=True))
        translations = {segment: segment.read(by_line[segment.line]) for segment in self.segments}
        text = splice(self.text, self._edits(translations))
        used = sorted(filter(lambda segment: segment.line, translations), key=lambda segment: segment.line_number)
        warnings = [(segment.line_number, warning) for segment in used for warning in translations[segment].warnings]
        return Written(text, list(dict.fromkeys(warnings)), {segment: translations[segment] for segment in used})

    def translate(self, translate: Translate) -> Written:
        return self.write(translate(self.lines))

    def _add(self, content: Iterable[str | Code], offset: int, flows: bool = False) -> Segment:
        self.segments.append(segment := Segment(content, self._line_number(offset), flows))
        return segment

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(found.end() for found in LINE_END.finditer(self.text))]

    @cached_property
    def _newline(self) -> str:
        found = LINE_END.search(self.text)
        return found[0] if found else "\n"

    def _line_number(self, offset: int) -> int:
        return bisect.bisect(self._line_starts, offset)

    def _error(self, offset: int, message: str) -> InputError:
        return InputError(f"{self.name}, line {self._line_number(offset)}: {message}")

    def _is_foreign(self, label: str | None) -> bool:
        """Whether the label names a language that the model does not read. It reads every region's variety."""
        own, read = language_of(label or ""), language_of(self.languages.source or "")
        return bool(own and read and not is_language(own, read))

    def _check_languages(self, offset: int, source: str | None, target: str | None = None) -> None:
        """Refuse a document that states other languages than the model's."""
        known_source, known_target = (each if each and language_of(each) else None for each in (source, target))
        self.stated = Languages(self.stated.source or known_source, self.stated.target or known_target)
        advice = "Choose its languages with --source-lang and --target-lang, use another model, or correct the file."
        if self._is_foreign(source):
            raise self._error(
                offset, f"its source is in {source}, but the model reads {self.languages.source}. {advice}"
            )
        written = self.languages.target
        if target and written and language_of(target) and not is_language(written, target):
            raise self._error(offset, f"it asks for {target}, but the model writes {written}. {advice}")
