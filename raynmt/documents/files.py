"""Reading a document from a file, by its extension, and encoding its translation as the file was encoded."""

import codecs
import io
import re
from collections.abc import Callable
from dataclasses import dataclass

from raynmt.data.formats.xml_stream import xml_encoding
from raynmt.documents import xliff
from raynmt.documents.document import Document, Languages
from raynmt.documents.html import Html
from raynmt.documents.markdown.blocks import Markdown
from raynmt.documents.po.catalogue import Catalogue, declared_charset
from raynmt.documents.subtitles.sentences import Srt, WebVtt
from raynmt.errors import InputError
from raynmt.storage.archives import open_bytes
from raynmt.storage.location import PathLike
from raynmt.storage.text import ONLY_UTF8, Encoding, decode_chunks
from raynmt.translation.text.documents import check_name, suffix_of

MAX_DOCUMENT_BYTES = 2**27

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_META_CHARSET = re.compile(rb"""<!--.*?-->|<meta\s[^<>]*?charset\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE | re.DOTALL)
# What browsers take these labels for, by the WHATWG's Encoding standard.
_HTML_CHARSETS = {"iso-8859-1": "cp1252", "latin1": "cp1252", "us-ascii": "cp1252", "utf-16": "utf-8"}


def _xml_encoding(data: bytes, name: str) -> Encoding:
    return xml_encoding(io.BufferedReader(io.BytesIO(data)), name)


def _html_encoding(data: bytes, name: str) -> Encoding:
    label = next(filter(None, _META_CHARSET.findall(data[:4096])), b"").decode().lower()
    return Encoding.declared(_HTML_CHARSETS.get(label, label)) if label else _xml_encoding(data, name)


def _po_encoding(data: bytes, name: str) -> Encoding:
    return Encoding.declared(charset) if (charset := declared_charset(data)) else ONLY_UTF8


@dataclass(frozen=True)
class _Format:
    parse: Callable[[str, str, Languages], Document]
    encoding: Callable[[bytes, str], Encoding] = lambda data, name: ONLY_UTF8
    """The encoding of a file without a byte-order mark."""


_FORMATS = {
    suffix: format
    for suffixes, format in [
        (".xlf .xliff .sdlxliff .mxliff .mqxliff", _Format(xliff.parse, _xml_encoding)),
        (".po .pot", _Format(Catalogue, _po_encoding)),
        (".srt", _Format(Srt)),
        (".vtt", _Format(WebVtt)),
        (".html .htm .xhtml", _Format(Html, _html_encoding)),
        (".md .markdown", _Format(Markdown)),
    ]
    for suffix in suffixes.split()
}


def is_document(file: PathLike) -> bool:
    return suffix_of(str(file)) in _FORMATS


@dataclass(frozen=True)
class DocumentFile:
    document: Document
    encoding: str
    byte_order_mark: bytes

    @classmethod
    def read(cls, file: PathLike, languages: Languages) -> "DocumentFile":
        name = str(file)
        if not is_document(name):
            check_name(name)
            raise InputError(
                f"{name} has none of the extensions {' '.join(_FORMATS)}. Rename it, or for plain text use translate."
            )
        with open_bytes(file) as (stream, _):
            data = stream.read(MAX_DOCUMENT_BYTES + 1)
        if len(data) > MAX_DOCUMENT_BYTES:
            raise InputError(f"{name} has over {MAX_DOCUMENT_BYTES // 2**20} MiB. Split it into smaller files.")
        format = _FORMATS[suffix_of(name)]
        mark = next(filter(data.startswith, _BYTE_ORDER_MARKS), b"")
        encoding = Encoding.declared(_BYTE_ORDER_MARKS[mark]) if mark else format.encoding(data, name)
        text = "".join(decode_chunks(io.BytesIO(data[len(mark) :]), name, encoding))
        return cls(format.parse(text, name, languages), encoding.name, mark)

    def encode(self, text: str) -> bytes:
        """Only XML and HTML can lack a character here, and they have references for it."""
        encoding = self.encoding if self.byte_order_mark else self.document.new_encoding or self.encoding
        return self.byte_order_mark + text.encode(encoding, "xmlcharrefreplace")
