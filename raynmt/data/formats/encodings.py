"""The encoding of a format that states its own."""

import codecs
import io
import re

from raynmt.errors import InputError

XML_DECLARATION = re.compile(rb"""\A\s*<\?xml[^>]*encoding\s*=\s*["']([\w.:-]+)""")

# XML 1.0, appendix F: a byte-order mark, or else the bytes of the opening `<`.
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    b"<\0": "utf-16-le",
    b"\0<": "utf-16-be",
}
_DECLARE = "Save it in that encoding, or declare its real one at its top."


def marked_encoding(head: bytes) -> str | None:
    return next((encoding for mark, encoding in _MARKS.items() if head.startswith(mark)), None)


def find_encoding(
    stream: io.BufferedReader,
    declaration: re.Pattern[bytes],
    name: str,
    data_encoding: str | None = None,
    cure: str = "",
) -> tuple[str, str]:
    """Return the encoding, and the advice for a byte that is not in it. The default is `data_encoding`, or UTF-8."""
    head = stream.peek()
    if encoding := marked_encoding(head):
        return encoding, _DECLARE
    declared = declaration.search(head)
    if declared is None:
        return (data_encoding, cure) if data_encoding else ("utf-8", _DECLARE)
    encoding = declared[1].decode()
    try:
        is_as_declared = declared[1].decode(encoding, "replace") == encoding
    except (LookupError, ValueError):
        raise InputError(f"{name} declares the unknown encoding {encoding}. Correct that at its top.") from None
    if not is_as_declared:
        raise InputError(f"{name} declares {encoding}, but was saved in another encoding. {_DECLARE}")
    return encoding, _DECLARE
