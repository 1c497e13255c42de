"""The single pass over the user's files. It copies their text into `text/`, and finds errors before any other work."""

import hashlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeVar, cast

import numpy as np
import pyarrow as pa

from raynmt.config.directions import Direction, language_in_tag
from raynmt.config.languages import is_language
from raynmt.config.schema import Config, Corpus, DataConfig, ValidationSet
from raynmt.data import formats, inputs, parts, paths
from raynmt.data.folder import TEXT, WORK
from raynmt.data.formats import notes, plausibility
from raynmt.data.formats.options import ConfigKey, ReadOptions
from raynmt.data.manifest import READER_VERSION, Bitext, TextPart, key_of_set
from raynmt.data.parts import SIDES
from raynmt.data.preparation import filters, user_scores
from raynmt.data.preparation.rules import apply_rules
from raynmt.data.synthetic.inputs import SyntheticOrigin, read_text
from raynmt.data.synthetic.store import Translations
from raynmt.errors import InputError, shell_override
from raynmt.storage.limits import check_sentence_lengths
from raynmt.storage.location import Location, hash_file

TEXT_GROUP_ROWS = 2000  # In a row group of `text/`. Looking up one pair reads its whole row group.
PART_CHARACTERS = 2**26
_COMPARED_PAIRS = 20
_MAX_PIECE_CHARACTERS = 16  # SentencePiece's limit.

First = TypeVar("First")
Second = TypeVar("Second")
_Scored = tuple[First, Second, *tuple[float, ...]]
"""Two values, such as a source and a target, and the user's scores for them."""
_Row = _Scored[str, str]


class Digest(Protocol):
    def update(self, content: bytes, /) -> None: ...


@dataclass(frozen=True)
class InputText:
    """What was read. `content` is a hash of it, and `length_ratios` has each training corpus's median."""

    content: str
    parts: list[TextPart]
    length_ratios: list[float]
    reader_version: int
    bitexts: list[Bitext] = field(default_factory=list)
    directions: list[Direction] = field(default_factory=list)
    """Under `data.directions`, those that the `bitexts` serve."""

    @property
    def pairs(self) -> int:
        return sum(part.pairs for part in self.parts)


def _with_scores(
    rows: Iterator[_Scored[First, Second]], scores: Iterator[float], key: str, origin: str
) -> Iterator[_Scored[First, Second]]:
    for count, (row, score) in enumerate(itertools.zip_longest(rows, scores)):
        if row is None or score is None:
            shorter = "data.train" if row is None else origin
            raise InputError(f"{key} needs one number for each pair, but {shorter} ends after {count}.")
        yield cast("_Scored[First, Second]", (*row, score))


def _first_pairs(corpus: Corpus, data: DataConfig, key: str) -> list[tuple[str, str]] | None:
    """None if the corpus cannot be read in the languages of `data`."""
    pairs = formats.read_pairs(corpus, ReadOptions.from_config(data, key, check_text=False))
    try:
        with notes.silenced():
            return list(itertools.islice(filter(all, pairs), _COMPARED_PAIRS))
    except InputError:
        return None


def _check_tag_is_unambiguous(given: inputs.TrainingCorpus, data: DataConfig, number: int) -> None:
    """The tag `it` may name a domain or Italian. If the corpus has both Italian and the run's language, ask which."""
    entry, own, code = data.extra[number], given.direction, language_in_tag(given.tag)
    if entry.source_lang or entry.target_lang or not code or not own.source_lang or not own.target_lang:
        return
    if is_language(own.source_lang, code) or is_language(own.target_lang, code):
        return
    key = f"data.extra.{number}"
    by_tag = _first_pairs(given.corpus, own.overridden(None, code).applied_to(data), f"{key}.corpus")
    if by_tag and _first_pairs(given.corpus, own.applied_to(data), f"{key}.corpus") not in (None, by_tag):
        raise InputError(
            f"{key} has the tag {given.tag}, and its corpus has both {code} and {own.target_lang}. "
            f"Name its target language, as in {shell_override(f'{key}.target_lang', code)}"
        )


def read_training_pairs(data: DataConfig, index: int, translations: Translations | None) -> Iterator[tuple[str, str]]:
    """The pairs of one training corpus. Until a synthetic one has `translations`, each line is paired with itself."""
    given, key = inputs.training_corpora(data)[index], inputs.key_of_files(index)
    if given.synthetic is None:
        if index > 0:
            _check_tag_is_unambiguous(given, data, index - 1)
        return formats.read_pairs(given.corpus, ReadOptions.from_config(given.direction.applied_to(data), key))
    if translations:
        return translations.pairs()
    pairs = ((line, line) for line in read_text(given.synthetic, data.encoding))
    return plausibility.checked(pairs, ConfigKey(key)) if data.check_text else pairs


