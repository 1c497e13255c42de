"""Pairs from aligned files, one for each language. Each is plain text, or has the markup of WMT or IWSLT."""

import contextlib
import dataclasses
import io
from collections.abc import Iterator, Mapping

from raynmt.config.languages import closest_labels
from raynmt.config.schema import AlignedCorpus
from raynmt.data.formats import sgml
from raynmt.data.formats.corpus_file import CorpusFile, Unit
from raynmt.data.formats.file_names import check_language_extensions
from raynmt.data.formats.language_labels import agree, describe
from raynmt.data.formats.notes import log
from raynmt.data.formats.options import ReadOptions
from raynmt.data.formats.sgml import Document, SgmlFile
from raynmt.data.formats.tables.columns import disambiguate
from raynmt.data.formats.xml_stream import root_tag
from raynmt.errors import InputError
from raynmt.storage.archives import open_bytes
from raynmt.storage.location import Location
from raynmt.storage.text import Encoding, decode_lines, zip_lines


def read_sentences(file: Location, encoding: str) -> Iterator[str]:
    """One language's sentences: the lines of a plain file, or the segments of one with markup."""
    with open_bytes(file) as (stream, _):
        if sgml_file := sgml.open_sgml(stream, str(file), Encoding.from_config(encoding)):
            yield from (text for document in sgml_file.documents for text in document.texts)
        else:
            yield from decode_lines(stream, file, Encoding.from_config(encoding))


def read_aligned(source: Location, target: Location, file: CorpusFile) -> Iterator[tuple[str, ...]]:
    """Yield the pairs, source first. Files that declare the opposite direction are swapped."""
    with open_bytes(source) as (source_stream, _), open_bytes(target) as (target_stream, _):
        if root_tag(target_stream) in ("dataset", "tmx", "xliff"):
            raise InputError(
                f"{target} holds both sides of its pairs. Give it alone: {file.origin.set_corpus(str(target))}"
            )
        source_markup = sgml.open_sgml(source_stream, str(source), file.encoding)
        target_markup = sgml.open_sgml(target_stream, str(target), file.encoding)
        if source_markup and target_markup:
            pairs: Iterator[tuple[str, ...]] = _pair_by_ids(source_markup, target_markup)
        else:
            source_lines = _lines(source_stream, source_markup, source, file)
            target_lines = _lines(target_stream, target_markup, target, file)
            pairs = zip_lines([source_lines, target_lines], [source, target])

        found = (source_markup.language if source_markup else None, target_markup.language if target_markup else None)
        wanted = file.languages
        if not any(found):
            check_language_extensions(source, target, file)
        if agree(found, wanted):
            file.check_scripts(found)
            yield from pairs
        elif agree(found, (wanted[1], wanted[0])):
            log.warning(
                "%s: swapped source and target, since its files declare the direction %s",
                file.origin.name,
                describe(found),
            )
            file.check_scripts((found[1], found[0]))
            yield from (pair[::-1] for pair in pairs)
        else:
            raise InputError(
                f"{source} and {target} declare the direction {describe(found)}, not {describe(wanted)}. "
                f"Give other files{file.or_set_languages(found[0] or wanted[0], found[1] or wanted[1])}"
            )


def choose_files(corpus: AlignedCorpus, options: ReadOptions) -> tuple[str, str]:
    """The files of the source's and the target's language. If there are only two, one language is enough."""
    files, origin, languages = corpus.files, options.origin, (options.source_lang, options.target_lang)
    labels = list(files)
    unnamed = [0, 1] if len(labels) == 2 and any(languages) else []
    sources, targets = disambiguate(*(closest_labels(labels, code) if code else unnamed for code in languages))
    if len(sources) == len(targets) == 1 and sources != targets:
        return files[labels[sources[0]]], files[labels[targets[0]]]
    cause = f", which give no single pair from {describe(languages)}" if all(languages) else ""
    setting = origin.set_languages({"source_lang": labels[0], "target_lang": labels[1]})
    raise InputError(
        f"{origin.name} has files in {', '.join(labels[:12])}{cause}. Name the source and the target, "
        f"as in {setting or origin.set_corpus([files[label] for label in labels[:2]])}"
    )


def read_units(files: Mapping[str, Location], file: CorpusFile) -> Iterator[Unit]:
    """Yield a unit for each line of all the `files`, which are keyed by their languages."""
    labels, (first, *others) = tuple(files), files.values()
    with_first = [
        dataclasses.replace(file, options=dataclasses.replace(file.options, source_lang=labels[0], target_lang=label))
        for label in labels[1:]
    ]
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(open_bytes(each))[0] for each in files.values()]
        if any(
            sgml.open_sgml(stream, str(each), file.encoding)
            for stream, each in zip(streams, files.values(), strict=True)
        ):
            by_ids = [read_aligned(first, *each) for each in zip(others, with_first, strict=True)]
            for pairs in zip(*by_ids, strict=True):
                yield Unit.of(labels, [pairs[0][0], *(target for _, target in pairs)])
            return
        for other, pair_file in zip(others, with_first, strict=True):
            check_language_extensions(first, other, pair_file)
        lines = [
            decode_lines(stream, each, file.encoding) for stream, each in zip(streams, files.values(), strict=True)
        ]
        yield from (Unit.of(labels, texts) for texts in zip_lines(lines, list(files.values())))


def _lines(stream: io.BufferedReader, markup: SgmlFile | None, name: Location, file: CorpusFile) -> Iterator[str]:
    """The lines of a plain file, or the segments of an SGML file whose counterpart is plain."""
    if markup is None:
        return decode_lines(stream, name, file.encoding)
    log.warning("%s: paired its segments with the other file's lines by order, as that file has no ids to check", name)
    return (text for document in markup.documents for text in document.texts)


def _pair_by_ids(source: SgmlFile, target: SgmlFile) -> Iterator[tuple[str, str]]:
    """Pair the documents, and the segments in each, by their ids. The pairs are in the source's order."""
    log.info("%s and %s: paired the segments of their documents, and left out the markup", source.name, target.name)
    waiting: list[Document] = []  # Target documents that were read before their source document.
    for document in source.documents:
        counterpart = next((each for each in waiting if each.id == document.id), None)
        if counterpart is not None:
            waiting.remove(counterpart)
        while counterpart is None:
            candidate = next(target.documents, None)
            if candidate is None:
                raise _missing_document_error(target, document, source)
            if candidate.id == document.id:
                counterpart = candidate
            else:
                waiting.append(candidate)

        if counterpart.segment_ids == document.segment_ids:
            yield from zip(document.texts, counterpart.texts, strict=True)
            continue
        translations = dict(zip(counterpart.segment_ids, counterpart.texts, strict=True))
        if sorted(translations) != sorted(document.segment_ids) or len(translations) != len(counterpart.texts):
            raise InputError(
                f"The segments of document {document.id} differ in number or ids: {source.name} has "
                f"{len(document.texts)} and {target.name} has {len(counterpart.texts)}. Realign the files."
            )
        for segment_id, text in zip(document.segment_ids, document.texts, strict=True):
            yield text, translations[segment_id]
    if unpaired := waiting or list(target.documents):
        raise _missing_document_error(source, unpaired[0], target)


def _missing_document_error(file: SgmlFile, document: Document, other: SgmlFile) -> InputError:
    return InputError(f"{file.name} lacks document {document.id} of {other.name}. Give two files of the same set.")
