"""What every reader is given beside the bytes: the file's settings, and the means to report on it."""

import logging
from collections import Counter
from dataclasses import dataclass, field

from raynmt.advice import override
from raynmt.config.schema import DataConfig, TableCorpus
from raynmt.errors import InputError

log = logging.getLogger(__name__)
Pair = tuple[str, str]


@dataclass(frozen=True)
class CorpusFile:
    name: str
    """The file, for messages."""
    spec: TableCorpus
    """The corpus as the config gives it. `spec.file` may be a glob."""
    data: DataConfig
    key: str
    """Where the config has the corpus, such as `data.valid`."""
    takes_settings: bool = True
    """False for a corpus that cannot be written as `{file, columns, ...}`."""
    passed_over: Counter[str] = field(default_factory=Counter)
    """Readers count here, by reason, whatever gives no pair."""

    def override(self, **settings: object) -> str:
        """The command-line argument that names this corpus with these settings changed. None removes one."""
        spec = self.spec.model_dump() | settings
        return override(self.key, {name: value for name, value in spec.items() if value is not None})

    def ambiguous(self, cause: str, **settings: object) -> InputError:
        """An error that advises the likeliest settings."""
        return InputError(f"{self.name}: {cause}, as in {self.override(**settings)}")

    def report_passed_over(self, found_pairs: bool) -> None:
        counts = ", ".join(f"{count:,} {reason}" for reason, count in self.passed_over.items() if count)
        is_whole_corpus = not any(character in self.spec.file for character in "*?[")
        if counts and not found_pairs and is_whole_corpus:
            raise InputError(f"{self.name} has no pairs, only {counts}. Give a file with finished translations.")
        if counts:
            log.warning("%s: passed over %s", self.name, counts)


def language_overrides(source_lang: str, target_lang: str) -> str:
    return f"{override('data.source_lang', source_lang)} {override('data.target_lang', target_lang)}"
