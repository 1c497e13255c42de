"""Choosing rows by what their further columns say: their languages, and whether they are confirmed."""

import re
from collections.abc import Callable, Sequence

from raynmt.config.languages import is_language, is_language_code
from raynmt.data.formats import columns, headings
from raynmt.data.formats.corpus_file import CorpusFile, Languages, Pair
from raynmt.data.formats.direction import LanguageFilter, agree
from raynmt.data.formats.marks import FUZZY, REJECTED, UNCONFIRMED, as_flag, mark_of_state

LanguageColumns = tuple[int | None, int | None]  # Where each row gives its source's and its target's language.

_MARKS_BY_COLUMN: dict[str, Callable[[str], str | None]] = {
    "fuzzy": lambda cell: FUZZY if as_flag(cell) else None,
    "rejected": lambda cell: REJECTED if as_flag(cell) else None,
    "confirmed": lambda cell: UNCONFIRMED if as_flag(cell) is False else None,
    "state": mark_of_state,
    "status": mark_of_state,
}


def names_marks(name: str) -> bool:
    return name.strip().casefold() in _MARKS_BY_COLUMN


def _split_direction(cell: str) -> Languages:
    """`en-de`, `en>de` and `eng_Latn-deu_Latn` name two languages. Anything else names none."""
    for sign in re.finditer(r"\s*(->|[-_>2→])\s*", cell[:40]):
        source, target = cell[: sign.start()], cell[sign.end() :]
        if is_language_code(source) and is_language_code(target) and not re.match(r"[A-Z]{2}[-_>]", target):
            return source, target
    return None, None


def _is_direction(cell: str, file: CorpusFile) -> bool:
    """`en-de` could also be the English of Germany, and `pt-br` Portuguese to Breton."""
    found = _split_direction(cell)
    is_wanted = all(file.languages) and (agree(found, file.languages) or agree((found[1], found[0]), file.languages))
    return any(found) and (is_wanted or not is_language_code(cell))


def _side_of_lone_column(name: str, cells: list[str], sides: list[str], file: CorpusFile) -> int:
    """A column `lang` gives the target's language, unless it holds the source's."""
    has_source, has_target = (any(code and is_language(cell, code) for cell in set(cells)) for code in file.languages)
    if has_source and has_target and len(set(cells)) > 1:
        raise file.ambiguous(
            f"the column {name} has both languages, and does not say of which side. "
            "Rename it to source_lang or target_lang, or take every row as it is",
            columns=sides,
        )
    return 0 if has_source and not has_target else 1


class RowSelector:
    """For a table's rows or for records. `names` is the header, and `rows` are the first rows below it."""

    def __init__(self, names: Sequence[str], rows: columns.Rows, sides: tuple[int, int], file: CorpusFile) -> None:
        self._file, self._filter = file, LanguageFilter(file)
        self._marks = {
            index: _MARKS_BY_COLUMN[name.strip().casefold()]
            for index, name in enumerate(names)
            if names_marks(name) and index not in sides
        }
        self.language_columns: LanguageColumns = (None, None)
        self._direction_column: int | None = None
        if names and not file.spec.columns and headings.names_no_language(*(names[side] for side in sides)):
            self._find_language_columns(names, columns.filled_columns([[""] * len(names), *rows]), sides)

    def _find_language_columns(self, names: Sequence[str], cells: list[list[str]], sides: tuple[int, int]) -> None:
        source, target = (
            index if index is not None and (len(names[index]) > 2 or columns.holds_languages(cells[index])) else None
            for index in headings.find_language_columns(names)
        )
        direction, lone = headings.find_direction_column(names), headings.find_lone_language_column(names)
        if source is not None or target is not None:
            self.language_columns = source, target
        elif direction is not None and any(any(_split_direction(cell)) for cell in cells[direction]):
            self._direction_column = direction
        elif lone is not None and any(_is_direction(cell, self._file) for cell in set(cells[lone])):
            self._direction_column = lone
        elif lone is not None and columns.holds_languages(cells[lone]):
            side = _side_of_lone_column(names[lone], cells[lone], [names[side] for side in sides], self._file)
            self.language_columns = (None, lone) if side else (lone, None)

    @property
    def takes_every_row(self) -> bool:
        return not self._marks and self.language_columns == (None, None) and self._direction_column is None

    def select(self, pair: Pair, cell: Callable[[int], str]) -> Pair | None:
        """The pair, turned round if need be, or None for one that is counted. `cell` gives the row's cells."""
        if self._direction_column is None:
            source, target = (None if index is None else cell(index).strip() for index in self.language_columns)
        else:
            source, target = _split_direction(cell(self._direction_column).strip())
        mark = next(filter(None, (mark_of(cell(index)) for index, mark_of in self._marks.items())), None)
        selected = self._filter.select(pair, (source, target))
        return selected if selected and self._file.takes(mark) else None

    def check_any_accepted(self) -> None:
        """Call this at the end of the file."""
        self._filter.check_any_accepted()
