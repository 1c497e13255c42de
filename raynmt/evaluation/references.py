"""Reading a test set, in any form that a corpus may have, and a system's translations of it."""

import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from raynmt.config.directions import Direction
from raynmt.config.schema import Corpus, HubCorpus
from raynmt.data.formats import BILINGUAL_EXTENSIONS, notes, read_pairs
from raynmt.data.formats.multiway import read_rows
from raynmt.data.formats.options import Argument, Flag, Origin, ReadOptions, parse_corpus
from raynmt.data.paths import expand, is_builtin, named_by
from raynmt.data.preparation.directions.languages import LanguageNames
from raynmt.errors import InputError, is_command_line
from raynmt.storage.archives import COMPRESSIONS, split_archive, split_extension
from raynmt.storage.location import Location, PathLike
from raynmt.storage.text import normalize, read_aligned, read_lines

log = logging.getLogger(__name__)

NamedSet = PathLike | Sequence[PathLike] | Mapping[str, object]
"""A test set as `data.test` would name it: one file, two aligned files, or a mapping such as `{file, columns}`."""

_MARKUP_EXTENSIONS = {".sgm", ".sgml", ".xml"}


@dataclass(frozen=True)
class SetLanguages:
    source: str | None = None
    target: str | None = None


@dataclass(frozen=True)
class References:
    """`targets` has a list of sentences for each reference. `sources` is None where only references were given.

    The origins name the text in messages, and `files` are all that was read.
    """

    sources: list[str] | None
    targets: list[list[str]]
    source_origin: str
    target_origins: list[str]
    files: list[Location]

    def __len__(self) -> int:
        return len(self.targets[0])


def _test_set_option() -> Origin:
    if is_command_line():
        return Flag("--test-set", has_language_flags=True)
    return Argument("test_set", has_language_arguments=True)


def _extension(file: PathLike) -> str:
    """The extension of the file's content, without that of its compression: `test.tmx.gz` -> `.tmx`."""
    stem, extension = split_extension(os.fspath(file).partition("?")[0])
    return split_extension(stem)[1] if extension in COMPRESSIONS else extension


def _files_of(corpus: Corpus) -> list[Location]:
    if isinstance(corpus, HubCorpus) or (isinstance(corpus, str) and is_builtin(corpus)):
        return []
    return [split_archive(file)[0] for pattern in named_by(corpus) for file in expand(pattern)]


def _parse(named: NamedSet) -> tuple[Corpus, Origin]:
    if isinstance(named, list | tuple) and len(named) == 1:
        (named,) = named
    origin = _test_set_option()
    return parse_corpus(named, origin.name), origin


def read_in_directions(named: NamedSet, directions: Sequence[Direction]) -> dict[Direction, References]:
    """The set's text in each of these directions that it has. It is read once, and either side may be the source."""
    corpus, origin = _parse(named)
    known = list(dict.fromkeys(str(code) for each in directions for code in (each.source_lang, each.target_lang)))
    names = LanguageNames(known, adds_languages=False, key=origin.name)
    pairs: dict[Direction, list[tuple[str, str]]] = {each: [] for each in directions}
    with notes.summarized():
        for row in read_rows(corpus, ReadOptions(origin, None, None, default_split="test"), is_declared=False):
            places = names.select(row.labels)
            for direction, found in pairs.items():
                source, target = places.get(str(direction.source_lang)), places.get(str(direction.target_lang))
                if source is not None and target is not None and not (row.is_one_way and source):
                    found.append((row.texts[source], row.texts[target]))
    origins, files = ("The test set's sources", ["The test set's references"]), _files_of(corpus)
    sets = {
        direction: References([pair[0] for pair in found], [[pair[1] for pair in found]], *origins, files)
        for direction, found in pairs.items()
        if found
    }
    if not sets:
        labels = ", ".join(list(names.labels)[:10]) or "none"
        raise InputError(f"{origin.name} has none of the model's directions. Its languages: {labels}.")
    return sets


