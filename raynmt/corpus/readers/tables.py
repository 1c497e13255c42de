"""Pairs from the rows of a table as people save it: with or without a title, a header and further columns."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from raynmt.corpus.languages import is_language, is_language_code, language_of
from raynmt.corpus.readers import columns
from raynmt.corpus.readers.corpus_file import CorpusFile, Pair
from raynmt.corpus.readers.direction import LanguageFilter
from raynmt.corpus.readers.headings import find_sides, languages_in_heading
from raynmt.errors import InputError

log = logging.getLogger(__name__)
Row = tuple[int, list[str]]  # The line it starts on, and its cells.

HEAD_ROWS = 200  # The layout is found from this many rows.
_MAX_COLUMNS = 2**14  # As in Excel.
TITLE_ROWS = 20  # A header is looked for among this many.


@dataclass(frozen=True)
class _Layout:
    start: int
    """The index of the first row of pairs."""
    sides: tuple[int, int]
    width: int
    header: list[str] | None = None
    language_columns: columns.LanguageColumns = (None, None)


def count_filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def names_both_sides(cells: Sequence[str], file: CorpusFile) -> bool:
    """Whether a row is a header that names the config's languages, or the source and the target."""
    sources, targets = find_sides(cells[:_MAX_COLUMNS], file.data.source_lang, file.data.target_lang)
    return bool(sources and targets) and len({*sources, *targets}) > 1


def find_header(rows: Sequence[list[str]], file: CorpusFile) -> int | None:
    """The index of the row that names both sides, or that has the names in `columns`."""
    if file.spec.header is False:
        return None
    is_by_name = any(isinstance(column, str) for column in file.spec.columns or ())
    full_rows = [index for index, cells in enumerate(rows) if count_filled(cells) > 1]
    for index in full_rows[:TITLE_ROWS]:
        if is_by_name:
            if columns.named_sides(rows[index], rows[index + 1 :], file):
                return index
        elif names_both_sides(rows[index], file):
            return None if _has_language_cells(rows, index) else index
    return None


def _has_language_cells(rows: Sequence[list[str]], index: int) -> bool:
    """Whether the languages in this row are data: there is room for two texts beside them, and more of them below."""
    row = rows[index]
    if len(row) < 4:
        return False
    below = [cells for cells in rows[index + 1 :] if count_filled(cells) > 1]
    if not below:
        return any(map(_is_sentence, row))
    return any(
        language_of(cell) and columns.holds_languages(cells)
        for cell, cells in zip(row, columns.filled_columns(below), strict=False)
    )


def _is_sentence(cell: str) -> bool:
    return cell.rstrip().endswith((".", "!", "?")) or len(cell.split()) > 3


def _names_other_languages(cells: list[str], file: CorpusFile) -> bool:
    """Whether a row looks like a header. A pair would name the same language on both sides, or none."""
    named = set()
    for cell in map(str.strip, cells):
        mentioned = languages_in_heading(cell, file.data.source_lang, file.data.target_lang)
        if is_language_code(cell):
            named.add(cell.casefold())
        elif language := language_of(cell):
            named.add(language)
        elif len(mentioned) == 1:
            named |= mentioned
        elif _is_sentence(cell):
            return False
    return len(named) > 1


def _find_layout(rows: list[list[str]], file: CorpusFile) -> _Layout:
    spec = file.spec
    if (index := find_header(rows, file)) is not None:
        header = rows[index]
        sides = columns.named_sides(header, rows[index + 1 :], file)
        if sides is None:
            raise columns.not_found(header, rows[index + 1 :], file)
        return _Layout(index + 1, sides, len(header), header, columns.language_columns(header, sides, file))

    full_rows = [index for index, cells in enumerate(rows) if count_filled(cells) > 1]
    if not full_rows:
        raise InputError(f"{file.name} has one column. Give a table with both sides, or a list of two aligned files.")
    first = full_rows[0]
    width = Counter(len(rows[index]) for index in full_rows).most_common(1)[0][0]
    has_header = spec.header
    if has_header is None:
        has_header = _names_other_languages(rows[first], file) and not _has_language_cells(rows, first)
    start = first + 1 if has_header else first
    body = [cells for cells in rows[start:] if count_filled(cells) > 1 and len(cells) <= width]

    if spec.columns:
        sides = columns.named_sides([""] * width, body, file)
        if sides is None:
            raise columns.not_found(rows[first], body, file)
        _warn_of_other_languages(body, file)
        return _Layout(start, sides, width)
    if has_header and spec.header is None:
        raise columns.not_found(rows[first], body, file)
    sides, language_columns = _unnamed_sides(body, width, file)
    return _Layout(start, sides, width, language_columns=language_columns)


