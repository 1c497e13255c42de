"""Streams chosen elements out of an XML file of any size, with lxml and within raynmt's limits.

Python decodes the file, as it does every other format. libxml2's own tables differ: they would read the `\\` and `~` of
Shift_JIS as `¥` and `‾`. No DTD or external entity is ever loaded, and libxml2 bounds the expansion of internal ones.
"""

import codecs
import io
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from xml.etree.ElementTree import Element, TreeBuilder

from lxml import etree

from raynmt.errors import InputError
from raynmt.storage.limits import MAX_LINE, MAX_NESTING, nested_too_deep
from raynmt.storage.text import Encoding, decode_chunks, peek_text

XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"

_MAX_BUFFERED_BYTES = 2**27  # libxml2 holds a tag, a comment or a CDATA section in memory until it ends.
_LOG_CAPACITY = 100  # libxml2 reports no more recoverable errors than this.
# XML 1.0, appendix F: a byte-order mark, or else the bytes of the opening `<`, comes before the declaration.
_SIGNATURES: dict[str, bytes | tuple[bytes, ...]] = {
    "utf-8": codecs.BOM_UTF8,
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-16-le": b"<\0",
    "utf-16-be": b"\0<",
}
_DEFAULT_ENCODING = Encoding.declared("utf-8")
_DECLARATION = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.:-]+)""")
_ROOT = re.compile(r"(?:\s|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^>\[]*(?:\[.*?\])?\s*>)*+<(?:\w+:)?(\w+)[\s>]", re.DOTALL)
FORBIDDEN_CHARACTER = re.compile(
    r"""
    [\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]
    | &\#x0* (?: [0-8bcefBCEF] | 1[0-9a-fA-F] ) ;  # References, other than those to a tab, LF and CR.
    | &\#0* (?: [0-8] | 1[124-9] | 2\d | 3[01] ) ;
    """,
    re.VERBOSE,
)
_UNFINISHED = re.compile(r"&#?\w{0,10}\Z")


@dataclass(frozen=True)
class FoundElement:
    element: Element
    """The element with all that it contains. Its tags have no namespaces."""
    inherited: dict[str, str]
    """The attributes of its ancestors. Where several have the same attribute, the nearest one's value counts."""


def _signature(head: bytes) -> str | None:
    return next((encoding for encoding, start in _SIGNATURES.items() if head.startswith(start)), None)


def xml_encoding(stream: io.BufferedReader, name: str, default: Encoding = _DEFAULT_ENCODING) -> Encoding:
    """The encoding that an XML file states, or else `default`. Nothing is consumed."""
    if signature := _signature(stream.peek()):
        return Encoding.declared(signature)
    declaration = _DECLARATION.match(stream.peek())
    if declaration is None:
        return default
    encoding = Encoding.declared(declaration[1].decode())
    if "<?xml" not in peek_text(stream, name, encoding):  # As in a file that declares UTF-16, but was saved as UTF-8.
        raise InputError(f"{name}, line 1: it declares {encoding.name}, but is in another encoding. {encoding.advice}")
    return encoding


def root_tag(stream: io.BufferedReader) -> str | None:
    """The root element's name in lower case, or None if the stream does not start as XML. Nothing is consumed."""
    head = stream.peek()
    root = _ROOT.match(head.decode(_signature(head) or "latin-1", "ignore").removeprefix("\ufeff"))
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
        self.buffered_bytes = self._text_length = 0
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


def _without_controls(chunks: Iterator[str]) -> Iterator[bytes]:
    """The text in UTF-8, with a space for each control character. XML forbids these, yet CAT tools write them."""
    held_back = ""
    for chunk in chunks:
        text = held_back + chunk
        unfinished = _UNFINISHED.search(text[-12:])
        held_back = unfinished[0] if unfinished else ""
        yield FORBIDDEN_CHARACTER.sub(" ", text.removesuffix(held_back)).encode()
    yield held_back.encode()


def _logged_errors(parser: etree.XMLParser) -> list[etree._LogEntry]:
    """libxml2 only logs some errors, and goes on. It drops an undefined entity from a file that names a DTD.

    A namespace whose name is not a URI does no harm, unless such errors fill the log and so could hide others.
    """
    errors = list(parser.feed_error_log.filter_from_errors())
    harmful = [error for error in errors if error.type != etree.ErrorTypes.WAR_NS_URI]
    return harmful or (errors if len(errors) >= _LOG_CAPACITY else [])


def find_elements(stream: io.BufferedReader, name: str, tags: Collection[str]) -> Iterator[FoundElement]:
    """Yield each outermost element that has one of these tags."""
    if not stream.peek():
        raise InputError(f"{name} is empty. Export it again.")
    collector = _ElementCollector(tags, name)
    # `huge_tree` lifts libxml2's limits on length and depth, since the collector applies raynmt's own.
    parser = etree.XMLParser(
        target=collector, encoding="utf-8", resolve_entities="internal", load_dtd=False, huge_tree=True
    )
    try:
        for chunk in _without_controls(decode_chunks(stream, name, xml_encoding(stream, name))):
            parser.feed(chunk)
            if _logged_errors(parser):
                break
            collector.buffered_bytes += len(chunk)
            if collector.buffered_bytes > _MAX_BUFFERED_BYTES:
                raise _too_long(name)
            yield from collector.found
            collector.found.clear()
        parser.close()
    except etree.XMLSyntaxError as error:
        if not _logged_errors(parser):
            raise InputError(f"{name} is truncated. Export it again.") from error
    if errors := _logged_errors(parser):
        cause, place = errors[0].message.strip().rstrip("."), f"line {errors[0].line}, column {errors[0].column}"
        raise InputError(f"{name} is not well-formed XML: {cause}: {place}. Fix it there, or export it again.")
    yield from collector.found
