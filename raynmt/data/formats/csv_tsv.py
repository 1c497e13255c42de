"""Pairs from CSV and TSV files. This finds the delimiter and the quoting, and `tables` then finds the columns."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from raynmt.data.formats import tsv_quoting
from raynmt.data.formats.corpus_file import CorpusFile, Pair
from raynmt.data.formats.notes import log
from raynmt.data.formats.tables.rows import (
    HEAD_ROWS,
    TITLE_ROWS,
    Row,
    count_filled,
    is_header,
    read_rows,
)
from raynmt.errors import InputError
from raynmt.storage.limits import MAX_LINE
from raynmt.storage.text import decode_lines

_CODE_FENCE = re.compile(r"```\w*\s*")  # A table that was copied from Markdown has these around it.
_COMMENT = re.compile(r"#+(\s[^\t]*)?|#[^\t,;|]*")  # OmegaT's comments. `#tag` with a translation is a term.


def read_csv(stream: io.BufferedReader, file: CorpusFile) -> Iterator[Pair]:
    head, lines = _peek_lines(stream, file)
    delimiter = file.spec.delimiter or _find_delimiter(head, file)
    split = _split_plain if file.spec.quoted is False else _split_quoted
    return read_rows(split(lines, delimiter, file), file, is_delimited=True)


def read_tsv(stream: io.BufferedReader, file: CorpusFile) -> Iterator[Pair]:
    head, lines = _peek_lines(stream, file)
    delimiter = file.spec.delimiter or "\t"
    if any(line.strip() for line in head) and not any(delimiter in line for line in head):
        raise _one_column_error(head, file)
    if file.spec.quoted or (file.spec.quoted is None and _has_quoted_header(head, delimiter, file)):
        rows = _split_quoted(lines, delimiter, file)
    elif file.spec.quoted is False:
        rows = _split_plain(lines, delimiter, file)
    else:
        rows = _split_detecting_quotes(lines, delimiter, file)
    return read_rows(rows, file, is_delimited=True)


def _peek_lines(stream: io.BufferedReader, file: CorpusFile) -> tuple[list[str], Iterator[str]]:
    """The first lines, and an iterator over all the lines, the first ones included."""
    if file.spec.delimiter in ('"', "\n", "\r"):
        raise file.ambiguous(f"{file.spec.delimiter!r} cannot separate cells. Leave it out", delimiter=None)
    lines = decode_lines(stream, file.name, file.encoding)
    lines = ("" if line.startswith("```") and _CODE_FENCE.fullmatch(line) else line for line in lines)
    if file.options.is_glossary:
        lines = ("" if _COMMENT.fullmatch(line) else line for line in lines)
    head = list(itertools.islice(lines, HEAD_ROWS))
    return head, itertools.chain(head, lines)


def _one_column_error(head: list[str], file: CorpusFile) -> InputError:
    message = f"{file.name} has one column. Give both sides, as a list of the source's file and the target's"
    for delimiter in "\t;|,":
        if sum(delimiter in line for line in head) > 0.8 * len(head):
            return InputError(f"{message}, or set {file.override(delimiter=delimiter)}")
    return InputError(f"{message}.")


def _csv_lines(lines: Iterable[str]) -> Iterator[str]:
    csv.field_size_limit(MAX_LINE)
    # The csv module would end a row at a stray CR.
    return (line.replace("\r", " ") + "\n" for line in lines)


def _split_plain(lines: Iterable[str], delimiter: str, file: CorpusFile, first_line: int = 1) -> Iterator[Row]:
    return enumerate((line.split(delimiter) for line in lines), first_line)


def _split_quoted(lines: Iterable[str], delimiter: str, file: CorpusFile, first_line: int = 1) -> Iterator[Row]:
    reader = csv.reader(_csv_lines(lines), delimiter=delimiter, strict=True)
    start = first_line
    try:
        for cells in reader:
            yield start, cells
            start = first_line + reader.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            cause = f"a cell of over {MAX_LINE:,} characters. Split it, or close its quotation mark"
            raise InputError(f"{file.name}, line {start}: {cause}.") from error
        raise InputError(
            f'{file.name}, line {start}: broken quoting ({error}). Write a " inside a quoted cell as "". '
            f"If every quotation mark is text, set {file.override(quoted=False)}"
        ) from error


def _split_detecting_quotes(lines: Iterator[str], delimiter: str, file: CorpusFile) -> Iterator[Row]:
    """Split a TSV whose quoting is unknown. Both readings give the same cells up to the first quotation mark."""
    first_line = 1
    ambiguous_line = None  # The first line on which a cell kept the quotation marks around it.
    while block := tsv_quoting.next_block(lines):
        evidence = tsv_quoting.examine(block, delimiter, first_line)
        if len(evidence.quoted) > len(evidence.literal):
            if text_line := (evidence.literal[0] if evidence.literal else ambiguous_line):
                raise InputError(
                    f"{file.name}: line {evidence.quoted[0]} has a quoted cell, but the quotation marks of line "
                    f"{text_line} may be text. Set {file.override(quoted=True)} or {file.override(quoted=False)}"
                )
            log.info("%s: read it as quoted TSV, because of line %d", file.name, evidence.quoted[0])
            yield from _split_quoted(itertools.chain(block, lines), delimiter, file, first_line)
            return
        if evidence.literal:
            ambiguous_line = evidence.quoted[0] if evidence.quoted else None
            yield from _split_plain(itertools.chain(block, lines), delimiter, file, first_line)
            break
        if evidence.ambiguous and ambiguous_line is None:
            ambiguous_line = evidence.ambiguous[0]
        yield from _split_plain(block, delimiter, file, first_line)
        first_line += len(block)
    if ambiguous_line:
        message = "%s: kept the quotation marks around cells, as on line %d. If they are not text, set %s"
        log.warning(message, file.name, ambiguous_line, file.override(quoted=True))


def _find_delimiter(head: list[str], file: CorpusFile) -> str:
    """The delimiter that gives a header, or else the one that gives the most rows with the same number of cells."""
    votes = {}
    for delimiter in ",;\t|":
        # Short lines are enough for a vote, and cannot reach the limit on a cell.
        starts = (line[: MAX_LINE // (2 * HEAD_ROWS)] for line in head)
        if file.spec.quoted is False:
            rows = [line.split(delimiter) for line in starts]
        else:
            rows = list(csv.reader(_csv_lines(starts), delimiter=delimiter))
        widths = Counter(len(cells) for cells in rows if count_filled(cells) > 1)
        has_header = any(is_header(cells, file) for cells in rows[:TITLE_ROWS])
        votes[delimiter] = has_header, max(widths.values(), default=0)
    best, second = sorted(votes, key=lambda delimiter: votes[delimiter], reverse=True)[:2]
    if votes[best] == votes[second] and votes[best][1]:
        raise file.ambiguous(f"both {best!r} and {second!r} could separate its cells. Say which", delimiter=second)
    return best


def _has_quoted_header(head: list[str], delimiter: str, file: CorpusFile) -> bool:
    """Whether every cell of the header is quoted, as R writes it. The other rows are then quoted too."""
    cells = head[0].split(delimiter) if head else []
    names = [cell[1:-1] for cell in cells if len(cell) > 1 and cell.startswith('"') and cell.endswith('"')]
    return len(names) == len(cells) and is_header(names, file)
