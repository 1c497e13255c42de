"""Pairs from the rows of a table as people save it: with or without a title, a header and further columns."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from raynmt.config.languages import is_language, is_language_code, language_of
from raynmt.data.formats import columns
from raynmt.data.formats.corpus_file import CorpusFile, Pair
from raynmt.data.formats.headings import find_sides, language_of_own_name, languages_in_heading, names_role, names_text
from raynmt.data.formats.identification import are_swapped
from raynmt.data.formats.notes import log
from raynmt.data.formats.row_labels import LanguageColumns, RowSelector
from raynmt.errors import InputError

Row = tuple[int, list[str]]  # The line it starts on, and its cells.

HEAD_ROWS = 200  # The layout is found from this many rows.
MAX_COLUMNS = 2**14  # As in Excel.
TITLE_ROWS = 20  # A header is looked for among this many.
_OMEGAT_COLUMNS = 3
_OMEGAT_ENDINGS = (".txt", ".tab", ".utf8")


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


def names_both_sides(cells: Sequence[str], file: CorpusFile) -> bool:
    """Whether a row is a header that names the config's languages, or the source and the target."""
    sources, targets = find_sides(cells[:MAX_COLUMNS], file.options.source_lang, file.options.target_lang)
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
    if len(row) < 4 or sum(map(names_role, row)) > 1:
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
    named, unknown = set(), []
    has_role = False
    for cell in filter(None, map(str.strip, cells)):
        mentioned = languages_in_heading(cell, file.options.source_lang, file.options.target_lang)
        if names_role(cell) or names_text(cell):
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
    # A code of three letters, such as `cat` or `war`, is too often a word to make a header with a lesser sign.
    if len(named) == 1 and len(min(named)) != 3:
        if any(language_of(cell) and not is_language_code(cell.strip()) for cell in cells):  # As in English, Deutsch.
            named |= {language for cell in unknown if (language := language_of_own_name(cell))}
        return has_role or len(named) > 1
    return len(named) > 1


def _is_omegat_glossary(rows: list[list[str]], file: CorpusFile) -> bool:
    """OmegaT's glossaries have a term, its translation and perhaps a comment. Its endings, or a gap, show the third."""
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
    return has_gap or file.name.lower().endswith(_OMEGAT_ENDINGS)


def _find_layout(rows: list[list[str]], file: CorpusFile) -> _TableLayout:
    spec = file.spec
    if (index := find_header(rows, file)) is not None:
        header = rows[index]
        sides = columns.named_sides(header, rows[index + 1 :], file)
        if sides is None:
            raise columns.not_found(header, rows[index + 1 :], file)
        return _TableLayout(index + 1, sides, len(header), header)

    full_rows = [index for index, cells in enumerate(rows) if count_filled(cells) > 1]
    if not full_rows:
        raise InputError(f"{file.name} has one column. Give a table with both sides, or a list of two aligned files.")
    first = full_rows[0]
    width = Counter(len(rows[index]) for index in full_rows).most_common(1)[0][0]
    has_header = spec.header
    if has_header is None:
        has_header = _names_other_languages(rows[first], file) and not _has_language_cells(rows, first)
    start = first + 1 if has_header else first
    if not has_header and not spec.columns and _is_omegat_glossary([rows[index] for index in full_rows], file):
        _check_order(rows, (0, 1), file)
        return _TableLayout(start, (0, 1), _OMEGAT_COLUMNS)
    body = [cells for cells in rows[start:] if count_filled(cells) > 1 and len(cells) <= width]

    if spec.columns:
        sides = columns.named_sides([""] * width, body, file)
        if sides is None:
            raise columns.not_found(rows[first], body, file)
        _warn_of_other_languages(body, file)
        return _TableLayout(start, sides, width)
    if has_header and spec.header is None:
        raise columns.not_found(rows[first], body, file)
    sides, language_columns = _unnamed_sides(body, width, file)
    if language_columns == (None, None):
        _check_order(body, sides, file)
    return _TableLayout(start, sides, width, language_columns=language_columns)


def _check_order(rows: list[list[str]], sides: tuple[int, int], file: CorpusFile) -> None:
    """Without a header, the source is taken to come first."""
    source_lang, target_lang = file.languages
    cells = columns.filled_columns(rows)
    if source_lang and target_lang and are_swapped(cells[sides[0]], cells[sides[1]], source_lang, target_lang):
        cause = f"it has no header, and its {target_lang} text seems to come before its {source_lang} text"
        raise file.ambiguous(
            f"{cause}. Name the source's column and the target's", columns=[sides[1] + 1, sides[0] + 1]
        )


def _unnamed_sides(rows: list[list[str]], width: int, file: CorpusFile) -> tuple[tuple[int, int], LanguageColumns]:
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


def _unnamed_language_columns(cells: list[list[str]], file: CorpusFile) -> LanguageColumns:
    filled = [index for index, column in enumerate(cells) if column]
    codes = [index for index in filled if columns.holds_languages(cells[index])]
    if len(filled) - len(codes) < 2:  # Short words in a glossary can look like codes.
        return None, None
    if len(codes) == 2:
        return codes[0], codes[1]
    # A lone column could mean anything, so it counts only if it starts with nothing but one of the two languages.
    if len(codes) == 1 and len(set(cells[codes[0]])) == 1:
        label = cells[codes[0]][0]
        if file.options.source_lang and is_language(label, file.options.source_lang):
            return codes[0], None
        if file.options.target_lang and is_language(label, file.options.target_lang):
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
        if len(cells) > MAX_COLUMNS:
            raise InputError(f"{file.name}, line {number}: over {MAX_COLUMNS:,} cells. Put one pair on each line.")
    layout = _find_layout([cells for _, cells in head], file)
    source, target = layout.sides
    above = f", below a title or a header that ends at row {head[layout.start - 1][0]}" if layout.start else ""
    log.info("%s: took columns %d and %d%s", file.name, source + 1, target + 1, above)

    checks_width = not file.spec.columns and (is_delimited or layout.header is None)
    selector = RowSelector(layout.header or [], [cells for _, cells in head[layout.start :]], layout.sides, file)
    if layout.header is None:
        selector.language_columns = layout.language_columns
    takes_every_row = selector.takes_every_row
    for number, cells in itertools.chain(head[layout.start :], rows):
        if len(cells) > layout.width and checks_width and count_filled(cells[layout.width :]):
            cause = f"line {number} has {len(cells)} cells where others have {layout.width}"
            raise file.ambiguous(f"{cause}. Mend it, or ignore further cells", columns=[source + 1, target + 1])
        cells += [""] * (layout.width - len(cells))
        if cells == layout.header:
            file.passed_over["repeating the header"] += 1
        elif takes_every_row or not count_filled(cells):
            yield cells[source], cells[target]
        elif pair := selector.select((cells[source], cells[target]), cells.__getitem__):
            yield pair
    selector.check_any_accepted()
