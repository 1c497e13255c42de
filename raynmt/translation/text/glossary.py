"""The user's terminology: reading a glossary, and finding its terms in a sentence."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from raynmt.errors import InputError
from raynmt.storage.location import PathLike
from raynmt.storage.text import normalize
from raynmt.translation.text.words import clean_spaces, fold, split_words


@dataclass(frozen=True)
class Term:
    """A glossary match: the `words` of a sentence must be translated as one of `targets`, preferably the first."""

    words: range
    targets: tuple[str, ...]


@dataclass(frozen=True)
class _Entry:
    source: tuple[str, ...]
    target: str


class Glossary:
    """A term in lower case matches in any case. One with capitals, such as `Apple` or `US`, needs them."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._entries: dict[tuple[str, ...], list[_Entry]] = {}
        self._lengths: dict[str, set[int]] = {}  # Of the terms that start with each word.
        for source, target in pairs:
            words, target = split_words(clean_spaces(normalize(source))), normalize(target)
            if not words or not split_words(target):
                raise InputError(
                    f"The glossary has a blank side in {source!r} -> {target!r}. Fill it in, or remove it."
                )
            key = tuple(map(fold, words))
            self._entries.setdefault(key, []).append(_Entry(tuple(words), target))
            self._lengths.setdefault(key[0], set()).add(len(key))

    def _targets(self, words: Sequence[str], key: tuple[str, ...], ignore_case: bool) -> tuple[str, ...]:
        entries = self._entries.get(key, [])
        exact = [entry for entry in entries if list(entry.source) == list(words)]
        loose = [entry for entry in entries if ignore_case or _has_capitals_of(words, entry.source)]
        return tuple(dict.fromkeys(entry.target for entry in exact or loose))

    def find(self, words: Sequence[str], ignore_case: bool = False) -> list[Term]:
        """The terms among a sentence's words, in order. Of two that overlap, the longer wins."""
        folded, found = tuple(map(fold, words)), []
        for start, word in enumerate(folded):
            for end in (start + length for length in self._lengths.get(word, ()) if start + length <= len(words)):
                if targets := self._targets(words[start:end], folded[start:end], ignore_case):
                    found.append(Term(range(start, end), targets))
        chosen: list[Term] = []
        taken: set[int] = set()
        for term in sorted(found, key=lambda term: -len(term.words)):
            if taken.isdisjoint(term.words):
                chosen.append(term)
                taken.update(term.words)
        return sorted(chosen, key=lambda term: term.words.start)


def _has_capitals_of(words: Sequence[str], term: Sequence[str]) -> bool:
    letters = zip("".join(words), "".join(term), strict=False)
    return all(found.isupper() for found, wanted in letters if wanted.isupper())


GlossaryLike = Glossary | Mapping[str, str] | PathLike | Sequence[PathLike]


def as_glossary(given: GlossaryLike, source_lang: str | None, target_lang: str | None) -> Glossary:
    """A mapping holds the terms themselves. Anything else names a corpus, whose columns the languages select."""
    if isinstance(given, Glossary):
        return given
    if isinstance(given, Mapping):
        if not all(isinstance(side, str) for pair in given.items() for side in pair):
            raise InputError('A glossary maps text to text, as in {"dog": "chien"}.')
        return Glossary(given.items())
    # The readers take a while to import, and most translations need none.
    from raynmt.data.formats.glossaries import read_terms

    return Glossary(read_terms(given, source_lang, target_lang))


def glossary_files(given: GlossaryLike | None) -> list[str]:
    """The files that a glossary is read from, which no output may replace."""
    if given is None or isinstance(given, Glossary | Mapping):
        return []
    from raynmt.data.formats.glossaries import files_of

    return files_of(given)