def _unnamed_sides(
    rows: list[list[str]], width: int, file: CorpusFile
) -> tuple[tuple[int, int], columns.LanguageColumns]:
    """The two columns of text, and the columns of language codes beside them, which are in the same order."""
    cells = columns.filled_columns(rows)
    texts = [index for index, column in enumerate(cells) if column]
    language_columns = _unnamed_language_columns(cells, file)
    texts = [index for index in texts if index not in language_columns]
    if len(texts) > 2:
        texts = [index for index in texts if columns.holds_sentences(cells[index])]
    if len(texts) != 2:
        guess = [index + 1 for index in columns.likeliest_sides(rows, width)]
        raise InputError(
            f"{file.name}: no header names the languages, and {len(texts)} columns hold text. "
            f"Set {file.override(columns=guess)} or the like: the source's and the target's column, counted from 1."
        )
    return (texts[0], texts[1]), language_columns


def _unnamed_language_columns(cells: list[list[str]], file: CorpusFile) -> columns.LanguageColumns:
    filled = [index for index, column in enumerate(cells) if column]
    codes = [index for index in filled if columns.holds_languages(cells[index])]
    if len(filled) - len(codes) < 2:  # Short words in a glossary can look like codes.
        return None, None
    if len(codes) == 2:
        return codes[0], codes[1]
    # A lone column could mean anything, so it counts only if it starts with nothing but one of the two languages.
    if len(codes) == 1 and len(set(cells[codes[0]])) == 1:
        label = cells[codes[0]][0]
        if file.data.source_lang and is_language(label, file.data.source_lang):
            return codes[0], None
        if file.data.target_lang and is_language(label, file.data.target_lang):
            return None, codes[0]
    return None, None


def _warn_of_other_languages(rows: list[list[str]], file: CorpusFile) -> None:
    """`columns` takes every row as it is, whatever a column of language codes says."""
    for index, cells in enumerate(columns.filled_columns(rows), 1):
        if index not in (file.spec.columns or ()) and len(set(cells)) > 1 and columns.holds_languages(cells):
            log.warning("%s: column %d names several languages, but `columns` takes every row", file.name, index)


def read_rows(rows: Iterator[Row], file: CorpusFile, is_delimited: bool = False) -> Iterator[Pair]:
    """Yield a pair for each row below the title and the header. A blank row gives a blank pair.

    In a delimited file, a row with too many cells may have a delimiter inside its text, even below a header.
    """
    rows = itertools.dropwhile(lambda row: not count_filled(row[1]), rows)
    head = list(itertools.islice(rows, HEAD_ROWS))
    if not head:
        return
    for number, cells in head:
        if len(cells) > _MAX_COLUMNS:
            raise InputError(f"{file.name}, line {number}: over {_MAX_COLUMNS:,} cells. Put one pair on each line.")
    layout = _find_layout([cells for _, cells in head], file)
    source, target = layout.sides
    above = f", below a title or a header that ends at row {head[layout.start - 1][0]}" if layout.start else ""
    log.info("%s: took columns %d and %d%s", file.name, source + 1, target + 1, above)

    checks_width = not file.spec.columns and (is_delimited or layout.header is None)
    has_languages = layout.language_columns != (None, None)
    language_filter = LanguageFilter(file)
    for number, cells in itertools.chain(head[layout.start :], rows):
        if len(cells) > layout.width and checks_width and count_filled(cells[layout.width :]):
            cause = f"line {number} has {len(cells)} cells where others have {layout.width}"
            raise file.ambiguous(f"{cause}. Mend it, or ignore further cells", columns=[source + 1, target + 1])
        cells += [""] * (layout.width - len(cells))
        if cells == layout.header:
            file.passed_over["repeating the header"] += 1
        elif not has_languages:
            yield cells[source], cells[target]
        else:
            labels = [None if column is None else cells[column].strip() for column in layout.language_columns]
            if pair := language_filter.select((cells[source], cells[target]), (labels[0], labels[1])):
                yield pair
    language_filter.check_any_accepted()
