"""Streams chosen elements out of an XML file of any size, within the limits. No entity is ever fetched."""

import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser

from raynmt.data.formats.encodings import XML_DECLARATION, find_encoding, marked_encoding
from raynmt.errors import InputError
from raynmt.storage.limits import MAX_LINE, MAX_NESTING
from raynmt.storage.text import decode_chunks, peek_text

XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"

_ROOT = re.compile(r"(?:\s|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^>\[]*(?:\[.*?\])?\s*>)*+<(?:\w+:)?(\w+)[\s>]", re.DOTALL)
# XML 1.0 forbids control characters, yet translation tools write them, both raw and as references.
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|&#(?:x0*(?:1?[0-9a-fA-F])|0*(?:[12]?\d|3[01]));")
_UNFINISHED_REFERENCE = re.compile(r"&#?\w{0,10}\Z")


@dataclass(frozen=True)
class Found:
    element: Element
    """The whole element. Its tags have no namespaces."""
    inherited: dict[str, str]
    """The attributes of its ancestors, of which the nearest wins."""


def root_tag(stream: io.BufferedReader) -> str | None:
    """The first element's name in lower case, or None if the stream does not start as XML. Nothing is consumed."""
    root = _ROOT.match(peek_text(stream, marked_encoding(stream.peek()) or "latin-1"))
    return root[1].lower() if root else None


def language_of_element(element: Element) -> str:
    """TMX 1.1 has `lang` in place of `xml:lang`."""
    return element.get(XML_LANG) or element.get("lang", "")


def too_deep(place: str) -> InputError:
    return InputError(f"{place}: nested over {MAX_NESTING} levels deep. Remove the nesting, or export it again.")


def _too_long(name: str) -> InputError:
    return InputError(f"{name} has a segment or a tag of over {MAX_LINE:,} characters. Split it into sentences.")


class _Collector:
    """A parser target that builds the wanted elements, and keeps nothing of the rest."""

    def __init__(self, tags: Collection[str], name: str) -> None:
        self.found: list[Found] = []
        self.events = 0
        self._tags, self._name = tags, name
        self._inherited: list[dict[str, str]] = [{}]  # One for each open element outside a wanted one.
        self._builder = TreeBuilder()
        self._depth_inside = 0
        self._text_length = 0

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self.events += 1
        self._text_length = 0
        if len(self._inherited) + self._depth_inside > MAX_NESTING:
            raise too_deep(self._name)
        tag = tag.rpartition("}")[2]
        if self._depth_inside or tag in self._tags:
            self._depth_inside += 1
            self._builder.start(tag, attributes)
        else:
            self._inherited.append(self._inherited[-1] | attributes)

    def data(self, text: str) -> None:
        self.events += 1
        if self._depth_inside:  # Text elsewhere has no limit, since SDLXLIFF embeds the whole original document.
            self._text_length += len(text)
            if self._text_length > MAX_LINE:
                raise _too_long(self._name)
            self._builder.data(text)

    def end(self, tag: str) -> None:
        self._text_length = 0
        if not self._depth_inside:
            self._inherited.pop()
            return
        element = self._builder.end(tag.rpartition("}")[2])
        self._depth_inside -= 1
        if not self._depth_inside:
            self.found.append(Found(element, self._inherited[-1]))
            self._builder = TreeBuilder()


def _without_controls(chunks: Iterator[str]) -> Iterator[str]:
    held_back = ""
    for chunk in chunks:
        text = held_back + chunk
        unfinished = _UNFINISHED_REFERENCE.search(text[-12:])
        held_back = unfinished[0] if unfinished else ""
        yield _CONTROL.sub(_space_for_control, text.removesuffix(held_back))
    yield held_back


def _space_for_control(match: re.Match[str]) -> str:
    """References to a tab, LF and CR are allowed, and stay."""
    if match[0].startswith("&"):
        digits = match[0][2:-1]
        code = int(digits[1:], 16) if digits.startswith("x") else int(digits[-2:])
        if chr(code) in "\t\n\r":
            return match[0]
    return " "


def find_elements(stream: io.BufferedReader, name: str, tags: Collection[str]) -> Iterator[Found]:
    """Yield each outermost element that has one of these tags."""
    encoding, cure = find_encoding(stream, XML_DECLARATION, name)
    collector = _Collector(tags, name)
    parser = XMLParser(target=collector)
    unparsed = 0  # Characters since the last event. The parser buffers a tag or a comment until it ends.
    try:
        for chunk in _without_controls(decode_chunks(stream, name, encoding, cure)):
            events_before = collector.events
            parser.feed(chunk)
            unparsed = unparsed + len(chunk) if collector.events == events_before else 0
            if unparsed > MAX_LINE:
                raise _too_long(name)
            yield from collector.found
            collector.found.clear()
        parser.close()
    except ParseError as error:
        raise InputError(f"{name} is not well-formed XML: {error}. Mend it there, or export it again.") from error
    yield from collector.found
