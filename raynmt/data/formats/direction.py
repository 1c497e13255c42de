"""Choosing and turning pairs by the languages that a file gives for them."""

from raynmt.config.languages import is_language
from raynmt.data.formats.corpus_file import CorpusFile, Languages, Pair
from raynmt.data.formats.notes import log
from raynmt.errors import InputError


def agree(found: Languages, wanted: Languages) -> bool:
    return all(not label or not code or is_language(label, code) for label, code in zip(found, wanted, strict=True))


def describe(languages: Languages) -> str:
    return " to ".join(language or "an unnamed language" for language in languages)


class LanguageFilter:
    """Keeps the pairs in the config's languages, source first. Where the config has none, the first pair's count."""

    def __init__(self, file: CorpusFile) -> None:
        self._file = file
        self._wanted: Languages = file.languages
        self._is_reversed: dict[Languages, bool | None] = {}  # None marks other languages.

    def accepts(self, languages: Languages) -> bool:
        if languages not in self._is_reversed:
            self._is_reversed[languages] = self._decide(languages)
        return self._is_reversed[languages] is not None

    def _decide(self, languages: Languages) -> bool | None:
        for is_reversed in (False, True):
            source, target = (languages[1], languages[0]) if is_reversed else languages
            if agree((source, target), self._wanted):
                self._file.check_scripts((source, target))
                self._wanted = (self._wanted[0] or source, self._wanted[1] or target)
                if is_reversed:
                    log.info("%s: turned round the pairs from %s", self._file.name, describe(languages))
                return is_reversed
        return None

    def select(self, pair: Pair, languages: Languages) -> Pair | None:
        """The pair, turned round if need be. One in other languages is counted, and gives None."""
        if not self.accepts(languages):
            self._file.passed_over[f"from {describe(languages)}"] += 1
            return None
        return (pair[1], pair[0]) if self._is_reversed[languages] else pair

    def check_any_accepted(self) -> None:
        """Call this at the end of the file."""
        if not self._is_reversed or any(each is not None for each in self._is_reversed.values()):
            return
        found = list(self._is_reversed)
        source, target = found[0]
        advice = self._file.or_set_languages(source or self._wanted[0], target or self._wanted[1])
        raise InputError(
            f"{self._file.name} has no pairs from {describe(self._wanted)}, only from "
            f"{', '.join(map(describe, found[:8]))}. Give another file{advice}"
        )
