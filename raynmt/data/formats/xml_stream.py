"""Streams chosen elements out of an XML file of any size, with lxml and within raynmt's limits.

lxml decodes the file as its byte-order mark or its declaration says. No DTD or external entity is ever loaded, and
libxml2 bounds the expansion of internal entities.
"""

import io
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from xml.etree.ElementTree import Element, TreeBuilder

from lxml import etree

from raynmt.errors import InputError
from raynmt.storage.archives import peek_syntax
from raynmt.storage.limits import MAX_LINE, MAX_NESTING, nested_too_deep
from raynmt.storage.text import DECLARE_ENCODING

XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"

_CHUNK_BYTES = 2**16
_MAX_BUFFERED_BYTES = 2**27  # libxml2 holds a tag, a comment or a CDATA section in memory until it ends.
_LOG_CAPACITY = 100  # libxml2 reports no more recoverable errors than this.
_ENCODING_ERRORS = (etree.ErrorTypes.ERR_INVALID_ENCODING, etree.ErrorTypes.ERR_UNSUPPORTED_ENCODING)
_ROOT = re.compile(r"(?:\s|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^>\[]*(?:\[.*?\])?\s*>)*+<(?:\w+:)?(\w+)[\s>]", re.DOTALL)
_FORBIDDEN_CHARACTER = re.compile(
    r"""
    [\x00-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f\ufffe\uffff]
    | \x1b (?![$(])                                # ISO-2022-JP switches character sets with ESC $ and ESC (.
    | &\#x0* (?: [0-8bcefBCEF] | 1[0-9a-fA-F] ) ;  # References, other than those to a tab, LF and CR.
    | &\#0* (?: [0-8] | 1[124-9] | 2\d | 3[01] ) ;
    """,
    re.VERBOSE,
)
_UNFINISHED = re.compile(r"(&#?\w{0,10}|\x1b)\Z")


@dataclass(frozen=True)
class FoundElement:
    element: Element
    """The element with all that it contains. Its tags have no namespaces."""
    inherited: dict[str, str]
    """The attributes of its ancestors. Where several have the same attribute, the nearest one's value counts."""


def root_tag(stream: io.BufferedReader) -> str | None:
    """The root element's name in lower case, or None if the stream does not start as XML. Nothing is consumed."""
    root = _ROOT.match(peek_syntax(stream))
    return root[1].lower() if root else None


def language_of_element(element: Element) -> str:
    """The value of `xml:lang`, or of `lang`, which TMX 1.1 has in its place."""
    return element.get(XML_LANG) or element.get("lang", "")


def _too_long(name: str) -> InputError:
    return InputError(f"{name} has a segment or a tag of over {MAX_LINE:,} characters. Split it into sentences.")


class _ElementCollector:
    """A parser target that builds the wanted elements, and keeps nothing of the rest.

    `iterparse` would hold each text node whole, and in SDLXLIFF one of them is the entire original document.
    """

    def __init__(self, tags: Collection[str], name: str) -> None:
        self.found: list[FoundElement] = []
        self.has_root = False
        self.buffered_bytes = 0  # What the parser has been fed since it last called this target.
        self._tags, self._name = tags, name
        self._inherited: list[dict[str, str]] = [{}]  # One entry for each open element outside a wanted one.
        self._builder = TreeBuilder()
        self._depth_inside = 0
        self._text_length = 0

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if self.buffered_bytes > MAX_LINE:
            raise _too_long(self._name)
        if len(self._inherited) + self._depth_inside > MAX_NESTING:
            raise nested_too_deep(self._name)
        self.has_root, self.buffered_bytes, self._text_length = True, 0, 0
        tag = tag.rpartition("}")[2]
        if self._depth_inside or tag in self._tags:
            self._depth_inside += 1
            self._builder.start(tag, dict(attributes))
        else:
            self._inherited.append({**self._inherited[-1], **attributes})

    def data(self, text: str) -> None:
        self.buffered_bytes = 0
        if self._depth_inside:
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
            self.found.append(FoundElement(element, self._inherited[-1]))
            self._builder = TreeBuilder()

    def close(self) -> None:
        """lxml calls this at the end of the file."""


def _chunks_without_controls(stream: io.BufferedReader) -> Iterator[bytes]:
    """The file's bytes, with a space for each control character. XML forbids these, yet CAT tools write them.

    The search runs over the file's code units, which have two bytes in UTF-16 and one in every other encoding.
    """
    start = stream.peek()[:4]
    units = "latin-1" if b"\0" not in start else "utf-16-le" if start[0] in b"<\xff" else "utf-16-be"
    held_back = ""
    while chunk := stream.read(_CHUNK_BYTES):
        text = held_back + chunk.decode(units, "surrogatepass")
        unfinished = _UNFINISHED.search(text[-12:])
        held_back = unfinished[0] if unfinished else ""
        yield _FORBIDDEN_CHARACTER.sub(" ", text.removesuffix(held_back)).encode(units, "surrogatepass")
    yield held_back.encode(units)


def _logged_errors(parser: etree.XMLParser) -> list[etree._LogEntry]:
    """libxml2 only logs some errors, and goes on. It drops an undefined entity from a file that names a DTD.

    A namespace whose name is not a URI does no harm, unless such errors fill the log and so could hide others.
    """
    errors = list(parser.feed_error_log.filter_from_errors())
    harmful = [error for error in errors if error.type != etree.ErrorTypes.WAR_NS_URI]
    return harmful or (errors if len(errors) >= _LOG_CAPACITY else [])


def _parse_error(name: str, error: etree._LogEntry, has_root: bool) -> InputError:
    cause, advice = error.message.strip().rstrip("."), DECLARE_ENCODING
    if error.type in _ENCODING_ERRORS:  # For any encoding but UTF-8, libxml2 converts the text ahead of its parser.
        return InputError(f"{name}, line {error.line} or later: {cause}. {advice}")
    if not has_root and error.line == 1:  # As in a file that declares UTF-16, but was saved as UTF-8.
        return InputError(f"{name}, line 1: not XML, or not in the encoding that it declares ({cause}). {advice}")
    place = f"line {error.line}, column {error.column}"
    return InputError(f"{name} is not well-formed XML: {cause}: {place}. Fix it there, or export it again.")


def find_elements(stream: io.BufferedReader, name: str, tags: Collection[str]) -> Iterator[FoundElement]:
    """Yield each outermost element that has one of these tags."""
    if not stream.peek():
        raise InputError(f"{name} is empty. Export it again.")
    collector = _ElementCollector(tags, name)
    # `huge_tree` lifts libxml2's limits on length and depth, since the collector applies raynmt's own.
    parser = etree.XMLParser(target=collector, resolve_entities="internal", load_dtd=False, huge_tree=True)
    try:
        for chunk in _chunks_without_controls(stream):
            parser.feed(chunk)
            if _logged_errors(parser):
                break
            collector.buffered_bytes += len(chunk)
            if collector.buffered_bytes > _MAX_BUFFERED_BYTES:
                raise _too_long(name)
            yield from collector.found
            collector.found.clear()
        parser.close()
    except (etree.XMLSyntaxError, UnicodeDecodeError) as error:
        if not _logged_errors(parser):
            raise InputError(f"{name} is truncated. Export it again.") from error
    if errors := _logged_errors(parser):
        raise _parse_error(name, errors[0], collector.has_root)
    yield from collector.found
