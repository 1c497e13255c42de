"""What every reader is given besides the bytes: the file's settings, and the means to count and report problems."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from raynmt.config.languages import parse_language
from raynmt.config.schema import TableCorpus
from raynmt.data.formats.notes import list_counts, log
from raynmt.data.formats.options import Origin, ReadOptions
from raynmt.data.formats.segment_states import STATUSES
from raynmt.errors import InputError
from raynmt.storage.text import ONLY_UTF8, Encoding

Pair = tuple[str, str]
Languages = tuple[str | None, str | None]  # The source's and the target's language. None is unknown.


class DatedPair(tuple[str, str]):
    """A pair whose file says when it was last changed. `date` has the digits from the year down to the second."""

    date: str


class Unit(tuple[str, str]):
    """One sentence in any number of languages: `texts`, and their language `labels`.

    As a pair it is its first two texts that are not blank, so it passes the checks that all pairs pass. A unit that
    `is_one_way` is not to be read backwards.
    """

    labels: tuple[str, ...]
    texts: tuple[str, ...]
    is_one_way: bool

    @classmethod
    def of(cls, labels: Sequence[str], texts: Sequence[str], is_one_way: bool = False) -> Self:
        unit = cls([*filter(str.strip, texts), "", ""][:2])
        unit.labels, unit.texts, unit.is_one_way = tuple(labels), tuple(texts), is_one_way
        return unit


@dataclass(frozen=True)
class CorpusFile:
    name: str
    """The file's name in messages."""
    spec: TableCorpus
    """The corpus as the user gave it. `spec.file` may be a glob."""
    options: ReadOptions
    accepts_settings: bool = True
    """False for a corpus that cannot be written as `{file, columns, ...}`."""
    skipped: Counter[str] = field(default_factory=Counter)
    """The number of entries that gave no pair, by reason. Readers add to it."""
    first_labels: dict[int, str] = field(default_factory=dict)
    """For side 0 and side 1, the first language label that implied a script. All files of a corpus share this."""

    @property
    def origin(self) -> Origin:
        return self.options.origin

    @property
    def languages(self) -> Languages:
        return self.options.source_lang, self.options.target_lang

    @property
    def reads_every_language(self) -> bool:
        """`columns` selects two languages even under `data.directions`."""
        return self.options.every_language and not self.spec.columns

    @property
    def encoding(self) -> Encoding:
        """The encoding of a format that does not state its own."""
        return Encoding.from_config(self.options.encoding) if self.origin.option_name("encoding") else ONLY_UTF8

    def override(self, **settings: object) -> str:
        """The text with which the user would name this corpus with these settings changed. None removes a setting."""
        spec = self.spec.model_dump() | settings
        return self.origin.set_corpus({name: value for name, value in spec.items() if value is not None})

    def set_languages(self, source_lang: str | None, target_lang: str | None) -> str | None:
        """The text with which the user would set these languages, or None if the user cannot choose them."""
        languages = {"source_lang": source_lang, "target_lang": target_lang}
        return self.origin.set_languages({name: code for name, code in languages.items() if code})

    def or_set_languages(self, source_lang: str | None, target_lang: str | None) -> str:
        """The end of a sentence such as "Give another file", which offers these languages if the user can set them."""
        setting = self.set_languages(source_lang, target_lang)
        return f", or set {setting}" if setting else "."

    def ambiguous(self, cause: str, **settings: object) -> InputError:
        """An error for a file that can be read in several ways, which suggests the likeliest settings."""
        return InputError(f"{self.name}: {cause}, as in {self.override(**settings)}")

    def check_scripts(self, labels: Languages) -> None:
        """Refuse a corpus that mixes scripts on one side. Readers call this with the labels of the sides that they use.

        A bare `zh` matches both `zh-CN` and `zh-TW`, but one corpus must not have both.
        """
        for side, label in enumerate(labels):
            if not label or not (script := parse_language(label).written_in):
                continue
            first = self.first_labels.setdefault(side, label)
            if (language := parse_language(first)).written_in != script:
                advised = list(self.languages)
                advised[side] = f"{language.language}-{language.written_in}"
                setting = self.set_languages(*advised)
                advice = f"Name one, as in {setting}" if setting else "Give a file with one of them."
                raise InputError(
                    f"{self.name}: the corpus has both {first} and {label}, which are in different scripts. {advice}"
                )

    def keeps(self, status: str | None) -> bool:
        """Whether to keep a segment whose status is one of `STATUSES`, or None. One that is not kept is counted."""
        own = self.spec.keep_unconfirmed
        if status is None or (self.options.keep_unconfirmed if own is None else own):
            return True
        self.skipped[status] += 1
        return False

    def report_skipped(self, found_pairs: bool) -> None:
        """Log what was skipped, or refuse a corpus in which everything was."""
        counts, advice = list_counts(self.skipped), ""
        if statuses := [status for status in STATUSES if self.skipped[status]]:
            setting = self.origin.set_option("keep_unconfirmed", True)
            if setting is None and self.accepts_settings:
                setting = self.override(keep_unconfirmed=True)
            advice = f". To keep the {' and '.join(statuses)} ones, set {setting}" if setting else ""
        is_whole_corpus = not any(character in self.spec.file for character in "*?[")
        if counts and not found_pairs and is_whole_corpus:
            suggestion = f"Give a file with finished translations{advice or '.'}"
            raise InputError(f"{self.name} has no pairs, only {counts}. {suggestion}")
        if counts:
            log.warning("%s: skipped %s%s", self.name, counts, advice, extra={"skipped": self.skipped})
