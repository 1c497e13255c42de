"""Pairs from the XML of WMT 2021 and later, in which each document has a source, references and system outputs."""

import io
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from raynmt.data.formats.corpus_file import CorpusFile, Pair, Unit
from raynmt.data.formats.inline_tags import collapse_whitespace
from raynmt.data.formats.language_labels import LanguageFilter
from raynmt.data.formats.xml_stream import find_elements
from raynmt.errors import InputError


def read(stream: io.BufferedReader, file: CorpusFile) -> Iterator[Pair]:
    """Pair each source segment with the segment of the same id in the first reference in the target language."""
    language_filter = LanguageFilter(file)
    for found in find_elements(stream, file.name, {"doc"}):
        document = found.element
        file.skipped["of system outputs"] += len(document.findall("hyp//seg"))
        for source in document.iterfind("src"):
            references = [(each.get("lang"), _segments(each, file)) for each in document.iterfind("ref")]
            for segment_id, text in _segments(source, file).items():
                if file.options.every_language:
                    labels = [source.get("lang") or "", *(language or "" for language, _ in references)]
                    yield Unit.of(labels, [text, *(segments.get(segment_id, "") for _, segments in references)])
                    continue
                pairs = [
                    language_filter.select((text, segments[segment_id]), (source.get("lang"), language))
                    for language, segments in references
                    if segments.get(segment_id, "").strip()
                ]
                wanted = [pair for pair in pairs if pair]
                if wanted:
                    yield wanted[0]
                    file.skipped["of extra references"] += len(wanted) - 1
                elif not pairs:
                    file.skipped["without a reference"] += 1
    language_filter.check_any_accepted()


def _segments(side: Element, file: CorpusFile) -> dict[str, str]:
    elements = side.findall(".//seg")
    segments = {
        each.get("id", str(number)): collapse_whitespace("".join(each.itertext()))
        for number, each in enumerate(elements, 1)
    }
    if len(segments) < len(elements):
        start = "".join(elements[0].itertext())[:60]
        raise InputError(f"{file.name}: segments share an id in the document that starts {start!r}. Renumber them.")
    return segments
