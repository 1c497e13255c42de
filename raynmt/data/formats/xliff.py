"""Pairs from XLIFF 1.2 and 2.x, with the dialects of Trados (SDLXLIFF), memoQ (mqxliff) and Phrase (mxliff)."""

import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from raynmt.data.formats.corpus_file import CorpusFile, Languages, Pair
from raynmt.data.formats.direction import LanguageFilter
from raynmt.data.formats.inline import segment_texts
from raynmt.data.formats.marks import REJECTED, UNCONFIRMED, as_flag, mark_of_state
from raynmt.data.formats.xml_stream import XML_LANG, FoundElement, find_elements

_UNTRANSLATED_STATES = ("new", "needs-translation", "initial")
_REVIEWED_STATES = ("final", "signed-off", "reviewed")


@dataclass(frozen=True)
class _Segment:
    source: str
    target: str
    state: str | None
    mark: str | None

    @property
    def is_translated(self) -> bool:
        """Tools copy the source into the target of a segment that awaits its translation."""
        return bool(self.target.strip()) and not (self.state in _UNTRANSLATED_STATES and self.target == self.source)


def read(stream: io.BufferedReader, file: CorpusFile) -> Iterator[Pair]:
    """Yield a pair for each translated segment. Suggestions, such as `<alt-trans>` and `<mtc:match>`, are no pairs."""
    language_filter = LanguageFilter(file)
    trados_codes: dict[str, str] = {}  # Trados defines its inline tags in the header.
    for found in find_elements(stream, file.name, {"trans-unit", "unit", "tag"}):
        unit = found.element
        if unit.tag == "tag":
            trados_codes[unit.get("id", "")] = "".join(each.text or "" for each in unit.iterfind("ph"))
            continue
        languages = _languages(found)
        for segment in _segments_v1(unit, trados_codes) if unit.tag == "trans-unit" else _segments_v2(unit):
            if not segment.source.strip():
                file.passed_over["without text"] += 1
            elif unit.get("translate", found.inherited.get("translate")) == "no":
                file.passed_over['marked translate="no"'] += 1
            elif not segment.is_translated:
                file.passed_over["untranslated"] += 1
            else:
                pair = language_filter.select((segment.source, segment.target), languages)
                if pair and file.takes(segment.mark):
                    yield pair
    language_filter.check_any_accepted()


def _languages(found: FoundElement) -> Languages:
    def language(side: str, attribute_v1: str, attribute_v2: str) -> str | None:
        element = found.element.find(side)
        own = None if element is None else element.get(XML_LANG)
        return found.inherited.get(attribute_v1) or found.inherited.get(attribute_v2) or own

    return language("source", "source-language", "srcLang"), language("target", "target-language", "trgLang")


def _mark(state: str | None, origin: str | None, is_approved: bool | None = None) -> str | None:
    """`origin` is the state's qualifier. A review outweighs where a translation came from, but not a rejection."""
    by_state, by_origin = UNCONFIRMED if state == "new" else mark_of_state(state), mark_of_state(origin)
    if REJECTED in (by_state, by_origin):
        return REJECTED
    if is_approved or state in _REVIEWED_STATES:
        return None
    return by_origin or by_state or (UNCONFIRMED if is_approved is False and state is None else None)


def _mark_of_tool(unit: Element) -> str | None:
    """memoQ has `mq:status`, and Phrase `m:confirmed`."""
    own = {name.rpartition("}")[2]: value for name, value in unit.items() if name.startswith("{")}
    return mark_of_state(own.get("status")) or (UNCONFIRMED if as_flag(own.get("confirmed")) is False else None)


def _marked_segments(element: Element | None) -> dict[str, Element]:
    """Each `<mrk mtype="seg">`, by its id."""
    marks = [] if element is None else element.findall(".//mrk[@mtype='seg']")
    return {mark.get("mid", str(index)): mark for index, mark in enumerate(marks)}


def _segments_v1(unit: Element, codes: Mapping[str, str]) -> list[_Segment]:
    target = unit.find("target")
    attributes = {} if target is None else target.attrib
    state = attributes.get("state")
    mark = _mark_of_tool(unit) or _mark(state, attributes.get("state-qualifier"), as_flag(unit.get("approved")))
    # Trados confirms each segment on its own, and leaves out `conf` until someone has.
    trados_marks = {
        each.get("id", "").replace(" ", "_x0020_"): mark_of_state(each.get("conf", state or "unspecified"))
        for each in unit.iterfind("seg-defs/seg")
    }
    sources, targets = _marked_segments(unit.find("seg-source")), _marked_segments(target)
    if sources and targets and targets.keys() <= sources.keys():
        return [
            _Segment(*segment_texts(source, targets.get(name), codes), state, trados_marks.get(name) or mark)
            for name, source in sources.items()
        ]
    mark = next(filter(None, trados_marks.values()), mark)
    return [_Segment(*segment_texts(unit.find("source"), target, codes), state, mark)]


def _segments_v2(unit: Element) -> Iterator[_Segment]:
    """Without the `<ignorable>` space between them. Many tools write no state at all, which says nothing."""
    codes = {data.get("id", ""): data.text or "" for data in unit.iterfind("originalData/data")}
    for segment in unit.iterfind("segment"):
        texts, state = segment_texts(segment.find("source"), segment.find("target"), codes), segment.get("state")
        yield _Segment(*texts, state, _mark(state, segment.get("subState")))
