"""Finding the two sides among a table's columns or a record's fields, by their names or by what they hold."""

import itertools
import math
import re
import statistics
from collections.abc import Sequence

from raynmt.config.languages import is_language_code, language_of, words_of
from raynmt.data.formats.corpus_file import CorpusFile
from raynmt.data.formats.headings import find_sides, names_role, names_text
from raynmt.errors import InputError

Rows = Sequence[Sequence[str]]

_IDENTIFIER = re.compile(r"(?=\D*\d)[\w.:#/-]+")
# Headings of row numbers and of languages, which are also the codes of Indonesian, Norwegian, Serbian and others.
_BOOKKEEPING_WORDS = {"id", "no", "nb", "nr", "sr", "sl", "sn", "tl"}
_CREDIT = re.compile(r"https?://|CC[- ]?(BY|0)|©|Attribution", re.IGNORECASE)


def filled_columns(rows: Rows) -> list[list[str]]:
    """Each column's cells, without the blank ones."""
    columns = itertools.zip_longest(*rows, fillvalue="")
    return [[cell.strip() for cell in column if cell.strip()] for column in columns]


def _holds_ids(cells: Sequence[str]) -> bool:
    return 2 * sum(bool(_IDENTIFIER.fullmatch(cell)) for cell in cells) > len(cells)


def holds_sentences(cells: Sequence[str]) -> bool:
    """False for a column of ids, credits or one repeated label."""
    is_ids = all(_IDENTIFIER.fullmatch(cell) for cell in cells)
    is_credits = all(_CREDIT.search(cell) for cell in cells)
    is_repeated = len(cells) > 2 and len({cell[:20] for cell in cells}) == 1
    return not (is_ids or is_credits or is_repeated)


def holds_languages(cells: Sequence[str]) -> bool:
    """True for a column of language codes or names. A few may be too rare to be known."""
    return sum(language_of(cell) is not None for cell in cells) > 0.7 * len(cells)


def likeliest_sides(rows: Rows, width: int) -> list[int]:
    """The two columns with the most text, in their order, for the example in a message."""
    columns = filled_columns([*rows, [""] * max(width, 2)])[: max(width, 2)]
    amounts = [(holds_sentences(cells), sum(map(len, cells))) for cells in columns]
    return sorted(sorted(range(len(columns)), key=lambda index: amounts[index], reverse=True)[:2])


def amount_of_text(rows: Rows) -> int:
    """The characters in the second fullest column, since a pair needs two."""
    return sorted([0, 0, *(sum(map(len, cells)) for cells in filled_columns(rows) if holds_sentences(cells))])[-2]


def told_apart(sources: list[int], targets: list[int]) -> tuple[list[int], list[int]]:
    """From en to en-GB, the column en-GB fits both sides. It is the target, since no other can be."""
    if len(targets) == 1:
        return [index for index in sources if index not in targets], targets
    return sources, [index for index in targets if [index] != sources]


def _find_text_sides(names: Sequence[str], cells: list[list[str]], file: CorpusFile) -> tuple[list[int], list[int]]:
    """`find_sides`, without the columns whose names only look like a language's code, such as `ID`, `No` and `tl`."""

    def find_without(dismissed: set[int]) -> tuple[list[int], list[int]]:
        kept = ["" if index in dismissed else name for index, name in enumerate(names)]
        return told_apart(*find_sides(kept, *file.languages))

    suspects = {index for index, name in enumerate(names) if _BOOKKEEPING_WORDS.intersection(words_of(name))}
    filled = {index for index in suspects if cells[index]}
    without_text = {index for index in filled if _holds_ids(cells[index])}
    if len(names) > 2:  # Short words in a glossary can look like codes.
        without_text |= {index for index in filled if holds_languages(cells[index])}
    single_words = {index for index in suspects if 2 * sum(" " in cell for cell in cells[index]) <= len(cells[index])}
    sides = find_without(without_text | single_words)
    return sides if all(sides) else find_without(without_text)


def _check_source(names: Sequence[str], cells: list[list[str]], sides: tuple[int, int], file: CorpusFile) -> None:
    """A column `source` may say where each pair came from. Then another column fits the target better."""
    source, target = sides
    if not names_role(names[source]) or not cells[source] or not cells[target]:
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
            is_better = names_text(names[index]) and length_gap(index) < length_gap(source)
        if is_better:
            cause = f"the column {names[source]} may name where the pairs came from. Name the source and the target"
            raise _choose(cause, names, [index, target], file)


def named_sides(names: Sequence[str], rows: Rows, file: CorpusFile) -> tuple[int, int] | None:
    """The two sides' columns, if `names` is a header that gives both. `rows` are the first rows below it."""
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
    guess = guesses[0] if guesses else likeliest_sides(rows, len(names))
    raise _choose(f"more than one of the columns {', '.join(names)} could be meant. Name the two", names, guess, file)


def _matching(names: Sequence[str], column: int | str) -> list[int]:
    if isinstance(column, int):
        return [column - 1] if column <= len(names) else []
    return [index for index, name in enumerate(names) if name.strip().casefold() == column.strip().casefold()]


def not_found(names: Sequence[str], rows: Rows, file: CorpusFile) -> InputError:
    source, target = file.spec.columns or (
        file.options.source_lang or "a source",
        file.options.target_lang or "a target",
    )
    cause = f"found no columns for {source} and {target} among {', '.join(names)}"
    if len(names) < 2:
        return InputError(f"{file.name}: {cause}. Give a corpus that has both sides of each pair.")
    options = file.origin.language_options
    cure = f"Check {options}, or name the source and the target" if options else "Name the source and the target"
    return _choose(f"{cause}. {cure}", names, likeliest_sides(rows, len(names)), file)


def _choose(cause: str, names: Sequence[str], guess: list[int], file: CorpusFile) -> InputError:
    """An error that advises the columns in `guess`: by name, or by number where their names are blank or repeated."""
    chosen = [names[index].strip() if index < len(names) else "" for index in guess]
    if not file.takes_settings:
        setting = file.set_languages(*chosen)
        return InputError(f"{file.name}: {cause}, as in {setting}" if setting else f"{file.name}: {cause}.")
    if all(name and len(_matching(names, name)) == 1 for name in chosen):
        return file.ambiguous(cause, columns=chosen, header=file.spec.header or None)
    return file.ambiguous(cause, columns=[index + 1 for index in guess])
