"""Refusing a document in a format that translating it line by line would damage.

`raynmt.documents` translates several of these formats, but it needs a file whose extension names its format.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator

from raynmt.errors import InputError
from raynmt.storage.archives import COMPRESSIONS

_SUFFIXES = {
    "a PO": ".po .pot",
    "an XLIFF": ".xlf .xliff .sdlxliff .mxliff .mqxliff",
    "a TMX": ".tmx",
    "an HTML": ".html .htm .xhtml",
    "a Markdown": ".md .markdown",
    "an MDX": ".mdx",
    "a subtitle": ".srt .vtt .ass .ssa .sbv .ttml",
    "an office": ".doc .docx .xlsx .pptx .odt .ods .odp .rtf .idml .epub",
    "a PDF": ".pdf",
    "an XML": ".xml",
    "a markup": ".rst .adoc .tex",
    "a resource": ".json .jsonl .yaml .yml .toml .ini .ftl .properties .strings .stringsdict .xcstrings .resx .arb",
}
# These detect the format where there is no file name, as on standard input. No corpus of sentences starts like them.
_STARTS = {
    "a PO": re.compile(r'^msgid ".*"\n(?:".*"\n)*(?:msgstr|msgid_plural) "', re.MULTILINE),
    "an XLIFF": re.compile(r"\A\s*(?:<\?xml[^>]*>\s*)?<xliff\b"),
    "an HTML": re.compile(r"\A\s*(?:<[?!][^>]*>\s*)*<html\b", re.IGNORECASE),
    "an XML": re.compile(r"\A\s*<\?xml[^>]*>\s*<"),
    "a Markdown": re.compile(r"\A---\n\w+: |^\n(?:```|~~~)\w*\n", re.MULTILINE),
    "a subtitle": re.compile(r"\A\s*(?:WEBVTT\b|\[Script Info\]|\d+\n[\d:,.]+ --> )"),
}
_LINES_LOOKED_AT, _CHARACTERS_OF_A_LINE = 100, 500


def _refusal(name: str, kind: str, advice: str = "") -> InputError:
    return InputError(
        f"{name} is {kind} file, which translating it line by line would damage. "
        "raynmt translates XLIFF, PO, SRT, WebVTT, HTML and Markdown as files with their usual extensions, through "
        "--input or raynmt.translate_file. Make XLIFF of any other format, with a CAT tool or Okapi's Tikal." + advice
    )


def suffix_of(file: str) -> str:
    """The extension in lower case, apart from that of a compression, and from the options of a URL."""
    stem, suffix = posixpath.splitext((file.partition("?")[0] if "://" in file else file).lower())
    return posixpath.splitext(stem)[1] if suffix in COMPRESSIONS else suffix


def check_name(file: str) -> None:
    for kind, suffixes in _SUFFIXES.items():
        if suffix_of(file) in suffixes.split():
            raise _refusal(file, kind, " If it is plain text, give it the extension .txt.")


def plain_lines(lines: Iterable[str], name: str) -> Iterator[str]:
    """Yield the lines as they arrive, and raise an InputError once they turn out to be a structured document."""
    start = ""
    for number, line in enumerate(lines):
        if number < _LINES_LOOKED_AT:
            start += line[:_CHARACTERS_OF_A_LINE].rstrip() + "\n"
            for kind, pattern in _STARTS.items():
                if pattern.search(start):
                    raise _refusal(name, kind)
        yield line
