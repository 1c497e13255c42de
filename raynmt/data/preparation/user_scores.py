"""The user's own score for each pair of `data.train`: from a file of numbers, or from a column of that table."""

import itertools
import math
from collections.abc import Iterator

from raynmt.config.schema import DataConfig, TableCorpus
from raynmt.data import formats
from raynmt.errors import InputError
from raynmt.storage.text import read_lines


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def from_file(file: str, encoding: str, key: str) -> Iterator[float]:
    """The file has one number on each line. Blank lines are allowed only at its end."""
    first_blank = None
    for number, line in enumerate(read_lines(file, encoding), 1):
        if not line.strip():
            first_blank = first_blank or number
            continue
        score = _number(line)
        if first_blank or score is None:
            raise InputError(f"{file}, line {first_blank or number}: {key} needs one number on a line, as in 0.25.")
        yield score


def _cells(column: str | int, data: DataConfig) -> Iterator[tuple[str, str]]:
    """Readers return two columns at a time, so this one is read together with the first or the second."""
    table = TableCorpus(file=data.train) if isinstance(data.train, str) else data.train
    cause = None
    if isinstance(table, TableCorpus):
        for other_column in (1, 2):
            spec = table.model_copy(update={"columns": (column, other_column)})
            cells = formats.read_pairs(spec, formats.ReadOptions.from_config(data, "data.train", check_text=False))
            try:
                if column != other_column:
                    return itertools.chain([next(cells)], cells)
            except InputError as error:
                cause = error
    raise InputError(
        f"quality.column is {column}, which is neither a file nor a column of a table in data.train. "
        "Name a column, or a file with one number on a line."
    ) from cause


def from_column(column: str | int, data: DataConfig) -> Iterator[float]:
    """A row without a pair, such as a blank line, need not have a number."""
    for row, (cell, other_cell) in enumerate(_cells(column, data), 1):
        score = _number(cell)
        if score is not None:
            yield score
        elif not cell and not other_cell:
            yield math.nan
        elif row > 1:  # The first row may be a header. If it is not, the caller finds one score too few.
            raise InputError(f"data.train, pair {row}: quality.column needs a number in column {column}, as in 0.25.")
