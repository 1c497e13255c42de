"""Selects a table's rows by what its other columns say: each row's languages, and whether it is confirmed."""

import re
from collections.abc import Callable, Sequence

from raynmt.config.languages import is_language, is_language_code
from raynmt.data.formats.corpus_file import CorpusFile, Languages, Pair
from raynmt.data.formats.language_labels import LanguageFilter, agree
from raynmt.data.formats.segment_states import FUZZY, REJECTED, UNCONFIRMED, parse_boolean, status_of_state
from raynmt.data.formats.tables import column_names, columns

LanguageColumns = tuple[int | None, int | None]  # The columns with each row's source and target language.

_STATUS_COLUMNS: dict[str, Callable[[str], str | None]] = {
    "fuzzy": lambda cell: FUZZY if parse_boolean(cell) else None,
    "rejected": lambda cell: REJECTED if parse_boolean(cell) else None,
    "confirmed": lambda cell: UNCONFIRMED if parse_boolean(cell) is False else None,
    "state": status_of_state,
    "status": status_of_state,
}


def is_status_column(name: str) -> bool:
    return name.strip().casefold() in _STATUS_COLUMNS


def row_status(names: Sequence[str]) -> Callable[[Callable[[int], str]], str | None]:
    """A function that gives a row's status. Its argument gives the row's cell in the column with an index."""
    found = {n: _STATUS_COLUMNS[name.strip().casefold()] for n, name in enumerate(names) if is_status_column(name)}
    return lambda cell: next(filter(None, (status_of(cell(index)) for index, status_of in found.items())), None)


def _split_direction(cell: str) -> Languages:
    """The two languages in a cell such as `en-de`, `en>de` or `eng_Latn-deu_Latn`. Any other cell gives none."""
    for separator in re.finditer(r"\s*(->|[-_>2→])\s*", cell[:40]):
        source, target = cell[: separator.start()], cell[separator.end() :]
        if is_language_code(source) and is_language_code(target) and not re.match(r"[A-Z]{2}[-_>]", target):
            return source, target
    return None, None


def _is_direction(cell: str, file: CorpusFile) -> bool:
    """Whether a cell names a language pair, and not a locale. `en-de` and `pt-br` could each be either."""
    found = _split_direction(cell)
    is_wanted = all(file.languages) and (agree(found, file.languages) or agree((found[1], found[0]), file.languages))
    return any(found) and (is_wanted or not is_language_code(cell))


def _side_of_single_column(name: str, cells: list[str], sides: list[str], file: CorpusFile) -> int:
    """The side that a column `lang` describes: the target (1), unless it holds the source language (0)."""
    has_source, has_target = (any(code and is_language(cell, code) for cell in set(cells)) for code in file.languages)
    if has_source and has_target and len(set(cells)) > 1:
        raise file.ambiguous(
            f"the column {name} has both languages, and does not say of which side. "
            "Rename it to source_lang or target_lang, or keep every row as it is",
            columns=sides,
        )
    return 0 if has_source and not has_target else 1


class TableRowFilter:
    """Filters the rows of a table, or records. `names` is the header, and `rows` are the first rows below it."""

    def __init__(self, names: Sequence[str], rows: columns.Rows, sides: tuple[int, int], file: CorpusFile) -> None:
        self._file, self._filter = file, LanguageFilter(file)
        other_names = ["" if index in sides else name for index, name in enumerate(names)]
        self._has_status, self._status_of = any(map(is_status_column, other_names)), row_status(other_names)
        self.language_columns: LanguageColumns = (None, None)
        self._direction_column: int | None = None
        if names and not file.spec.columns and column_names.are_role_names(*(names[side] for side in sides)):
            self._find_language_columns(names, columns.filled_columns([[""] * len(names), *rows]), sides)

    def _find_language_columns(self, names: Sequence[str], cells: list[list[str]], sides: tuple[int, int]) -> None:
        source, target = (
            index if index is not None and (len(names[index]) > 2 or columns.holds_languages(cells[index])) else None
            for index in column_names.find_language_columns(names)
        )
        direction, single = column_names.find_direction_column(names), column_names.find_single_language_column(names)
        if source is not None or target is not None:
            self.language_columns = source, target
        elif direction is not None and any(any(_split_direction(cell)) for cell in cells[direction]):
            self._direction_column = direction
        elif single is not None and any(_is_direction(cell, self._file) for cell in set(cells[single])):
            self._direction_column = single
        elif single is not None and columns.holds_languages(cells[single]):
            side = _side_of_single_column(names[single], cells[single], [names[side] for side in sides], self._file)
            self.language_columns = (None, single) if side else (single, None)

    @property
    def keeps_every_row(self) -> bool:
        return not self._has_status and self.language_columns == (None, None) and self._direction_column is None

    def select(self, pair: Pair, cell: Callable[[int], str]) -> Pair | None:
        """The pair, swapped if necessary, or None if it is skipped. `cell(index)` gives one of the row's cells."""
        if self._direction_column is None:
            source, target = (None if index is None else cell(index).strip() for index in self.language_columns)
        else:
            source, target = _split_direction(cell(self._direction_column).strip())
        status = self._status_of(cell)
        selected = self._filter.select(pair, (source, target))
        return selected if selected and self._file.keeps(status) else None

    def check_any_accepted(self) -> None:
        """At the end of the file, refuse it if all its rows were in other languages."""
        self._filter.check_any_accepted()
