"""The formats of a file that holds both sides of its pairs.

To add a format, write `read(stream, file)` in a module of this package, and give it a row in `FORMATS`. The function
gets the decompressed bytes and a `CorpusFile`, and yields pairs. It counts the entries that give no pair in
`file.skipped`, and raises `InputError` for a damaged file. Globs, URIs, archives, normalisation and the limit on length
are handled for it. A format that labels its texts with languages yields each as a `Unit` under
`file.options.every_language`.
"""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from raynmt.data.formats import csv_tsv, json_records, parquet, po, tbx, tmx, wmt, xliff, xlsx
from raynmt.data.formats.corpus_file import CorpusFile, Pair
from raynmt.data.formats.xml_stream import root_tag
from raynmt.errors import InputError
from raynmt.storage.archives import open_bytes, split_extension
from raynmt.storage.location import Location


class UnusedKeyError(InputError):
    """A corpus has a key that its format cannot use. The config of a stored run may have such a key."""


@dataclass(frozen=True)
class Format:
    name: str
    read: Callable[[io.BufferedReader, CorpusFile], Iterator[Pair]]
    extensions: tuple[str, ...]
    keys: tuple[str, ...] = ()
    """The keys of `TableCorpus` that apply to this format."""
    xml_roots: tuple[str, ...] = ()
    """The root elements that identify the format in a file that ends in `.xml`."""


_EVERY_FORMAT = ("file", "keep_unconfirmed")
COLUMNS = ("columns",)
_DELIMITED = ("columns", "header", "delimiter", "quoted")

TSV = Format("TSV", csv_tsv.read_tsv, (), _DELIMITED)  # The default, for any other extension.
FORMATS = (
    TSV,
    Format("CSV", csv_tsv.read_csv, (".csv",), _DELIMITED),
    Format("a workbook", xlsx.read, (".xlsx", ".xlsm"), ("columns", "header", "sheet")),
    Format("JSON", json_records.read, (".json", ".jsonl", ".ndjson"), COLUMNS),
    Format("Parquet", parquet.read, (".parquet",), COLUMNS),
    Format("TMX", tmx.read, (".tmx",), COLUMNS, xml_roots=("tmx",)),
    Format("TBX", tbx.read, (".tbx",), COLUMNS, xml_roots=("martif", "tbx")),
    Format("XLIFF", xliff.read, (".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".mxliff"), xml_roots=("xliff",)),
    Format("gettext PO", po.read, (".po", ".pot")),
    Format("WMT's XML", wmt.read, (), xml_roots=("dataset",)),
)
BILINGUAL_EXTENSIONS = {".tsv", *(extension for each in FORMATS for extension in each.extensions)}

_UNSUPPORTED = {
    ".xls": "is a spreadsheet in an old format. Save it as .xlsx, or as CSV in UTF-8.",
    ".ods": "is an OpenDocument spreadsheet. Save it as .xlsx, or as CSV in UTF-8.",
    ".mo": "is a compiled gettext catalogue. Give its .po file, which msgunfmt can restore.",
    ".sdltm": "is a Trados database. Export it as TMX.",
    ".tar": "is a tar archive. Unpack it first.",
    ".tgz": "is a tar archive. Unpack it first.",
}


def find_format(stream: io.BufferedReader, content_name: str, file: CorpusFile) -> Format:
    """Choose the format by the extension of the decompressed content, or for XML by its root element."""
    extension = split_extension(content_name)[1]
    if extension in _UNSUPPORTED:
        raise InputError(f"{file.name} {_UNSUPPORTED[extension]}")
    root = root_tag(stream) if extension in (".xml", ".sgm", ".sgml") else None
    for file_format in FORMATS:
        if extension in file_format.extensions or root in file_format.xml_roots:
            return file_format
    if root in ("mteval", "srcset", "refset", "tstset", "doc"):
        example = file.origin.set_corpus([file.name, _likely_target_file(file)])
        raise InputError(
            f"{file.name} holds one side of the pairs. Give the source's and the target's, as in {example}"
        )
    if root:
        known = ", ".join(each.name for each in FORMATS if each.xml_roots)
        raise InputError(f"{file.name} is XML with the root <{root}>. Convert it to TSV, or to one of {known}.")
    return TSV


def is_bilingual(file: Location) -> bool:
    """Whether the file's extension, or its root element, is that of a format with both sides of its pairs."""
    with open_bytes(file) as (stream, content_name):
        root = root_tag(stream)
    return split_extension(content_name)[1] in BILINGUAL_EXTENSIONS or any(root in each.xml_roots for each in FORMATS)


def _likely_target_file(file: CorpusFile) -> str:
    """`test-src.en.sgm` -> `test-ref.fr.sgm`."""
    folder, slash, name = file.name.rpartition("/")
    name = name.replace(f".{file.options.source_lang}.", f".{file.options.target_lang}.").replace("-src.", "-ref.")
    return folder + slash + name


def check_keys(file: CorpusFile, format_name: str, keys: tuple[str, ...] = ()) -> None:
    """Refuse a key of `{file, columns, ...}` that can have no effect on this format."""
    if unused := [key for key in file.spec.model_dump(exclude_none=True) if key not in (*_EVERY_FORMAT, *keys)]:
        cause = f"{file.name} is {format_name}, on which {' and '.join(unused)} can have no effect"
        raise UnusedKeyError(f"{cause}. Set {file.override(**dict.fromkeys(unused))}")
