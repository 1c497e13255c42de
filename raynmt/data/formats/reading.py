"""Turns each way of naming a corpus into one stream of pairs, and applies the checks that all formats share."""

import dataclasses
from collections.abc import Iterator
from typing import cast

from raynmt.config.schema import AlignedCorpus, Corpus, HubCorpus, TableCorpus
from raynmt.data import demo
from raynmt.data.formats import aligned, file_names, hubs, plausibility, registry
from raynmt.data.formats.corpus_file import CorpusFile, Pair, Unit
from raynmt.data.formats.options import ReadOptions
from raynmt.data.formats.tables.records import read_records
from raynmt.data.paths import aligned_files, expand, is_builtin, named_by
from raynmt.errors import InputError
from raynmt.storage.archives import open_bytes
from raynmt.storage.limits import MAX_LINE
from raynmt.storage.location import Location
from raynmt.storage.text import normalize


def read_pairs(corpus: Corpus, options: ReadOptions) -> Iterator[Pair]:
    """Yield the normalised pairs of a corpus. Either side may be blank."""
    pairs = ((normalize(source), normalize(target)) for source, target in read_stored_pairs(corpus, options))
    return plausibility.checked(pairs, options.origin) if options.check_text else pairs


def read_stored_pairs(corpus: Corpus, options: ReadOptions) -> Iterator[Pair]:
    """Yield the pairs as the readers give them, neither normalised nor checked for being text."""
    is_empty = True
    for pairs in _read_files(corpus, options):
        for pair in pairs:
            is_empty = False
            yield pair
    if is_empty:
        name = " and ".join(named_by(corpus))
        raise InputError(
            f"{options.origin.name} is empty: there is no text in {name}. Give a corpus with sentences in it."
        )


def _read_files(corpus: Corpus, options: ReadOptions) -> Iterator[Iterator[Pair]]:
    """Yield a stream of pairs for each file of the corpus, or for each two line-aligned files."""
    if isinstance(corpus, tuple):
        file = CorpusFile(" and ".join(corpus), TableCorpus(file=corpus[0]), options, accepts_settings=False)
        for source, target in aligned_files(corpus):
            yield _without_blank_end(aligned.read_aligned(source, target, file))
    elif isinstance(corpus, AlignedCorpus):
        yield from _read_by_language(corpus, options)
    elif isinstance(corpus, HubCorpus):
        file = CorpusFile(corpus.dataset, TableCorpus(file=corpus.dataset), options, accepts_settings=False)
        yield _read_dataset(corpus, file)
    elif isinstance(corpus, str) and corpus in demo.SIZES:
        yield demo.generate(corpus)
    elif isinstance(corpus, str) and is_builtin(corpus) and options.every_language:
        for labels, has_opposite in hubs.test_set_directions(corpus, options).items():
            one = dataclasses.replace(options, source_lang=labels[0], target_lang=labels[1], every_language=False)
            yield (Unit.of(labels, pair, is_one_way=has_opposite) for pair in read_stored_pairs(corpus, one))
    elif isinstance(corpus, str) and is_builtin(corpus):
        source, target = map(Location.of, hubs.test_set_files(corpus, options))
        in_utf8 = dataclasses.replace(options, encoding="utf-8")
        file = CorpusFile(corpus, TableCorpus(file=corpus), in_utf8, accepts_settings=False)
        yield _without_blank_end(aligned.read_aligned(source, target, file))
    else:
        spec = TableCorpus(file=corpus) if isinstance(corpus, str) else corpus
        first_labels: dict[int, str] = {}
        for location in expand(spec.file):
            file = CorpusFile(str(location), spec, options, first_labels=first_labels)
            yield _without_blank_end(_read_file(location, file))


def _read_by_language(corpus: AlignedCorpus, options: ReadOptions) -> Iterator[Iterator[Pair]]:
    if not options.every_language:
        yield from _read_files(aligned.choose_files(corpus, options), options)
        return
    first, *others = corpus.files.values()
    file = CorpusFile(options.origin.name, TableCorpus(file=first), options, accepts_settings=False)
    for partners in zip(*(aligned_files((first, other)) for other in others), strict=True):
        locations = [partners[0][0], *(other for _, other in partners)]
        yield _without_blank_end(aligned.read_units(dict(zip(corpus.files, locations, strict=True)), file))


def _read_file(location: Location, file: CorpusFile) -> Iterator[tuple[str, ...]]:
    if location.is_folder():
        registry.check_keys(file, "a saved dataset", registry.COLUMNS)
        yield from _read_dataset(HubCorpus(dataset=str(location)), file)
    elif file.options.every_language and (by_language := file_names.find_language_members(location)):
        registry.check_keys(file, "aligned files")
        yield from aligned.read_units(by_language, file)
    elif members := file_names.find_aligned_members(location, file):
        registry.check_keys(file, "two aligned files")
        yield from aligned.read_aligned(*members, file)
    else:
        with open_bytes(location) as (stream, content_name):
            file_format = registry.find_format(stream, content_name, file)
            registry.check_keys(file, file_format.name, file_format.keys)
            yield from _checked(file_format.read(stream, file), file)


def _read_dataset(corpus: HubCorpus, file: CorpusFile) -> Iterator[Pair]:
    return _checked(read_records(enumerate(hubs.dataset_records(corpus, file.options), 1), file), file)


def _checked(pairs: Iterator[Pair], file: CorpusFile) -> Iterator[Pair]:
    """Refuse a side that is too long, and at the end of the file report what the reader skipped."""
    found_pairs = False
    for number, pair in enumerate(pairs, 1):
        is_too_long = len(pair[0]) > MAX_LINE or len(pair[1]) > MAX_LINE
        if is_too_long or (isinstance(pair, Unit) and max(map(len, pair.texts)) > MAX_LINE):
            raise InputError(f"{file.name}, pair {number}: over {MAX_LINE:,} characters. Split it into sentences.")
        found_pairs = found_pairs or any(pair)
        yield pair
    file.report_skipped(found_pairs)


def _without_blank_end(pairs: Iterator[tuple[str, ...]]) -> Iterator[Pair]:
    """Drop the blank pairs at the end. Earlier ones stay, so that each pair keeps its line number."""
    blanks = 0
    for pair in pairs:
        if not pair[0].strip() and not pair[1].strip():
            blanks += 1
            continue
        while blanks:
            yield "", ""
            blanks -= 1
        yield cast(Pair, pair)