def with_users_scores(
    pairs: Iterator[tuple[First, Second]], config: Config, index: int
) -> Iterator[_Scored[First, Second]]:
    """The items of one training corpus with their `data.scores`, or NaN, and with `quality.column` if that is used."""
    data, column = config.data, config.quality.column
    if index == 0 and data.scores:
        scores = user_scores.from_file(data.scores, data.encoding, "data.scores")
        rows = _with_scores(pairs, scores, "data.scores", data.scores)
    else:
        rows = ((source, target, math.nan) for source, target in pairs)
    if index == 0 and config.quality.scorer == "column" and column:
        if paths.is_score_file(column):
            scores = user_scores.from_file(str(column), data.encoding, "quality.column")
        else:
            scores = user_scores.from_column(column, data)
        rows = _with_scores(rows, scores, "quality.column", str(column))
    return rows


def _in_parts(rows: Iterator[_Row]) -> Iterator[pa.Table]:
    """Tables of `source` and `target`, and of `score` and `quality` as far as the rows have those."""
    for part in parts.split_into_parts(rows, lambda row: len(row[0]) + len(row[1]), parts.PART_PAIRS, PART_CHARACTERS):
        yield pa.table(
            [pa.array(column) for column in zip(*part, strict=True)], [*SIDES, "score", "quality"][: len(part[0])]
        )


def check_set_is_short(pairs: Sequence[tuple[str, str]], max_length: int, key: str) -> None:
    """Refuse a sentence that would be too long under any vocabulary."""
    check_sentence_lengths([max(map(len, pair)) // _MAX_PIECE_CHARACTERS for pair in pairs], max_length, key)


def hash_text(content: Digest, table: pa.Table, label: str) -> None:
    for side in SIDES:
        content.update("\n".join([label, *table[side].to_pylist()]).encode())


def hash_scorer_input(content: Digest, config: Config) -> None:
    quality = config.quality
    if quality.scorer == "trusted" and quality.trusted:
        trusted = formats.read_pairs(quality.trusted, ReadOptions.from_config(config.data, "quality.trusted"))
        for table in _in_parts(trusted):
            hash_text(content, table, "trusted")
    for file in inputs.scorer_weights(quality):
        content.update(hash_file(file).encode())


def write_text_part(folder: Location | None, index: int, table: pa.Table) -> None:
    if folder is not None:
        bounds = [*range(0, len(table), TEXT_GROUP_ROWS), len(table)]
        parts.write_groups(parts.part_file(folder / TEXT, index), table, bounds)


def _read_set(corpus: Corpus, data: DataConfig, key: str) -> pa.Table:
    """Read a validation or test set. A sentence that would be too long under any vocabulary is refused at once."""
    is_entry = isinstance(data.valid_sets.get(key.removeprefix("data.valid_sets.")), ValidationSet)
    pairs = list(formats.read_pairs(corpus, ReadOptions.from_config(data, f"{key}.corpus" if is_entry else key)))
    if key != "data.test" and not isinstance(corpus, tuple):  # Only `test.hyp` needs a line for every unit or row.
        pairs = [pair for pair in pairs if any(pair)] or pairs
    check_set_is_short(pairs, data.max_length, key)
    return pa.table([pa.array(side) for side in zip(*pairs, strict=True)], list(SIDES))


@notes.summarized()
def read_all(
    config: Config, folder: Location | None, translated: Mapping[int, Translations] | None = None
) -> InputText:
    """Copy all the text into the corpus `folder` as Parquet, and describe it. Without a folder, only describe it.

    `translated` has the synthetic corpora by id. `content` hashes their input, so it is known before they are made.
    """
    data, content = config.data, hashlib.sha256()
    directions = inputs.set_directions(data)
    for stem, evaluation_set in inputs.evaluation_sets(data).items():
        table = _read_set(evaluation_set, directions[stem].applied_to(data), key_of_set(stem))
        hash_text(content, table, stem)
        if folder is not None:
            parts.write_groups(folder / WORK / f"{stem}.parquet", table)

    hash_scorer_input(content, config)

    text_parts: list[TextPart] = []
    length_ratios = []
    for corpus, given in enumerate(inputs.training_corpora(data)):
        translations = (translated or {}).get(corpus)
        if given.synthetic:
            origin = translations.origin if translations else SyntheticOrigin.of(given.synthetic, data.encoding)
            content.update(origin.digest.encode())
        histogram, next_number = np.zeros(filters.RATIO_BINS, np.int64), 1
        for table in _in_parts(with_users_scores(read_training_pairs(data, corpus, translations), config, corpus)):
            if not given.synthetic:
                hash_text(content, table, str(corpus))
            for scores in table.drop_columns(list(SIDES)).columns:
                content.update(scores.to_numpy().tobytes())
            histogram += filters.ratio_histogram(apply_rules(table, data).table)
            write_text_part(folder, len(text_parts), table)
            text_parts.append(TextPart(corpus, next_number, len(table)))
            next_number += len(table)
        length_ratios.append(filters.median_ratio(histogram))
    return InputText(content.hexdigest(), text_parts, length_ratios, READER_VERSION)
