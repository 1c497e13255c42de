"""Pairs from an Excel workbook."""

from __future__ import annotations

import dataclasses
import datetime
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, cast

from raynmt.data.formats.corpus_file import CorpusFile, Pair
from raynmt.data.formats.notes import log
from raynmt.data.formats.tables.rows import (
    HEAD_ROWS,
    Row,
    count_filled,
    find_header,
    read_rows,
)
from raynmt.data.formats.xml_stream import find_elements
from raynmt.errors import InputError
from raynmt.storage.archives import ARCHIVE_ERRORS, check_expansion, seekable

if TYPE_CHECKING:
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet


# openpyxl has no exception of its own for a damaged part. SyntaxError is the base of the XML parsers' errors.
_READ_ERRORS = (*ARCHIVE_ERRORS, LookupError, TypeError, AttributeError, SyntaxError, ArithmeticError)
_ESCAPED_CHARACTER = re.compile(r"_x(00[0-9A-Fa-f]{2})_")  # As in `_x000D_`, for a carriage return.
_MAX_ROWS = 2**20  # Excel's limit.


def read(stream: io.BufferedReader, file: CorpusFile) -> Iterator[Pair]:
    import openpyxl  # It is slow to import, and most corpora are not workbooks.

    with seekable(stream) as content:
        try:
            _check_parts(content, file)
            with warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles, which do not matter here.
                workbook = openpyxl.load_workbook(content, read_only=True, data_only=True, keep_links=False)
        except _READ_ERRORS as error:
            raise _damaged(file, error) from error
        for sheet in _choose_sheets(workbook.worksheets, file):
            yield from read_rows(_rows(sheet, file), _sheet_file(sheet, file))


def _damaged(file: CorpusFile, error: Exception) -> InputError:
    return InputError(f"{file.name} is damaged, has a password or is not a workbook ({error}). Save it again as .xlsx.")


def _sheet_file(sheet: ReadOnlyWorksheet, file: CorpusFile) -> CorpusFile:
    return dataclasses.replace(file, name=f"{file.name}, sheet {sheet.title}")


def _check_parts(content: IO[bytes], file: CorpusFile) -> None:
    """Apply raynmt's limits, as openpyxl has none, and warn of formulas that it would read as blank."""
    size = content.seek(0, io.SEEK_END)
    uncomputed = 0
    with zipfile.ZipFile(content) as archive:
        check_expansion(file.name, size, sum(part.file_size for part in archive.infolist()))
        for part in archive.namelist():
            if not re.fullmatch(r"xl/(worksheets/)?[^/]+\.xml", part):
                continue
            stream = cast(io.BufferedReader, archive.open(part))  # It has the same `peek` and `read`.
            for found in find_elements(stream, f"{file.name} ({part})", {"c", "si"}):
                cell = found.element
                if cell.find("f") is not None and not cell.findtext("v") and cell.get("t") != "str":
                    uncomputed += 1
    if uncomputed:
        log.warning("%s: %d formulas have no stored value, and are blank. Save it from Excel", file.name, uncomputed)


def _choose_sheets(sheets: list[ReadOnlyWorksheet], file: CorpusFile) -> list[ReadOnlyWorksheet]:
    """The sheet that the user named, or else each visible sheet whose header names both sides, or else the only one."""
    titles = ", ".join(sheet.title for sheet in sheets)
    if file.spec.sheet is not None:
        named = [sheet for sheet in sheets if sheet.title.casefold() == file.spec.sheet.casefold()]
        if sheets and not named:
            raise file.ambiguous(f"no sheet {file.spec.sheet} is among {titles}. Name one", sheet=sheets[0].title)
        return named

    with_text, with_table, with_header = [], [], []
    for sheet in sheets:
        rows = (cells for _, cells in _rows(sheet, file, count_errors=False) if count_filled(cells))
        head = list(itertools.islice(rows, HEAD_ROWS))
        if head:
            with_text.append(sheet)
        if sheet.sheet_state == "visible" and any(count_filled(cells) > 1 for cells in head):
            with_table.append(sheet)
            if find_header(head, _sheet_file(sheet, file)) is not None:
                with_header.append(sheet)
    chosen = with_header or with_table or with_text
    if len(chosen) > 1 and not with_header:
        cause = f"no header names the languages in any of the sheets {titles}. Name the one to read"
        raise file.ambiguous(cause, sheet=chosen[0].title)
    if skipped := [sheet.title for sheet in with_text if sheet not in chosen]:
        log.warning("%s: skipped the sheets %s, which are hidden or have no header", file.name, ", ".join(skipped))
    return chosen


def _rows(sheet: ReadOnlyWorksheet, file: CorpusFile, count_errors: bool = True) -> Iterator[Row]:
    """The rows as text. A cell with an error such as `#N/A` is blank."""
    sheet.reset_dimensions()  # Some programs store a wrong size, and openpyxl would stop there.
    try:
        for number, row in enumerate(sheet.iter_rows(), 1):
            if number > _MAX_ROWS:
                raise ValueError(f"it has over {_MAX_ROWS:,} rows")
            cells = ["" if cell.data_type == "e" else _cell_text(cell.value) for cell in row]
            if count_errors:
                file.skipped["cells with an error such as #N/A"] += sum(cell.data_type == "e" for cell in row)
            yield number, cells
    except _READ_ERRORS as error:
        raise _damaged(file, error) from error


def _cell_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return f"{value:.15g}"  # Excel shows 15 digits.
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return _ESCAPED_CHARACTER.sub(lambda match: chr(int(match[1], 16)), str(value))
