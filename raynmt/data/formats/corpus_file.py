"""What every reader is given beside the bytes: the file's settings, and the means to report on it."""

from collections import Counter
from dataclasses import dataclass, field

from raynmt.config.languages import parse_language
from raynmt.config.schema import TableCorpus
from raynmt.data.formats.marks import MARKS
from raynmt.data.formats.notes import list_counts, log
from raynmt.data.formats.options import Origin, ReadOptions
from raynmt.errors import InputError
from raynmt.storage.text import ONLY_UTF8, Encoding

Pair = tuple[str, str]
Languages = tuple[str | None, str | None]  # Of a pair's two sides. None is a language that is not given.


@dataclass(frozen=True)
class CorpusFile:
    name: str
    """The file, for messages."""
    spec: TableCorpus
    """The corpus as the config gives it. `spec.file` may be a glob."""
    options: ReadOptions
    takes_settings: bool = True
    """False for a corpus that cannot be written as `{file, columns, ...}`."""
    passed_over: Counter[str] = field(default_factory=Counter)
    """Readers count here, by reason, whatever gives no pair."""
    first_labels: dict[int, str] = field(default_factory=dict)
    """The first label with a script that was taken for side 0 and for side 1. All files of a corpus share it."""

    @property
    def origin(self) -> Origin:
        return self.options.origin

    @property
    def languages(self) -> Languages:
        return self.options.source_lang, self.options.target_lang

    @property
    def encoding(self) -> Encoding:
        """The encoding of a format that does not state its own."""
        return Encoding.from_config(self.options.encoding) if self.origin.option_name("encoding") else ONLY_UTF8

    def override(self, **settings: object) -> str:
        """How to name this corpus with these settings changed. None removes one."""
        spec = self.spec.model_dump() | settings
        return self.origin.set_corpus({name: value for name, value in spec.items() if value is not None})

    def set_languages(self, source_lang: str | None, target_lang: str | None) -> str | None:
        """How to give this corpus these languages, or None where the user cannot choose them."""
        languages = {"source_lang": source_lang, "target_lang": target_lang}
        return self.origin.set_languages({name: code for name, code in languages.items() if code})

    def or_set_languages(self, source_lang: str | None, target_lang: str | None) -> str:
        """The end of a sentence such as "Give another file", which offers these languages if the user can set them."""
        setting = self.set_languages(source_lang, target_lang)
        return f", or set {setting}" if setting else "."

    def ambiguous(self, cause: str, **settings: object) -> InputError:
        """An error that advises the likeliest settings."""
        return InputError(f"{self.name}: {cause}, as in {self.override(**settings)}")

    def check_scripts(self, labels: Languages) -> None:
        """Call this with the labels of the sides that are taken. A bare `zh` may be in either script, but not both."""
        for side, label in enumerate(labels):
            if not label or not (script := parse_language(label).written_in):
                continue
            first = self.first_labels.setdefault(side, label)
            if (language := parse_language(first)).written_in != script:
                advised = list(self.languages)
                advised[side] = f"{language.language}-{language.written_in}"
                setting = self.set_languages(*advised)
                cure = f"Name one, as in {setting}" if setting else "Give a file with one of them."
                raise InputError(
                    f"{self.name}: the corpus has both {first} and {label}, which are in different scripts. {cure}"
                )

    def takes(self, mark: str | None) -> bool:
        """Whether a segment with one of `marks.MARKS`, or with none, gives a pair. If it does not, it is counted."""
        own = self.spec.keep_unconfirmed
        if mark is None or (self.options.keep_unconfirmed if own is None else own):
            return True
        self.passed_over[mark] += 1
        return False

    def report_passed_over(self, found_pairs: bool) -> None:
        counts, advice = list_counts(self.passed_over), ""
        if marks := [mark for mark in MARKS if self.passed_over[mark]]:
            setting = self.origin.set_option("keep_unconfirmed", True)
            if setting is None and self.takes_settings:
                setting = self.override(keep_unconfirmed=True)
            advice = f". To take in the {' and '.join(marks)} ones, set {setting}" if setting else ""
        is_whole_corpus = not any(character in self.spec.file for character in "*?[")
        if counts and not found_pairs and is_whole_corpus:
            cure = f"Give a file with finished translations{advice or '.'}"
            raise InputError(f"{self.name} has no pairs, only {counts}. {cure}")
        if counts:
            log.warning("%s: passed over %s%s", self.name, counts, advice, extra={"passed_over": self.passed_over})
