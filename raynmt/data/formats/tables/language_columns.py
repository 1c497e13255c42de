"""Finds all the columns of a table that are named after a language, for a corpus that is read in every language."""

import re
from collections.abc import Sequence

from raynmt.config.languages import is_language_code, language_of, parse_language
from raynmt.data.formats.corpus_file import CorpusFile
from raynmt.data.formats.tables import columns
from raynmt.data.formats.tables.column_names import is_role_name, is_text_name, language_of_own_name, languages_in_name
from raynmt.errors import InputError

_FIRST_WORD = re.compile(r"([^\W_]+)[\W_]+(.+?)\)?")  # As in `sentence_eng_Latn` and `Text (pt-BR)`.


def _plain_label(name: str, named: Sequence[str]) -> str | None:
    """The label, if the column's name says nothing but a language, or that it holds text."""
    if is_role_name(name) or is_text_name(name):
        return None
    if name in named or language_of(name):
        return name
    words = _FIRST_WORD.fullmatch(name)
    if words and (is_text_name(words[1]) or is_role_name(words[1])) and (words[2] in named or language_of(words[2])):
        return words[2]
    return None


def _mentioned_label(name: str, is_beside_language: bool) -> str | None:
    """The language of a name such as `English lines`, or of `Deutsch`, which is slow to look up."""
    if len(mentioned := languages_in_name(name, None, None)) == 1:
        return min(mentioned)
    may_be_own_name = is_beside_language and len(name.split()) <= 2 and not (name.isascii() and name.islower())
    return language_of_own_name(name) if may_be_own_name else None


def labels_of(names: Sequence[str], file: CorpusFile) -> dict[int, str]:
    """The language label of each column that has one, by its index. `English notes` gives way to `English`."""
    names = [name.strip() for name in names]
    plain = {n: label for n, name in enumerate(names) if (label := _plain_label(name, file.options.named_languages))}
    languages = {parse_language(label).language for label in plain.values()}
    others = {n: _mentioned_label(name, bool(plain)) for n, name in enumerate(names) if name and n not in plain}
    return dict(sorted((plain | {n: label for n, label in others.items() if label and label not in languages}).items()))


def find_language_columns(names: Sequence[str], rows: columns.Rows, file: CorpusFile) -> dict[int, str]:
    """`labels_of` the columns that hold text. It is empty unless the file is read in every language, and has several.

    `rows` are the first rows of data. They show a column such as `id` or `no` not to be Indonesian or Norwegian.
    """
    if not file.reads_every_language:
        return {}
    cells = columns.filled_columns([[""] * len(names), *rows])

    def holds_text(index: int) -> bool:
        is_lookalike = is_language_code(names[index].strip()) and columns.is_bookkeeping(names[index], cells[index])
        return not cells[index] or (columns.holds_sentences(cells[index]) and not is_lookalike)

    labels = {index: label for index, label in labels_of(names, file).items() if holds_text(index)}
    first_columns: dict[str, int] = {}
    for index, label in labels.items():
        if (first := first_columns.setdefault(label.casefold(), index)) != index:
            raise InputError(
                f"{file.name}: the columns {names[first]} and {names[index]} are both {label}. Rename one."
            )
    return labels if len(labels) > 1 else {}
