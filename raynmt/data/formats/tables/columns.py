"""Finds the source and the target among a table's columns or a record's fields, by their names and contents."""

import itertools
import math
import re
import statistics
from collections.abc import Sequence

from raynmt.config.languages import is_language_code, language_of, words_of
from raynmt.data.formats.corpus_file import CorpusFile
from raynmt.data.formats.tables.column_names import find_sides, is_role_name, is_text_name
from raynmt.errors import InputError

Rows = Sequence[Sequence[str]]

_IDENTIFIER = re.compile(r"(?=\D*\d)[\w.:#/-]+")
# Names for columns of row numbers or languages, which are also the codes of Indonesian, Norwegian, Serbian and others.
_BOOKKEEPING_WORDS = {"id", "no", "nb", "nr", "sr", "sl", "sn", "tl"}
_ATTRIBUTION = re.compile(r"https?://|CC[- ]?(BY|0)|©|Attribution", re.IGNORECASE)


def filled_columns(rows: Rows) -> list[list[str]]:
    """Each column's cells, without the blank ones."""
    columns = itertools.zip_longest(*rows, fillvalue="")
    return [[cell.strip() for cell in column if cell.strip()] for column in columns]


def _holds_ids(cells: Sequence[str]) -> bool:
    return 2 * sum(bool(_IDENTIFIER.fullmatch(cell)) for cell in cells) > len(cells)


def is_bookkeeping(name: str, cells: Sequence[str]) -> bool:
    """Whether a column such as `ID`, `No` or `tl` holds ids or languages, and not text in the language of that code."""
    return bool(_BOOKKEEPING_WORDS.intersection(words_of(name))) and (_holds_ids(cells) or holds_languages(cells))


def holds_sentences(cells: Sequence[str]) -> bool:
    """Whether a column may hold text, and not ids, attributions or one repeated label."""
    is_ids = all(_IDENTIFIER.fullmatch(cell) for cell in cells)
    is_attributions = all(_ATTRIBUTION.search(cell) for cell in cells)
    is_repeated = len(cells) > 2 and len({cell[:20] for cell in cells}) == 1
    return not (is_ids or is_attributions or is_repeated)


def holds_languages(cells: Sequence[str]) -> bool:
    """Whether most cells are language codes or names. A few may be too rare to be recognised."""
    return sum(language_of(cell) is not None for cell in cells) > 0.7 * len(cells)


def guess_sides(rows: Rows, width: int) -> list[int]:
    """The two columns with the most text, in order. This is used only for the example in a message."""
    columns = filled_columns([*rows, [""] * max(width, 2)])[: max(width, 2)]
    amounts = [(holds_sentences(cells), sum(map(len, cells))) for cells in columns]
    return sorted(sorted(range(len(columns)), key=lambda index: amounts[index], reverse=True)[:2])


def amount_of_text(rows: Rows) -> int:
    """The number of characters in the column with the second most text, since a pair needs two columns."""
    return sorted([0, 0, *(sum(map(len, cells)) for cells in filled_columns(rows) if holds_sentences(cells))])[-2]


def disambiguate(sources: list[int], targets: list[int]) -> tuple[list[int], list[int]]:
    """Resolve a column that matches both sides, by giving it to the side that has no other candidate.

    From `en` to `en-GB`, for example, the column `en-GB` matches both, and must be the target.
    """
    if len(targets) == 1:
        return [index for index in sources if index not in targets], targets
    return sources, [index for index in targets if [index] != sources]


def _find_text_sides(names: Sequence[str], cells: list[list[str]], file: CorpusFile) -> tuple[list[int], list[int]]:
    """`find_sides`, ignoring columns whose names only look like a language code, such as `ID`, `No` and `tl`."""

    def find_without(ignored: set[int]) -> tuple[list[int], list[int]]:
        kept = ["" if index in ignored else name for index, name in enumerate(names)]
        return disambiguate(*find_sides(kept, *file.languages))

    lookalikes = {index for index, name in enumerate(names) if _BOOKKEEPING_WORDS.intersection(words_of(name))}
    filled = {index for index in lookalikes if cells[index]}
    without_text = {index for index in filled if _holds_ids(cells[index])}
    if len(names) > 2:  # Short words in a glossary can look like codes.
        without_text |= {index for index in filled if holds_languages(cells[index])}
    single_words = {index for index in lookalikes if 2 * sum(" " in cell for cell in cells[index]) <= len(cells[index])}
    sides = find_without(without_text | single_words)
    return sides if all(sides) else find_without(without_text)


