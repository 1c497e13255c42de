"""A user's glossary, which may have any form that a corpus may have."""

import os
import re
from collections.abc import Sequence

import pydantic

from raynmt.config.schema import Corpus, DataConfig, TableCorpus
from raynmt.config.yaml_text import parse_yaml
from raynmt.data.formats import notes, read_pairs
from raynmt.data.formats.corpus_file import GLOSSARY, Pair
from raynmt.errors import InputError
from raynmt.storage.location import PathLike

# The readers advise config keys, which `translate` does not have.
_ADVICE_FOR_CONFIGS = {
    r"Set data\.encoding to the file's encoding, or save": "Save",
    r"Check data\.source_lang and data\.target_lang, or name": "Name",
    r", or set '?data\.(source|target)_lang=.*": ".",
    r"Name one, as in '?data\.(source|target)_lang=.*": "Give a file with one of them.",
}


def _named_corpus(given: PathLike | Sequence[PathLike]) -> Corpus:
    named: object = [str(file) for file in given] if isinstance(given, list | tuple) else str(given)
    if isinstance(named, str) and named.startswith(("[", "{")) and not os.path.exists(named):
        named = parse_yaml(named, GLOSSARY)
    try:
        return pydantic.TypeAdapter(Corpus).validate_python(named)
    except pydantic.ValidationError as error:
        raise InputError(
            f"The glossary {given} names no corpus. Give a file, two as in '[terms.en, terms.fr]', "
            "or a table as in '{file: terms.csv, columns: [1, 2]}'."
        ) from error


def read_terms(given: PathLike | Sequence[PathLike], source_lang: str | None, target_lang: str | None) -> list[Pair]:
    # Terms may well be codes or numbers, which a training corpus is refused for.
    data = DataConfig(source_lang=source_lang, target_lang=target_lang, check_text=False)
    try:
        with notes.summarized():
            pairs = [pair for pair in read_pairs(_named_corpus(given), data, GLOSSARY) if any(pair)]
    except InputError as error:
        message = str(error)
        for advice, replacement in _ADVICE_FOR_CONFIGS.items():
            message = re.sub(advice, replacement, message)
        raise InputError(message) from error
    terms = [pair for pair in pairs if all(pair)]
    if not terms:
        raise InputError(
            f"The glossary {given} has a blank side in every row. Fill in the terms and their translations."
        )
    if blanks := len(pairs) - len(terms):
        notes.log.warning("The glossary has a blank side in %d of its rows, which are passed over.", blanks)
    return terms


def files_of(given: PathLike | Sequence[PathLike]) -> list[str]:
    corpus = _named_corpus(given)
    if isinstance(corpus, TableCorpus):
        return [corpus.file]
    return [corpus] if isinstance(corpus, str) else list(corpus) if isinstance(corpus, tuple) else []
