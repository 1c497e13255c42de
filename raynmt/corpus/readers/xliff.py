"""Pairs from XLIFF 1.2 and 2.x, with the dialects of Trados (SDLXLIFF) and memoQ (mqxliff)."""

import io
from collections.abc import Iterator, Mapping
from xml.etree.ElementTree import Element

from raynmt.corpus.readers.corpus_file import CorpusFile, Pair
from raynmt.corpus.readers.direction import LanguageFilter, Languages
from raynmt.corpus.readers.inline import segment_text
from raynmt.corpus.readers.xml_stream import XML_LANG, Found, find_elements

_UNTRANSLATED_STATES = ("new", "needs-translation")


def read(stream: io.BufferedReader, file: CorpusFile) -> Iterator[Pair]:
    """Yield a pair for each translated segment. Suggestions, such as `<alt-trans>` and `<mtc:match>`, are no pairs."""
    language_filter = LanguageFilter(file)
    trados_codes: dict[str, str] = {}  # Trados defines its inline tags in the header.
    for found in find_elements(stream, file.name, {"trans-unit", "unit", "tag"}):
        unit = found.element
        if unit.tag == "tag":
            trados_codes[unit.get("id", "")] = "".join(each.text or "" for each in unit.iterfind("ph"))
            continue
        segments = _segments_v1(unit, trados_codes) if unit.tag == "trans-unit" else _segments_v2(unit)
        languages = _languages(found)
        for source, target in segments:
            if not source.strip():
                file.passed_over["without text"] += 1
            elif unit.get("translate", found.inherited.get("translate")) == "no":
                file.passed_over['marked translate="no"'] += 1
            elif not target.strip():
                file.passed_over["untranslated"] += 1
            elif pair := language_filter.select((source, target), languages):
                yield pair
    language_filter.check_any_accepted()


def _languages(found: Found) -> Languages:
    def language(side: str, attribute_v1: str, attribute_v2: str) -> str | None:
        element = found.element.find(side)
        own = None if element is None else element.get(XML_LANG)
        return found.inherited.get(attribute_v1) or found.inherited.get(attribute_v2) or own

    return language("source", "source-language", "srcLang"), language("target", "target-language", "trgLang")


def _text(element: Element | None, codes: Mapping[str, str]) -> str:
    return "" if element is None else segment_text(element, codes)


def _marked_segments(element: Element | None, codes: Mapping[str, str]) -> dict[str, str]:
    """The text of each `<mrk mtype="seg">`, by its id."""
    marks = [] if element is None else element.findall(".//mrk[@mtype='seg']")
    return {mark.get("mid", str(index)): segment_text(mark, codes) for index, mark in enumerate(marks)}


def _segments_v1(unit: Element, codes: Mapping[str, str]) -> list[Pair]:
    """The unit's segments. An untranslated one has a blank target."""
    target = unit.find("target")
    if target is not None and target.get("state") in _UNTRANSLATED_STATES:
        target = None
    sources = _marked_segments(unit.find("seg-source"), codes)
    targets = _marked_segments(target, codes)
    if sources and targets and targets.keys() <= sources.keys():
        return [(text, targets.get(segment_id, "")) for segment_id, text in sources.items()]
    return [(_text(unit.find("source"), codes), _text(target, codes))]


def _segments_v2(unit: Element) -> list[Pair]:
    """The unit's segments, without the `<ignorable>` space between them. An untranslated one has a blank target."""
    codes = {data.get("id", ""): data.text or "" for data in unit.iterfind("originalData/data")}
    segments = []
    for segment in unit.iterfind("segment"):
        source, target = _text(segment.find("source"), codes), _text(segment.find("target"), codes)
        is_placeholder = segment.get("state") == "initial" and target == source
        segments.append((source, "" if is_placeholder else target))
    return segments
