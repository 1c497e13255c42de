"""One language's documents, from the SGML `<seg>` files of WMT and IWSLT or from IWSLT's `train.tags` files.

Many of these files are not well-formed XML: they have a bare `&` or `<` in their text, or attributes without quotes.
So no XML parser can read them. Only the few structural tags are parsed here, and the rest of a segment is text.
"""

import html
import html.entities
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from raynmt.config.languages import language_of
from raynmt.data.formats.notes import log
from raynmt.data.formats.xml_stream import root_tag, xml_encoding
from raynmt.errors import InputError
from raynmt.storage.limits import MAX_LINE, MAX_NESTING, nested_too_deep
from raynmt.storage.text import Encoding, decode_lines, peek_text

_SETS = ("srcset", "refset", "tstset")
_STRUCTURE = re.compile(r"(<!--|-->|</?(?:seg|doc|srcset|refset|tstset)(?:\s[^<>]*|/)?>)", re.IGNORECASE)
_SET_TAG = re.compile(r"<(srcset|refset|tstset)\s[^<>]*>", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""\b(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s>]+))""")
_ESCAPE = re.compile(r"<!\[CDATA\[(.*?)\]\]>|&(#\d{1,7}|#x[0-9a-fA-F]{1,6}|\w+);", re.DOTALL)
_TALK_METADATA = re.compile(
    r"\s*</?(doc|url|keywords|speaker|talkid|title|description|reviewer|translator|transcript)(\s[^>]*|/)?>"
)


@dataclass
class Document:
    id: str
    segment_ids: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    set_id: str = ""
    version: str = ""
    """Distinguishes several reference translations of one document."""

    def add(self, text: str, segment_id: str | None = None) -> None:
        self.texts.append(text)
        self.segment_ids.append(segment_id or str(len(self.texts)))


@dataclass(frozen=True)
class SgmlFile:
    name: str
    language: str | None
    documents: Iterator[Document]


def open_sgml(stream: io.BufferedReader, name: str, encoding: Encoding) -> SgmlFile | None:
    """Start to read an SGML file. For plain text this returns None, and leaves the stream unread."""
    root = root_tag(stream)
    if root not in ("mteval", *_SETS, "doc", "seg", "url", "talkid"):
        return None
    encoding = xml_encoding(stream, name, default=encoding)
    head, lines = peek_text(stream, name, encoding), decode_lines(stream, name, encoding)
    if re.search(r"<seg[\s>]", head, re.IGNORECASE) or root in ("mteval", *_SETS):
        return SgmlFile(name, _language(head), _first_versions(_read_segments(lines, name), name))
    if "<talkid>" in head or "<keywords>" in head or "<title>" in head:
        return SgmlFile(name, None, _read_talks(lines, name))
    return None


def _attributes(tag: str) -> dict[str, str]:
    return {name.lower(): "".join(values) for name, *values in _ATTRIBUTE.findall(tag)}


def _language(head: str) -> str | None:
    """The language that the set's opening tag declares, if any."""
    tag = _SET_TAG.search(head)
    if tag is None:
        return None
    attribute = "srclang" if tag[1].lower() == "srcset" else "trglang"
    label = _attributes(tag[0]).get(attribute, "any")
    return label if label != "any" and language_of(label) else None


def _unescape(match: re.Match[str]) -> str:
    cdata, entity = match.groups()
    if entity is None:
        return cdata
    return html.unescape(match[0]) if entity.startswith("#") else html.entities.html5.get(f"{entity};", match[0])


def _segment_text(pieces: list[str], place: str) -> str:
    text = "".join(pieces)
    depth = 0
    for closes in re.findall(r"<(/?)\w[^<>]*(?<!/)>", text):
        depth += -1 if closes else 1
        if depth > MAX_NESTING:
            raise nested_too_deep(place)
    return _ESCAPE.sub(_unescape, re.sub(r"\n\s*", " ", text))


def _tokens(lines: Iterator[str]) -> Iterator[tuple[int, str, str]]:
    """Yield the line number, the tag's name such as `seg` or `/doc` (empty for text), and the text. Skip comments."""
    in_comment = in_segment = False
    for number, line in enumerate(lines, 1):
        for index, piece in enumerate(_STRUCTURE.split(line + "\n")):
            if in_comment:
                in_comment = piece != "-->"
            elif piece == "<!--" and not in_segment:
                in_comment = True
            elif index % 2 == 0 or piece in ("<!--", "-->"):  # `split` puts the tags at odd indices.
                yield number, "", piece
            else:
                tag = piece[1:-1].split()[0].rstrip("/").lower()
                yield number, tag, piece
                if piece.endswith("/>"):
                    tag = f"/{tag}"
                    yield number, tag, ""
                in_segment = tag == "seg"


def _read_segments(lines: Iterator[str], name: str) -> Iterator[Document]:
    set_id, set_count, in_set = "", 0, False
    document, in_document = Document(""), False
    segment: list[str] | None = None  # The pieces of the open segment.
    segment_id, length = None, 0
    for number, tag, piece in _tokens(lines):
        if segment is not None and not tag:
            segment.append(piece)
            length += len(piece)
            if length > MAX_LINE:
                raise InputError(f"{name}, line {number}: a segment of over {MAX_LINE:,} characters. Split it.")
        elif (segment is not None) != (tag == "/seg"):
            raise InputError(f"{name}, line {number}: <seg> and </seg> do not match. Fix the file there.")
        elif segment is not None:
            document.add(_segment_text(segment, f"{name}, line {number}"), segment_id)
            segment = None
        elif tag == "seg":
            segment, segment_id, length = [], _attributes(piece).get("id"), 0
        elif tag in ("doc", "/doc"):
            if document.texts:
                yield document
            attributes = _attributes(piece)
            version = f"{set_count} {attributes.get('sysid', '')}"
            document = Document(attributes.get("docid") or attributes.get("id", ""), set_id=set_id, version=version)
            in_document = tag == "doc"
        elif tag:
            set_id, set_count, in_set = _attributes(piece).get("setid", ""), set_count + 1, tag in _SETS
    if segment is not None or in_document or in_set:
        raise InputError(f"{name} ends before its last closing tag, so it is truncated. Download it again.")
    if document.texts:
        yield document


def _first_versions(documents: Iterator[Document], name: str) -> Iterator[Document]:
    """Where a document has several reference translations, keep only the first."""
    versions: dict[tuple[str, str], str] = {}
    skipped = 0
    for document in documents:
        if versions.setdefault((document.set_id, document.id), document.version) == document.version:
            yield document
        else:
            skipped += len(document.texts)
    if skipped:
        log.warning("%s: kept each document's first reference, and skipped %d segments of others", name, skipped)


def _read_talks(lines: Iterator[str], name: str) -> Iterator[Document]:
    """Read a `train.tags` file, in which each talk has some lines of metadata and then one sentence on each line."""
    talk, metadata_lines = Document(""), 0
    for line in lines:
        metadata = _TALK_METADATA.match(line)
        if metadata is None:
            talk.add(line)
            continue
        metadata_lines += 1
        if any(text.strip() for text in talk.texts):
            yield _without_blank_end(talk)
            talk = Document("")
        if metadata[1] == "talkid":
            talk = Document(line[metadata.end() :].partition("<")[0].strip())
    if any(text.strip() for text in talk.texts):
        yield _without_blank_end(talk)
    log.info("%s: skipped %d lines of markup", name, metadata_lines)


def _without_blank_end(talk: Document) -> Document:
    while not talk.texts[-1].strip():
        talk.texts.pop()
        talk.segment_ids.pop()
    return talk
