"""Pairs from tables: TSV and CSV as people save them, and records with named fields."""

import csv
import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from raynmt.config.schema import DataConfig, TableCorpus
from raynmt.corpus.languages import find_sides, names_a_language
from raynmt.errors import InputError
from raynmt.text import MAX_LINE

log = logging.getLogger(__name__)
Pair = tuple[str, str]
Row = tuple[int, list[str]]  # The line it starts on, and its cells.

_PEEK = 200
_TITLE_ROWS = 20
_IDENTIFIER = re.compile(r"[\w.:#/-]*\d[\w.:#/-]*")
_CREDIT = re.compile(r"https?://|CC[- ]?(BY|0)|©|Attribution", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """A table's settings, with what is needed to find its two sides."""

    spec: TableCorpus
    data: DataConfig
    key: str

    def ambiguous(self, cause: str, setting: str = "columns: [SOURCE, TARGET]") -> InputError:
        hint = " Columns go by name, or by number from 1." if setting.startswith("columns") else ""
        return InputError(f"{self.spec.file}: {cause}. Set {self.key}='{{file: {self.spec.file}, {setting}}}'.{hint}")

    def named_sides(self, names: Sequence[str]) -> tuple[int, int] | None:
        """The two sides' columns, if `names` is a header that gives both."""
        if self.spec.columns:
            folded = [name.strip().casefold() for name in names]
            sources, targets = (
                [wish - 1] if isinstance(wish, int) else [i for i, n in enumerate(folded) if n == wish.casefold()]
                for wish in self.spec.columns
            )
        else:
            sources, targets = find_sides(names, self.data.source_lang, self.data.target_lang)
        if not sources or not targets or max(sources + targets) >= len(names):
            return None
        if len(sources) > 1 or len(targets) > 1 or sources == targets:
            raise self.ambiguous(f"more than one of the columns {', '.join(names)} could be meant")
        return sources[0], targets[0]

    def lacking(self, names: Iterable[str]) -> InputError:
        wanted = self.spec.columns or (self.data.source_lang, self.data.target_lang)
        return self.ambiguous(
            f"found no columns for {wanted[0]} and {wanted[1]} among {', '.join(names)}. "
            "Check data.source_lang and data.target_lang, or name the columns"
        )


def read_records(records: Iterable[tuple[int, Any]], table: Table) -> Iterator[Pair]:
    """Pairs from numbered records, flat or with a `translation` object. None stands for a blank line."""
    keys: list[str] = []
    for number, record in records:
        if record is None:
            yield "", ""
            continue
        if not isinstance(record, Mapping):
            raise InputError(f"{table.spec.file}, line {number}: expected an object with both sides of a pair.")
        fields = record["translation"] if isinstance(record.get("translation"), Mapping) else record
        if not keys:
            names = list(fields)
            if (sides := table.named_sides(names)) is None:
                raise table.lacking(names)
            keys = [names[side] for side in sides]
        source, target = (fields.get(key) for key in keys)
        if isinstance(source, list | dict | bytes) or isinstance(target, list | dict | bytes):
            raise InputError(f"{table.spec.file}, record {number}: {' and '.join(keys)} must hold text.")
        yield "" if source is None else str(source), "" if target is None else str(target)


def _split(lines: Iterable[str], delimiter: str, quoted: bool, name: str) -> Iterator[Row]:
    if not quoted:
        yield from enumerate((line.split(delimiter) for line in lines), 1)
        return
    csv.field_size_limit(MAX_LINE)
    # The csv module would end a row at a stray CR.
    reader = csv.reader((line.replace("\r", " ") + "\n" for line in lines), delimiter=delimiter, strict=True)
    start = 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f'{name}, line {start}: broken quoting ({error}). Write a " inside a quoted cell as "", or save as TSV.'
        ) from error


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _find_delimiter(head: list[str], table: Table) -> str:
    """The one that gives a header, or else the same number of cells in the most rows."""
    votes = {}
    for delimiter in ",;\t|":
        rows = list(csv.reader((line.replace("\r", " ") + "\n" for line in head), delimiter=delimiter))
        widths = Counter(len(cells) for cells in rows if _filled(cells) > 1)
        sides = (find_sides(cells, table.data.source_lang, table.data.target_lang) for cells in rows[:_TITLE_ROWS])
        votes[delimiter] = any(all(found) for found in sides), max(widths.values(), default=0)
    first, second = sorted(votes, key=votes.__getitem__, reverse=True)[:2]
    if votes[first] == votes[second] and votes[first][1]:
        raise table.ambiguous(f"both {first!r} and {second!r} could separate its cells", 'delimiter: ";"')
    return first