def _check_source(names: Sequence[str], cells: list[list[str]], sides: tuple[int, int], file: CorpusFile) -> None:
    """Refuse a column named `source` that seems to hold each pair's provenance, and not its source text."""
    source, target = sides
    if not is_role_name(names[source]) or not cells[source] or not cells[target]:
        return

    def length_gap(index: int) -> float:
        own, wanted = (statistics.fmean(len(cell.encode()) for cell in cells[each]) for each in (index, target))
        return abs(math.log(own / wanted))

    is_few_labels = 4 * len(set(cells[source])) <= len(set(cells[target]))
    others = [index for index in range(len(names)) if index not in sides and cells[index]]
    for index in sorted(others, key=length_gap):
        if is_few_labels:
            is_better = len(set(cells[index])) > 2 * len(set(cells[source])) and holds_sentences(cells[index])
        else:
            is_better = is_text_name(names[index]) and length_gap(index) < length_gap(source)
        if is_better:
            cause = f"the column {names[source]} may name where the pairs came from. Name the source and the target"
            raise _ambiguous_columns_error(cause, names, [index, target], file)


def find_named_sides(names: Sequence[str], rows: Rows, file: CorpusFile) -> tuple[int, int] | None:
    """The source's and the target's column, or None if `names` lacks either. `rows` are the first rows of data."""
    cells = filled_columns([[""] * len(names), *rows])
    if file.spec.columns:
        sources, targets = (_matching(names, column) for column in file.spec.columns)
    else:
        sources, targets = _find_text_sides(names, cells, file)
    if not sources or not targets:
        return None
    if len(sources) == len(targets) == 1 and sources != targets:
        sides = sources[0], targets[0]
        if not file.spec.columns:
            _check_source(names, cells, sides, file)
            source, target = (names[side].strip() if is_language_code(names[side].strip()) else None for side in sides)
            file.check_scripts((source, target))
        return sides
    guesses = [[source, target] for source in sources for target in targets if source != target]
    guesses.sort(key=lambda guess: -sum(len(cell) for index in guess for cell in cells[index]))
    guess = guesses[0] if guesses else guess_sides(rows, len(names))
    raise _ambiguous_columns_error(
        f"more than one of the columns {', '.join(names)} could be meant. Name the two", names, guess, file
    )


def _matching(names: Sequence[str], column: int | str) -> list[int]:
    """The indices of the columns that an item of `columns` names, by its name or by its number from 1."""
    if isinstance(column, int):
        return [column - 1] if column <= len(names) else []
    return [index for index, name in enumerate(names) if name.strip().casefold() == column.strip().casefold()]


def missing_columns_error(names: Sequence[str], rows: Rows, file: CorpusFile) -> InputError:
    source, target = file.spec.columns or (
        file.options.source_lang or "a source",
        file.options.target_lang or "a target",
    )
    cause = f"found no columns for {source} and {target} among {', '.join(names)}"
    if len(names) < 2:
        return InputError(f"{file.name}: {cause}. Give a corpus that has both sides of each pair.")
    options = file.origin.language_options
    advice = f"Check {options}, or name the source and the target" if options else "Name the source and the target"
    return _ambiguous_columns_error(f"{cause}. {advice}", names, guess_sides(rows, len(names)), file)


def _ambiguous_columns_error(cause: str, names: Sequence[str], guess: list[int], file: CorpusFile) -> InputError:
    """An error that suggests the columns in `guess`: by name, or by number if their names are blank or repeated."""
    chosen = [names[index].strip() if index < len(names) else "" for index in guess]
    if not file.accepts_settings:
        setting = file.set_languages(*chosen)
        return InputError(f"{file.name}: {cause}, as in {setting}" if setting else f"{file.name}: {cause}.")
    if all(name and len(_matching(names, name)) == 1 for name in chosen):
        return file.ambiguous(cause, columns=chosen, header=file.spec.header or None)
    return file.ambiguous(cause, columns=[index + 1 for index in guess])
