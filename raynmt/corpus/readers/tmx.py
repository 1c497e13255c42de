"""Pairs from a TMX translation memory."""

import io
from collections.abc import Iterator

from raynmt.corpus.readers import columns
from raynmt.corpus.readers.corpus_file import CorpusFile, Pair
from raynmt.corpus.readers.inline import segment_text
from raynmt.corpus.readers.xml_stream import XML_LANG, find_elements


def read(stream: io.BufferedReader, file: CorpusFile) -> Iterator[Pair]:
    """A unit that lacks either language gives a blank pair, so that `data.scores` has a line for every unit."""
    sides_by_languages: dict[tuple[str, ...], tuple[int, int] | None] = {}
    for found in find_elements(stream, file.name, {"tu"}):
        unit = {
            variant.get(XML_LANG, variant.get("lang", "")): segment_text(segment)
            for variant in found.element
            for segment in variant.iterfind("seg")
        }
        languages, texts = tuple(unit), list(unit.values())
        if languages not in sides_by_languages:
            sides_by_languages[languages] = columns.named_sides(languages, [texts], file)
        if sides := sides_by_languages[languages]:
            yield texts[sides[0]], texts[sides[1]]
        else:
            file.passed_over["without both languages"] += 1
            yield "", ""
    if sides_by_languages and not any(sides_by_languages.values()):
        all_languages = sorted({language for languages in sides_by_languages for language in languages})
        raise columns.not_found(all_languages, [], file)