def _has_quoted_header(head: list[str], delimiter: str, table: Table) -> bool:
    """R and others quote every cell of a TSV, and then the header shows it."""
    cells = head[0].split(delimiter) if head else []
    names = [cell[1:-1] for cell in cells if len(cell) > 1 and cell[0] == cell[-1] == '"']
    return len(names) == len(cells) and all(find_sides(names, table.data.source_lang, table.data.target_lang))


def _holds_sentences(cells: list[str]) -> bool:
    """False for a column of ids or credits."""
    cells = [cell.strip() for cell in cells if cell.strip()]
    return not (
        all(_IDENTIFIER.fullmatch(cell) for cell in cells)
        or all(_CREDIT.search(cell) for cell in cells)
        or (len(cells) > 2 and len({cell[:20] for cell in cells}) == 1)
    )


def _unnamed_sides(rows: list[list[str]], table: Table) -> tuple[int, int]:
    columns = [list(column) for column in itertools.zip_longest(*rows, fillvalue="")]
    texts = [index for index, column in enumerate(columns) if _filled(column)]
    if len(texts) > 2:
        texts = [index for index in texts if _holds_sentences(columns[index])]
    if len(texts) != 2:
        raise table.ambiguous(f"no header names the languages, and {len(texts)} columns hold text")
    return texts[0], texts[1]


def _find_layout(head: list[Row], table: Table) -> tuple[int, tuple[int, int], int]:
    """Return the index of the first row of pairs, the two sides' columns, and the table's width."""
    spec = table.spec
    full = [index for index, (_, cells) in enumerate(head) if _filled(cells) > 1]
    if not full:
        raise InputError(
            f"{spec.file} has one column. Give both sides, as in {table.key}=[a.en,a.fr], "
            f"or set {table.key}='{{file: {spec.file}, delimiter: \";\"}}'."
        )
    by_number = spec.columns is not None and all(isinstance(column, int) for column in spec.columns)
    if spec.header is not False and not by_number:
        for index in full[:_TITLE_ROWS]:
            if sides := table.named_sides(head[index][1]):
                return index + 1, sides, len(head[index][1])
    first = head[full[0]][1]
    like_header = sum(map(names_a_language, filter(None, first))) > 1 and all(" " not in c.strip() for c in first)
    width = Counter(len(head[index][1]) for index in full).most_common(1)[0][0]
    start = full[0] + bool(spec.header or (spec.header is None and like_header))
    if spec.columns:
        if not by_number or (sides := table.named_sides([""] * width)) is None:
            raise table.lacking(first)
        return start, sides, width
    if like_header and spec.header is None:
        raise table.lacking(first)
    return start, _unnamed_sides([c for _, c in head[start:] if _filled(c) > 1 and len(c) <= width], table), width


def read_delimited(lines: Iterator[str], table: Table, is_csv: bool) -> Iterator[Pair]:
    """Pairs from a CSV, or from a TSV, in which a quotation mark is text."""
    name = table.spec.file
    first_lines = list(itertools.islice(lines, _PEEK))
    if not any(line.strip() for line in first_lines):
        lines, first_lines = itertools.dropwhile(lambda line: not line.strip(), lines), []
    delimiter = table.spec.delimiter or (_find_delimiter(first_lines, table) if is_csv else "\t")
    quoted = is_csv or _has_quoted_header(first_lines, delimiter, table)
    rows = _split(itertools.chain(first_lines, lines), delimiter, quoted, name)
    head = list(itertools.islice(rows, _PEEK))
    if not head:
        return
    start, (source, target), width = _find_layout(head, table)
    if above := [number for number, cells in head[:start] if _filled(cells)]:
        log.info("%s: took the text up to line %d for a title or a header", name, above[-1])
    for number, cells in itertools.chain(head[start:], rows):
        if len(cells) > width and _filled(cells[width:]) and not table.spec.columns:
            raise table.ambiguous(f"line {number} has {len(cells)} cells where others have {width}. Mend it, or choose")
        cells += [""] * (width - len(cells))
        yield cells[source], cells[target]
