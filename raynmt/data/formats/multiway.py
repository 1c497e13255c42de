"""Reads a corpus once in all its languages, as `data.directions` needs: `read_rows(corpus, options)`."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from raynmt.config.languages import language_of
from raynmt.config.schema import AlignedCorpus, Corpus, TableCorpus
from raynmt.data.formats import file_names, plausibility
from raynmt.data.formats.corpus_file import Languages, Pair, Unit
from raynmt.data.formats.options import ReadOptions
from raynmt.data.formats.reading import read_stored_pairs
from raynmt.data.paths import aligned_files
from raynmt.errors import InputError
from raynmt.storage.text import normalize


class Row(NamedTuple):
    """A sentence in some languages: each of the normalised `texts` has one of the file's language `labels`.

    A row of line-aligned files or of a two-sided table `is_positional`. It has all the corpus's labels, with any blank
    texts, so that each pair keeps its line number. A row that `is_one_way` serves only from its first language.
    """

    labels: tuple[str, ...]
    texts: tuple[str, ...]
    is_positional: bool = False
    is_one_way: bool = False


def _languages_of_sides(corpus: Corpus, options: ReadOptions, is_declared: bool) -> Languages:
    """The languages of the pairs that a file gives no labels. Names of files or columns may state them."""
    declared = options.source_lang, options.target_lang
    if isinstance(corpus, tuple) and not (is_declared and all(declared)):
        return file_names.languages_by_extension(*aligned_files(corpus)[0], options)
    if isinstance(corpus, TableCorpus) and corpus.columns and not (is_declared and all(declared)):
        source, target = (str(column) for column in corpus.columns)
        if all(name in options.named_languages or language_of(name) for name in (source, target)):
            return source, target
    return declared


def _normalized(pair: Pair) -> Pair:
    if not isinstance(pair, Unit):
        return normalize(pair[0]), normalize(pair[1])
    texts = [text and normalize(text) for text in pair.texts]  # A table of many languages is mostly blank.
    return Unit.of(pair.labels, texts, pair.is_one_way)


def _unlabelled_error(options: ReadOptions) -> InputError:
    example = options.origin.set_languages({"source_lang": "en", "target_lang": "de"})
    return InputError(f"{options.origin.name} does not say which language each side is in. Name them, as in {example}")


def read_rows(corpus: Corpus, options: ReadOptions, is_declared: bool = False) -> Iterator[Row]:
    """Yield a row for each line, unit or record. A skipped one may give a blank row, as it may give a blank pair.

    The languages of `options` are those of sides that have no label. If they are not the run's but `is_declared` for
    this very corpus, they also win over the names of its files.
    """
    source_lang, target_lang = _languages_of_sides(corpus, options, is_declared)
    options = dataclasses.replace(options, source_lang=source_lang, target_lang=target_lang, every_language=True)
    pairs: Iterator[Pair] = map(_normalized, read_stored_pairs(corpus, options))
    if options.check_text:
        pairs = plausibility.checked(pairs, options.origin)
    blanks = 0  # Only the next row shows which languages they belong to.
    for pair in pairs:
        if not any(pair):
            blanks += 1
            continue
        if not isinstance(pair, Unit):
            row = Row((source_lang or "", target_lang or ""), pair, is_positional=True)
        elif isinstance(corpus, AlignedCorpus):
            row = Row(pair.labels, pair.texts, is_positional=True)
        else:
            filled = [index for index, text in enumerate(pair.texts) if text]
            labels, texts = (tuple(each[index] for index in filled) for each in (pair.labels, pair.texts))
            row = Row(labels, texts, is_one_way=pair.is_one_way)
        if "" in row.labels:
            raise _unlabelled_error(options)
        for _ in range(blanks):
            yield row._replace(texts=("",) * len(row.labels)) if row.is_positional else Row((), ())
        blanks = 0
        yield row
