"""Finding the two sides among a table's columns or a record's fields, by their names or by what they hold."""

import itertools
import re
from collections.abc import Sequence

from raynmt.corpus.languages import language_of
from raynmt.corpus.readers.corpus_file import CorpusFile, language_overrides
from raynmt.corpus.readers.headings import find_language_columns, find_sides
from raynmt.errors import InputError

Rows = Sequence[Sequence[str]]
LanguageColumns = tuple[int | None, int | None]  # Where each row gives its source's and its target's language.

_IDENTIFIER = re.compile(r"(?=\D*\d)[\w.:#/-]+")
_CREDIT = re.compile(r"https?://|CC[- ]?(BY|0)|©|Attribution", re.IGNORECASE)


def filled_columns(rows: Rows) -> list[list[str]]:
    """Each column's cells, without the blank ones."""
    columns = itertools.zip_longest(*rows, fillvalue="")
    return [[cell.strip() for cell in column if cell.strip()] for column in columns]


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


def named_sides(names: Sequence[str], rows: Rows, file: CorpusFile) -> tuple[int, int] | None:
    """The two sides' columns, if `names` is a header that gives both. `rows` are the first rows below it."""
    if file.spec.columns:
        sources, targets = (_matching(names, column) for column in file.spec.columns)
    else:
        sources, targets = find_sides(names, file.data.source_lang, file.data.target_lang)
    if not sources or not targets:
        return None
    if len(sources) == len(targets) == 1 and sources != targets:
        return sources[0], targets[0]
    guesses = [[source, target] for source in sources for target in targets if source != target]
    guess = guesses[0] if guesses else likeliest_sides(rows, len(names))
    raise _choose(f"more than one of the columns {', '.join(names)} could be meant. Name the two", names, guess, file)


def _matching(names: Sequence[str], column: int | str) -> list[int]:
    if isinstance(column, int):
        return [column - 1] if column <= len(names) else []
    return [index for index, name in enumerate(names) if name.strip().casefold() == column.strip().casefold()]


def language_columns(names: Sequence[str], sides: tuple[int, int], file: CorpusFile) -> LanguageColumns:
    """The columns that give the languages of sides named by role, as `src_lang` does for `src`."""
    if file.spec.columns or find_sides(names, None, None) != ([sides[0]], [sides[1]]):
        return None, None
    return find_language_columns(names)


def not_found(names: Sequence[str], rows: Rows, file: CorpusFile) -> InputError:
    source, target = file.spec.columns or (file.data.source_lang or "a source", file.data.target_lang or "a target")
    cause = f"found no columns for {source} and {target} among {', '.join(names)}"
    if len(names) < 2:
        return InputError(f"{file.name}: {cause}. Give a corpus that has both sides of each pair.")
    cure = "Check data.source_lang and data.target_lang, or name the source and the target"
    return _choose(f"{cause}. {cure}", names, likeliest_sides(rows, len(names)), file)


def _choose(cause: str, names: Sequence[str], guess: list[int], file: CorpusFile) -> InputError:
    """An error that advises the columns in `guess`: by name, or by number where their names are blank or repeated."""
    chosen = [names[index].strip() if index < len(names) else "" for index in guess]
    if not file.takes_settings:
        return InputError(f"{file.name}: {cause}, as in {language_overrides(*chosen)}")
    if all(name and len(_matching(names, name)) == 1 for name in chosen):
        return file.ambiguous(cause, columns=chosen, header=file.spec.header or None)
    return file.ambiguous(cause, columns=[index + 1 for index in guess])
