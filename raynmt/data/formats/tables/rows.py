"""Pairs from the rows of a table as people save it: with or without a title, a header and extra columns."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from raynmt.config.languages import is_language, is_language_code, language_of
from raynmt.data.formats.corpus_file import CorpusFile, Pair, Unit
from raynmt.data.formats.language_id import are_swapped
from raynmt.data.formats.notes import log
from raynmt.data.formats.tables import columns
from raynmt.data.formats.tables.column_names import (
    find_sides,
    is_role_name,
    is_text_name,
    language_of_own_name,
    languages_in_name,
)
from raynmt.data.formats.tables.language_columns import find_language_columns, labels_of
from raynmt.data.formats.tables.row_filter import LanguageColumns, TableRowFilter, row_status
from raynmt.errors import InputError

Row = tuple[int, list[str]]  # The number of the line on which a row starts, and its cells.

HEAD_ROWS = 200  # The layout is found from this many rows.
MAX_COLUMNS = 2**14  # As in Excel.
TITLE_ROWS = 20  # A header is looked for among this many.
_OMEGAT_COLUMNS = 3
_OMEGAT_EXTENSIONS = (".txt", ".tab", ".utf8")


@dataclass(frozen=True)
class _TableLayout:
    start: int
    """The index of the first row of pairs."""
    sides: tuple[int, int]
    width: int
    header: list[str] | None = None
    language_columns: LanguageColumns = (None, None)


def count_filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def is_header(cells: Sequence[str], file: CorpusFile) -> bool:
    """Whether a row names both sides, by the wanted languages or as source and target."""
    if file.reads_every_language and len(labels_of(cells[:MAX_COLUMNS], file)) > 1:
        return True
    return _names_both_sides(cells, file)


def _names_both_sides(cells: Sequence[str], file: CorpusFile) -> bool:
    sources, targets = find_sides(cells[:MAX_COLUMNS], file.options.source_lang, file.options.target_lang)
    return bool(sources and targets) and len({*sources, *targets}) > 1


def _find_language_header(rows: Sequence[list[str]], file: CorpusFile) -> tuple[int, dict[int, str]] | None:
    """The index of a header that names several languages, and its `find_language_columns`.

    Only a narrower title may stand above it, since a row of short words, such as `to` and `zu`, can look like codes.
    """
    if not file.reads_every_language or file.spec.header is False:
        return None
    widest = 1
    for index, cells in enumerate(rows[:TITLE_ROWS]):
        may_be_header = count_filled(cells) > widest and not _has_language_cells(rows, index)
        if may_be_header and (labels := find_language_columns(cells, rows[index + 1 :], file)):
            return index, labels
        widest = max(widest, count_filled(cells))
    return None


def find_header(rows: Sequence[list[str]], file: CorpusFile) -> int | None:
    """The index of the first row that names both sides, or that has the names given in `columns`."""
    if file.spec.header is False:
        return None
    if found := _find_language_header(rows, file):
        return found[0]
    is_by_name = any(isinstance(column, str) for column in file.spec.columns or ())
    full_rows = [index for index, cells in enumerate(rows) if count_filled(cells) > 1]
    for index in full_rows[:TITLE_ROWS]:
        if is_by_name:
            if columns.find_named_sides(rows[index], rows[index + 1 :], file):
                return index
        elif _names_both_sides(rows[index], file):
            return None if _has_language_cells(rows, index) else index
    return None


def _has_language_cells(rows: Sequence[list[str]], index: int) -> bool:
    """Whether the languages in this row are data and not column names, as in `eng | fra | text | text`."""
    row = rows[index]
    if len(row) < 4 or sum(map(is_role_name, row)) > 1:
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


def _looks_like_header(cells: list[str], file: CorpusFile) -> bool:
    """Whether a row looks like a header for other languages. A real pair would not name two different languages."""
    named, unknown = set(), []
    has_role = False
    for cell in filter(None, map(str.strip, cells)):
        mentioned = languages_in_name(cell, file.options.source_lang, file.options.target_lang)
        if is_role_name(cell) or is_text_name(cell):
            has_role = True
        elif is_language_code(cell):
            named.add(cell.casefold())
        elif language := language_of(cell):
            named.add(language)
        elif len(mentioned) == 1:
            named |= mentioned
        elif _is_sentence(cell):
            return False
        else:
            unknown.append(cell)
    # A code of three letters, such as `cat` or `war`, is often a word, so it needs stronger evidence.
    if len(named) == 1 and len(min(named)) != 3:
        if any(language_of(cell) and not is_language_code(cell.strip()) for cell in cells):  # As in English, Deutsch.
            named |= {language for cell in unknown if (language := language_of_own_name(cell))}
        return has_role or len(named) > 1
    return len(named) > 1


def _is_omegat_glossary(rows: list[list[str]], file: CorpusFile) -> bool:
    """Whether a glossary has OmegaT's columns: a term, its translation and an optional comment.

    The third column counts as comments if some rows lack it, or if the file has one of OmegaT's extensions.
    """
    counts = {count_filled(cells) for cells in rows}
    if (
        not file.options.is_glossary
        or max(counts) != _OMEGAT_COLUMNS
        or not all(count_filled(cells[:2]) for cells in rows)
    ):
        return False
    first, second, *_ = columns.filled_columns(rows)
    if not columns.holds_sentences(first) or (len(second) > 2 and len(set(second)) == 1):
        return False
    has_gap = any(count_filled(cells[:2]) == count_filled(cells) for cells in rows)
    return has_gap or file.name.lower().endswith(_OMEGAT_EXTENSIONS)


def _find_layout(rows: list[list[str]], file: CorpusFile) -> _TableLayout:
    """Find the first row of pairs and the two columns: by the header, by `columns`, or else by the cells' contents."""
    spec = file.spec
    if (index := find_header(rows, file)) is not None:
        header = rows[index]
        sides = columns.find_named_sides(header, rows[index + 1 :], file)
        if sides is None:
            raise columns.missing_columns_error(header, rows[index + 1 :], file)
        return _TableLayout(index + 1, sides, len(header), header)

    full_rows = [index for index, cells in enumerate(rows) if count_filled(cells) > 1]
    if not full_rows:
        raise InputError(f"{file.name} has one column. Give a table with both sides, or a list of two aligned files.")
    first = full_rows[0]
    width = Counter(len(rows[index]) for index in full_rows).most_common(1)[0][0]
    has_header = spec.header
    if has_header is None:
        has_header = _looks_like_header(rows[first], file) and not _has_language_cells(rows, first)
    start = first + 1 if has_header else first
    if not has_header and not spec.columns and _is_omegat_glossary([rows[index] for index in full_rows], file):
        _check_order(rows, (0, 1), file)
        return _TableLayout(start, (0, 1), _OMEGAT_COLUMNS)
    body = [cells for cells in rows[start:] if count_filled(cells) > 1 and len(cells) <= width]

    if spec.columns:
        sides = columns.find_named_sides([""] * width, body, file)
        if sides is None:
            raise columns.missing_columns_error(rows[first], body, file)
        _warn_of_other_languages(body, file)
        return _TableLayout(start, sides, width)
    if has_header and spec.header is None:
        raise columns.missing_columns_error(rows[first], body, file)
    sides, language_columns = _unnamed_sides(body, width, file)
    if language_columns == (None, None):
        _check_order(body, sides, file)
    return _TableLayout(start, sides, width, language_columns=language_columns)


