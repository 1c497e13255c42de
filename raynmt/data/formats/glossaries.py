"""Reads a user's glossary, which may be in any format that a corpus may be in."""

from collections.abc import Sequence

from raynmt.config.schema import HubCorpus
from raynmt.data.formats import notes, read_pairs
from raynmt.data.formats.corpus_file import Pair
from raynmt.data.formats.options import Argument, Flag, ReadOptions, parse_named_corpus
from raynmt.data.paths import named_by
from raynmt.errors import InputError, is_command_line
from raynmt.storage.location import PathLike

_FLAG = Flag("--glossary")
_ARGUMENT = Argument("glossary", takes_text=True)


def read_terms(given: PathLike | Sequence[PathLike], source_lang: str | None, target_lang: str | None) -> list[Pair]:
    options = ReadOptions(_FLAG if is_command_line() else _ARGUMENT, source_lang, target_lang, is_glossary=True)
    with notes.summarized():
        pairs = [pair for pair in read_pairs(parse_named_corpus(given, "The glossary"), options) if any(pair)]
    terms = [pair for pair in pairs if all(pair)]
    if not terms:
        raise InputError(
            f"The glossary {given} has a blank side in every row. Fill in the terms and their translations."
        )
    if blanks := len(pairs) - len(terms):
        notes.log.warning("The glossary has a blank side in %d of its rows, which are skipped.", blanks)
    return terms


def files_of(given: PathLike | Sequence[PathLike]) -> list[str]:
    """The paths that the glossary is read from. A dataset on the Hub has none."""
    corpus = parse_named_corpus(given, "The glossary")
    return [] if isinstance(corpus, HubCorpus) else named_by(corpus)