def _read_corpus(named: NamedSet, languages: SetLanguages) -> References:
    corpus, origin = _parse(named)
    options = ReadOptions(origin, languages.source, languages.target, default_split="test")
    with notes.summarized():
        sources, targets = map(list, zip(*read_pairs(corpus, options), strict=True))
    origins = corpus if isinstance(corpus, tuple) else ("The test set's sources", "The test set's references")
    return References(sources, [targets], origins[0], [origins[1]], _files_of(corpus))


def _read_sgml(source: PathLike, references: Sequence[PathLike], languages: SetLanguages) -> References:
    """The `<seg>` files of WMT and IWSLT, whose segments are paired by their ids."""
    sets = [_read_corpus([source, reference], languages) for reference in references]
    for reference, each in zip(references, sets, strict=True):
        if each.sources != sets[0].sources:
            raise InputError(f"{reference} and {references[0]} are not of the same sources. Give one at a time.")
    return dataclasses.replace(
        sets[0],
        targets=[each.targets[0] for each in sets],
        target_origins=list(map(str, references)),
        files=[file for each in sets for file in each.files],
    )


def _read_files(source: PathLike | None, references: Sequence[PathLike], languages: SetLanguages) -> References:
    files = [*([] if source is None else [source]), *references]
    is_one_file = len({os.fspath(file) for file in files}) == 1
    if is_one_file and _extension(files[0]) in BILINGUAL_EXTENSIONS | _MARKUP_EXTENSIONS:
        return _read_corpus(files[0], languages)
    if not references:
        option = _test_set_option().name
        raise InputError(f"Name at least one file of references, or give {option} a file that holds both sides.")
    if source is not None and any(_extension(file) in _MARKUP_EXTENSIONS for file in files):
        return _read_sgml(source, references, languages)
    columns = read_aligned(files)
    sources = None if source is None else columns.pop(0)
    read = [split_archive(file)[0] for file in files]
    return References(sources, columns, str(source), list(map(str, references)), read)


def _warn_of_blanks(origin: object, numbers: list[int], consequence: str) -> None:
    if len(numbers) == 1:
        log.warning("%s: line %d is blank, and %s.", origin, numbers[0], consequence)
    elif numbers:
        log.warning(
            "%s: %d lines are blank, first line %d, and each %s.", origin, len(numbers), numbers[0], consequence
        )


def read_references(
    source: PathLike | None, references: Sequence[PathLike], test_set: NamedSet | None, languages: SetLanguages
) -> References:
    """Blank lines are kept, so that a system's translations stay aligned with the references."""
    if test_set is not None and (source is not None or references):
        others = "--source and --reference" if is_command_line() else "source and references"
        raise InputError(f"{_test_set_option().name} stands in place of {others}. Leave out one or the other.")
    read = _read_files(source, references, languages) if test_set is None else _read_corpus(test_set, languages)
    for origin, lines in zip(read.target_origins, read.targets, strict=True):
        if not any(lines):
            raise InputError(f"{origin}: every line is blank. Give the reference translations.")
        blanks = [row + 1 for row, line in enumerate(lines) if not line and (not read.sources or read.sources[row])]
        _warn_of_blanks(origin, blanks, "counts as a reference of no words")
    return read


def read_hypotheses(file: PathLike, references: References) -> list[str]:
    """A system's translations, one per line. Blank lines after the last are ignored."""
    lines = [normalize(line) for line in read_lines(file)]
    if len(lines) < len(references) or any(lines[len(references) :]):
        raise InputError(
            f"Unequal line counts: {file} has {len(lines)} lines and the test set {len(references)}. "
            "Give one translation for each line of the test set, with a blank line where there is none."
        )
    del lines[len(references) :]
    blanks = [row + 1 for row, line in enumerate(lines) if not line and references.targets[0][row]]
    _warn_of_blanks(file, blanks, "is scored as an empty translation")
    return lines
