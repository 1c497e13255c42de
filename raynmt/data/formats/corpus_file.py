"""What every reader is given beside the bytes: the file's settings, and the means to report on it."""

from collections import Counter
from dataclasses import dataclass, field

from raynmt.config.languages import parse_language
from raynmt.config.schema import DataConfig, TableCorpus, ValidationSet
from raynmt.data.formats.marks import MARKS
from raynmt.data.formats.notes import list_counts, log
from raynmt.errors import InputError, shell_override

Pair = tuple[str, str]
Languages = tuple[str | None, str | None]  # Of a pair's two sides. None is a language that is not given.
GLOSSARY = "--glossary"


@dataclass(frozen=True)
class CorpusFile:
    name: str
    """The file, for messages."""
    spec: TableCorpus
    """The corpus as the config gives it. `spec.file` may be a glob."""
    data: DataConfig
    """Its `source_lang` and `target_lang` are this corpus's own."""
    key: str
    """Where the config has the corpus, such as `data.valid`, or else the command's option."""
    takes_settings: bool = True
    """False for a corpus that cannot be written as `{file, columns, ...}`."""
    passed_over: Counter[str] = field(default_factory=Counter)
    """Readers count here, by reason, whatever gives no pair."""
    first_labels: dict[int, str] = field(default_factory=dict)
    """The first label with a script that was taken for side 0 and for side 1. All files of a corpus share it."""

    @property
    def is_glossary(self) -> bool:
        return self.key == GLOSSARY

    @property
    def languages(self) -> Languages:
        return self.data.source_lang, self.data.target_lang

    def override(self, **settings: object) -> str:
        """The command-line argument that names this corpus with these settings changed. None removes one."""
        spec = self.spec.model_dump() | settings
        return shell_override(self.key, {name: value for name, value in spec.items() if value is not None})

    def language_overrides(self, source_lang: str | None, target_lang: str | None) -> str:
        """The command-line arguments that give this corpus these languages."""
        languages = {"source_lang": source_lang, "target_lang": target_lang}
        languages = {name: code for name, code in languages.items() if code}
        entry = self.key.removesuffix(".corpus")
        named_set = self.data.valid_sets.get(entry.removeprefix("data.valid_sets."))
        if named_set is not None and not isinstance(named_set, ValidationSet):
            return shell_override(entry, ValidationSet(corpus=named_set).model_dump(exclude_none=True) | languages)
        owner = "data" if entry == self.key else entry
        return " ".join(shell_override(f"{owner}.{name}", code) for name, code in languages.items())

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
                raise InputError(
                    f"{self.name}: the corpus has both {first} and {label}, which are in different scripts. "
                    f"Name one, as in {self.language_overrides(*advised)}"
                )

    def takes(self, mark: str | None) -> bool:
        """Whether a segment with one of `marks.MARKS`, or with none, gives a pair. If it does not, it is counted."""
        own = self.spec.keep_unconfirmed
        if mark is None or (self.data.keep_unconfirmed if own is None else own):
            return True
        self.passed_over[mark] += 1
        return False

    def report_passed_over(self, found_pairs: bool) -> None:
        counts, advice = list_counts(self.passed_over), ""
        if marks := [mark for mark in MARKS if self.passed_over[mark]]:
            is_option = self.key.startswith("--") and self.takes_settings
            setting = (
                self.override(keep_unconfirmed=True) if is_option else shell_override("data.keep_unconfirmed", True)
            )
            advice = f". To take in the {' and '.join(marks)} ones, set {setting}"
        is_whole_corpus = not any(character in self.spec.file for character in "*?[")
        if counts and not found_pairs and is_whole_corpus:
            cure = f"Give a file with finished translations{advice or '.'}"
            raise InputError(f"{self.name} has no pairs, only {counts}. {cure}")
        if counts:
            log.warning("%s: passed over %s%s", self.name, counts, advice, extra={"passed_over": self.passed_over})