def _check_order(rows: list[list[str]], sides: tuple[int, int], file: CorpusFile) -> None:
    """Without a header the source is assumed to come first. Refuse a table that is clearly in the opposite order."""
    source_lang, target_lang = file.languages
    cells = columns.filled_columns(rows)
    if source_lang and target_lang and are_swapped(cells[sides[0]], cells[sides[1]], source_lang, target_lang):
        cause = f"it has no header, and its {target_lang} text seems to come before its {source_lang} text"
        raise file.ambiguous(
            f"{cause}. Name the source's column and the target's", columns=[sides[1] + 1, sides[0] + 1]
        )


def _unnamed_sides(rows: list[list[str]], width: int, file: CorpusFile) -> tuple[tuple[int, int], LanguageColumns]:
    """In a table without a header, find the two text columns, and any columns of language codes for them."""
    cells = columns.filled_columns(rows)
    texts = [index for index, column in enumerate(cells) if column]
    language_columns = _unnamed_language_columns(cells, file)
    texts = [index for index in texts if index not in language_columns]
    if len(texts) > 2:
        texts = [index for index in texts if columns.holds_sentences(cells[index])]
    if len(texts) != 2:
        guess = [index + 1 for index in columns.guess_sides(rows, width)]
        raise InputError(
            f"{file.name}: no header names the languages, and {len(texts)} columns hold text. "
            f"Set {file.override(columns=guess)} or the like: the source's and the target's column, counted from 1."
        )
    return (texts[0], texts[1]), language_columns


