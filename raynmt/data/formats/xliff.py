"""Pairs from XLIFF 1.2 and 2.x, with the dialects of Trados (SDLXLIFF), memoQ (mqxliff) and Phrase (mxliff)."""

import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from raynmt.data.formats.corpus_file import CorpusFile, Languages, Pair
from raynmt.data.formats.inline_tags import segment_texts
from raynmt.data.formats.language_labels import LanguageFilter
from raynmt.data.formats.segment_states import REJECTED, UNCONFIRMED, parse_boolean, status_of_state
from raynmt.data.formats.xml_stream import XML_LANG, FoundElement, find_elements

_UNTRANSLATED_STATES = ("new", "needs-translation", "initial")
_REVIEWED_STATES = ("final", "signed-off", "reviewed")


@dataclass(frozen=True)
class _XliffSegment:
    source: str
    target: str
    state: str | None
    status: str | None

    @property
    def is_translated(self) -> bool:
        """CAT tools copy the source into the target of a segment that has yet to be translated."""
        return bool(self.target.strip()) and not (self.state in _UNTRANSLATED_STATES and self.target == self.source)


def read(stream: io.BufferedReader, file: CorpusFile) -> Iterator[Pair]:
    """Yield a pair for each translated segment. Suggestions, such as `<alt-trans>` and `<mtc:match>`, are ignored."""
    language_filter = LanguageFilter(file)
    trados_codes: dict[str, str] = {}  # Trados defines its inline tags in the header.
    for found in find_elements(stream, file.name, {"trans-unit", "unit", "tag"}):
        unit = found.element
        if unit.tag == "tag":
            trados_codes[unit.get("id", "")] = "".join(each.text or "" for each in unit.iterfind("ph"))
            continue
        languages = _languages(found)
        is_v1, as_stored = unit.tag == "trans-unit", file.options.as_stored
        for segment in _segments_v1(unit, trados_codes, as_stored) if is_v1 else _segments_v2(unit, as_stored):
            if not segment.source.strip():
                file.skipped["without text"] += 1
            elif unit.get("translate", found.inherited.get("translate")) == "no":
                file.skipped['marked translate="no"'] += 1
            elif not segment.is_translated:
                file.skipped["untranslated"] += 1
            else:
                pair = language_filter.select((segment.source, segment.target), languages)
                if pair and file.keeps(segment.status):
                    yield pair
    language_filter.check_any_accepted()


def _languages(found: FoundElement) -> Languages:
    def language(side: str, attribute_v1: str, attribute_v2: str) -> str | None:
        element = found.element.find(side)
        own = None if element is None else element.get(XML_LANG)
        return found.inherited.get(attribute_v1) or found.inherited.get(attribute_v2) or own

    return language("source", "source-language", "srcLang"), language("target", "target-language", "trgLang")


def _status(state: str | None, origin: str | None, is_approved: bool | None = None) -> str | None:
    """A segment's status. `origin` is its `state-qualifier` or `subState`.

    A rejection always counts. Otherwise a reviewed segment is confirmed, wherever its translation came from.
    """
    by_state, by_origin = UNCONFIRMED if state == "new" else status_of_state(state), status_of_state(origin)
    if REJECTED in (by_state, by_origin):
        return REJECTED
    if is_approved or state in _REVIEWED_STATES:
        return None
    return by_origin or by_state or (UNCONFIRMED if is_approved is False and state is None else None)


def _status_from_tool(unit: Element) -> str | None:
    """The status in memoQ's `mq:status` or in Phrase's `m:confirmed`."""
    own = {name.rpartition("}")[2]: value for name, value in unit.items() if name.startswith("{")}
    return status_of_state(own.get("status")) or (UNCONFIRMED if parse_boolean(own.get("confirmed")) is False else None)


def _marked_segments(element: Element | None) -> dict[str, Element]:
    """Each `<mrk mtype="seg">`, by its id."""
    markers = [] if element is None else element.findall(".//mrk[@mtype='seg']")
    return {marker.get("mid", str(index)): marker for index, marker in enumerate(markers)}


def _segments_v1(unit: Element, codes: Mapping[str, str], as_stored: bool) -> list[_XliffSegment]:
    """The segments of a `<trans-unit>` in XLIFF 1.2. An unsegmented unit is one segment."""
    target = unit.find("target")
    attributes = {} if target is None else target.attrib
    state = attributes.get("state")
    status = _status_from_tool(unit) or _status(
        state, attributes.get("state-qualifier"), parse_boolean(unit.get("approved"))
    )
    # Trados confirms each segment on its own, and leaves out `conf` until someone has done so.
    trados_statuses = {
        each.get("id", "").replace(" ", "_x0020_"): status_of_state(each.get("conf", state or "unspecified"))
        for each in unit.iterfind("seg-defs/seg")
    }
    sources, targets = _marked_segments(unit.find("seg-source")), _marked_segments(target)
    if sources and targets and targets.keys() <= sources.keys():
        return [
            _XliffSegment(
                *segment_texts(source, targets.get(name), codes, as_stored), state, trados_statuses.get(name) or status
            )
            for name, source in sources.items()
        ]
    status = next(filter(None, trados_statuses.values()), status)
    return [_XliffSegment(*segment_texts(unit.find("source"), target, codes, as_stored), state, status)]


def _segments_v2(unit: Element, as_stored: bool) -> Iterator[_XliffSegment]:
    """The segments of a `<unit>` in XLIFF 2. Many tools write no state, so one without a state counts as confirmed."""
    codes = {data.get("id", ""): data.text or "" for data in unit.iterfind("originalData/data")}
    for segment in unit.iterfind("segment"):
        texts = segment_texts(segment.find("source"), segment.find("target"), codes, as_stored)
        state = segment.get("state")
        yield _XliffSegment(*texts, state, _status(state, segment.get("subState")))
