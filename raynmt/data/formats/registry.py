"""The formats of a file that holds both sides of its pairs.

To add one, write `read(stream, file)` in a module of this package, and give it a row in `FORMATS`. It gets the unpacked
bytes and a `CorpusFile`, and yields pairs. It counts what gives no pair in `file.passed_over`, and raises `InputError`
for a damaged file. Globs, URIs, archives, normalisation and the limit on length are done for it.
"""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from raynmt.data.formats import delimited, json_records, parquet, po, tbx, tmx, wmt, xliff, xlsx
from raynmt.data.formats.corpus_file import CorpusFile, Pair
from raynmt.data.formats.notes import log
from raynmt.data.formats.xml_stream import root_tag
from raynmt.errors import InputError
from raynmt.storage.archives import open_bytes, split_ending
from raynmt.storage.location import Location


@dataclass(frozen=True)
class Format:
    name: str
    read: Callable[[io.BufferedReader, CorpusFile], Iterator[Pair]]
    endings: tuple[str, ...]
    keys: tuple[str, ...] = ()
    """The keys of `TableCorpus` that take effect."""
    ignored_keys: tuple[str, ...] = ()
    """Keys without effect that stored configs may have. These get a warning, and any others an error."""
    xml_roots: tuple[str, ...] = ()
    """The root elements that mark the format in a file that ends in `.xml`."""


_EVERY_FORMAT = ("file", "keep_unconfirmed")
COLUMNS = ("columns",)
IGNORED = ("header", "delimiter")
_DELIMITED = ("columns", "header", "delimiter", "quoted")

TSV = Format("TSV", delimited.read_tsv, (), _DELIMITED)  # This takes every ending that no other format has.
FORMATS = (
    TSV,
    Format("CSV", delimited.read_csv, (".csv",), _DELIMITED),
    Format("a workbook", xlsx.read, (".xlsx", ".xlsm"), ("columns", "header", "sheet")),
    Format("JSON", json_records.read, (".json", ".jsonl", ".ndjson"), COLUMNS, IGNORED),
    Format("Parquet", parquet.read, (".parquet",), COLUMNS, IGNORED),
    Format("TMX", tmx.read, (".tmx",), COLUMNS, IGNORED, xml_roots=("tmx",)),
    Format("TBX", tbx.read, (".tbx",), COLUMNS, xml_roots=("martif", "tbx")),
    Format("XLIFF", xliff.read, (".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".mxliff"), xml_roots=("xliff",)),
    Format("gettext PO", po.read, (".po", ".pot")),
    Format("WMT's XML", wmt.read, (), xml_roots=("dataset",)),
)
BILINGUAL_ENDINGS = {".tsv", *(ending for each in FORMATS for ending in each.endings)}

_UNREAD = {
    ".xls": "is a spreadsheet in an old format. Save it as .xlsx, or as CSV in UTF-8.",
    ".ods": "is an OpenDocument spreadsheet. Save it as .xlsx, or as CSV in UTF-8.",
    ".mo": "is a compiled gettext catalogue. Give its .po file, which msgunfmt can restore.",
    ".sdltm": "is a Trados database. Export it as TMX.",
    ".tar": "is a tar archive. Unpack it first.",
    ".tgz": "is a tar archive. Unpack it first.",
}


def find_format(stream: io.BufferedReader, content_name: str, file: CorpusFile) -> Format:
    """The format that the ending of the unpacked content, or else the root element of XML, stands for."""
    ending = split_ending(content_name)[1]
    if ending in _UNREAD:
        raise InputError(f"{file.name} {_UNREAD[ending]}")
    root = root_tag(stream) if ending in (".xml", ".sgm", ".sgml") else None
    for file_format in FORMATS:
        if ending in file_format.endings or root in file_format.xml_roots:
            return file_format
    if root in ("mteval", "srcset", "refset", "tstset", "doc"):
        example = file.origin.set_corpus([file.name, _likely_partner(file)])
        raise InputError(
            f"{file.name} holds one side of the pairs. Give the source's and the target's, as in {example}"
        )
    if root:
        known = ", ".join(each.name for each in FORMATS if each.xml_roots)
        raise InputError(f"{file.name} is XML with the root <{root}>. Convert it to TSV, or to one of {known}.")
    return TSV


def is_bilingual(file: Location) -> bool:
    """Whether the file's ending, or its root element, is that of a format with both sides of its pairs."""
    with open_bytes(file) as (stream, content_name):
        root = root_tag(stream)
    return split_ending(content_name)[1] in BILINGUAL_ENDINGS or any(root in each.xml_roots for each in FORMATS)


def _likely_partner(file: CorpusFile) -> str:
    """`test-src.en.sgm` -> `test-ref.fr.sgm`."""
    folder, slash, name = file.name.rpartition("/")
    name = name.replace(f".{file.options.source_lang}.", f".{file.options.target_lang}.").replace("-src.", "-ref.")
    return folder + slash + name


def check_keys(file: CorpusFile, format_name: str, keys: tuple[str, ...] = (), ignored: tuple[str, ...] = ()) -> None:
    """Refuse a key that can have no effect on this format."""
    unused = [key for key in file.spec.model_dump(exclude_none=True) if key not in (*_EVERY_FORMAT, *keys)]
    if not unused:
        return
    cause = f"{file.name} is {format_name}, on which {' and '.join(unused)} can have no effect"
    message = f"{cause}. Set {file.override(**dict.fromkeys(unused))}"
    if not set(unused) <= set(ignored):
        raise InputError(message)
    log.warning("%s", message)