def _unnamed_language_columns(cells: list[list[str]], file: CorpusFile) -> LanguageColumns:
    filled = [index for index, column in enumerate(cells) if column]
    codes = [index for index in filled if columns.holds_languages(cells[index])]
    if len(filled) - len(codes) < 2:  # Short words in a glossary can look like codes.
        return None, None
    if len(codes) == 2:
        return codes[0], codes[1]
    # A single column of codes is ambiguous, so it counts only if its first rows all have one of the wanted languages.
    if len(codes) == 1 and len(set(cells[codes[0]])) == 1:
        label = cells[codes[0]][0]
        if file.options.source_lang and is_language(label, file.options.source_lang):
            return codes[0], None
        if file.options.target_lang and is_language(label, file.options.target_lang):
            return None, codes[0]
    return None, None


def _warn_of_other_languages(rows: list[list[str]], file: CorpusFile) -> None:
    """With `columns` every row is kept, so warn if another column shows that the rows are in several languages."""
    for index, cells in enumerate(columns.filled_columns(rows), 1):
        if index not in (file.spec.columns or ()) and len(set(cells)) > 1 and columns.holds_languages(cells):
            log.warning("%s: column %d names several languages, but `columns` keeps every row", file.name, index)


def _read_units(
    rows: Iterator[Row], header: list[str], labels: dict[int, str], file: CorpusFile, is_delimited: bool
) -> Iterator[Pair]:
    """The rows below a `header` that gives these columns language `labels`."""
    log.info("%s: read the columns of %d languages", file.name, len(labels))
    languages, status_of = tuple(labels.values()), row_status(header)
    for number, cells in rows:
        if is_delimited and count_filled(cells[len(header) :]):
            raise InputError(
                f"{file.name}: line {number} has {len(cells)} cells where the header has {len(header)}. Fix it there."
            )
        cells += [""] * (len(header) - len(cells))
        if cells == header:
            file.skipped["repeating the header"] += 1
        elif file.keeps(status_of(cells.__getitem__)):
            yield Unit.of(languages, [cells[index] for index in labels])


def read_rows(rows: Iterator[Row], file: CorpusFile, is_delimited: bool = False) -> Iterator[Pair]:
    """Yield a pair for each row below the title and the header. A blank row gives a blank pair.

    With `is_delimited`, a row with too many cells is refused even below a header, since its text may have been split
    at a delimiter.
    """
    rows = itertools.dropwhile(lambda row: not count_filled(row[1]), rows)
    head = list(itertools.islice(rows, HEAD_ROWS))
    if not head:
        return
    for number, cells in head:
        if len(cells) > MAX_COLUMNS:
            raise InputError(f"{file.name}, line {number}: over {MAX_COLUMNS:,} cells. Put one pair on each line.")
    if found := _find_language_header([cells for _, cells in head], file):
        index, labels = found
        yield from _read_units(itertools.chain(head[index + 1 :], rows), head[index][1], labels, file, is_delimited)
        return
    layout = _find_layout([cells for _, cells in head], file)
    source, target = layout.sides
    above = f", below a title or a header that ends at row {head[layout.start - 1][0]}" if layout.start else ""
    log.info("%s: read columns %d and %d%s", file.name, source + 1, target + 1, above)

    checks_width = not file.spec.columns and (is_delimited or layout.header is None)
    row_filter = TableRowFilter(layout.header or [], [cells for _, cells in head[layout.start :]], layout.sides, file)
    if layout.header is None:
        row_filter.language_columns = layout.language_columns
    keeps_every_row = row_filter.keeps_every_row
    for number, cells in itertools.chain(head[layout.start :], rows):
        if len(cells) > layout.width and checks_width and count_filled(cells[layout.width :]):
            cause = f"line {number} has {len(cells)} cells where others have {layout.width}"
            raise file.ambiguous(f"{cause}. Fix it, or ignore the extra cells", columns=[source + 1, target + 1])
        cells += [""] * (layout.width - len(cells))
        if cells == layout.header:
            file.skipped["repeating the header"] += 1
        elif keeps_every_row or not count_filled(cells):
            yield cells[source], cells[target]
        elif pair := row_filter.select((cells[source], cells[target]), cells.__getitem__):
            yield pair
    row_filter.check_any_accepted()
