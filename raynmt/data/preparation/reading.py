"""The one pass over the user's files, which finds every mistake in them before any other work."""

import hashlib
import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import cast

import numpy as np
import pyarrow as pa

from raynmt.config.directions import language_in_tag
from raynmt.config.languages import is_language
from raynmt.config.schema import Config, Corpus, DataConfig, ValidationSet
from raynmt.data import formats, parts, paths
from raynmt.data.folder import TEXT, WORK
from raynmt.data.formats import notes, plausibility
from raynmt.data.formats.options import ConfigKey, ReadOptions
from raynmt.data.inputs import TrainingCorpus, evaluation_sets, set_directions, synthetic_corpora, training_corpora
from raynmt.data.manifest import READER_VERSION, TextPart, key_of_set
from raynmt.data.preparation import cleaning, user_scores
from raynmt.data.preparation.rules import apply_rules
from raynmt.data.synthetic import inputs as synthetic_inputs
from raynmt.data.synthetic.store import Translations
from raynmt.errors import InputError, shell_override
from raynmt.storage.limits import check_sentence_lengths
from raynmt.storage.location import Location

TEXT_GROUP_ROWS = 2000  # In a row group of `text/`, which is what looking up one pair reads.
_PART_CHARACTERS = 2**26
_COMPARED_PAIRS = 20
_LONGEST_PIECE = 16  # In characters. It is SentencePiece's limit.

Row = tuple[str, str, *tuple[float, ...]]
"""A pair, with the user's numbers for it."""


@dataclass(frozen=True)
class Intake:
    """What was read. `content` is a hash of it, and `length_ratios` has each training corpus's median."""

    content: str
    parts: list[TextPart]
    length_ratios: list[float]
    reader_version: int = 1

    @property
    def pairs(self) -> int:
        return sum(part.pairs for part in self.parts)


def _scorer_weights(config: Config) -> list[Location]:
    """Of the scorer's models that are folders or runs. A model on the Hub has none."""
    models = map(Location.of, config.quality.models if config.quality.takes_models else ())
    folders = [folder for model in models for folder in (model, model / "model") if folder.is_folder()]
    return [file for folder in folders for file in folder.children() if file.name.endswith(".safetensors")]


def _scorer_stamps(config: Config) -> list[object]:
    """Of the user's files that the scorer reads."""
    quality = config.quality
    if quality.scorer == "column" and quality.column:
        return paths.stamps(str(quality.column)) if paths.is_score_file(quality.column) else [quality.column]
    if quality.scorer == "trusted" and quality.trusted:
        return paths.stamps(quality.trusted)
    return [paths.stamps(str(file)) for file in _scorer_weights(config)]


def stamps(config: Config) -> list[object]:
    """The encoding, and then the stamps of each training corpus, `valid`, `test`, `scores` and any named sets.

    The stamps of a scorer's files share the place of `scores`.
    """
    data = config.data
    corpora = [*(each.synthetic or each.corpus for each in training_corpora(data)), data.valid, data.test, data.scores]
    found: list[object] = [data.encoding, *(synthetic_inputs.stamps(corpus) if corpus else None for corpus in corpora)]
    if scorer_stamps := _scorer_stamps(config):
        found[-1] = {"scores": found[-1], "quality": scorer_stamps}
    if data.valid_sets:
        found.append({name: paths.stamps(corpus) for name, corpus in data.valid_sets.items()})
    return found


def _with_numbers(rows: Iterator[Row], numbers: Iterator[float], key: str, origin: str) -> Iterator[Row]:
    for count, (row, number) in enumerate(itertools.zip_longest(rows, numbers)):
        if row is None or number is None:
            shorter = "data.train" if row is None else origin
            raise InputError(f"{key} needs one number for each pair, but {shorter} ends after {count}.")
        yield cast(Row, (*row, number))


def _first_pairs(corpus: Corpus, data: DataConfig, key: str) -> list[tuple[str, str]] | None:
    """None if the corpus cannot be read in these languages."""
    pairs = formats.read_pairs(corpus, ReadOptions.from_config(data, key, check_text=False))
    try:
        with notes.silenced():
            return list(itertools.islice(filter(all, pairs), _COMPARED_PAIRS))
    except InputError:
        return None


def _check_tag_names_no_other_language(given: TrainingCorpus, data: DataConfig, number: int) -> None:
    """The tag `it` may name a domain or Italian. If the corpus holds both Italian and the run's language, ask which."""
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
    """Until a synthetic corpus has its `translations`, each line stands in for its own."""
    given = training_corpora(data)[index]
    key = "data.train" if index == 0 else f"data.extra.{index - 1}.corpus"
    if given.synthetic is None:
        if index > 0:
            _check_tag_names_no_other_language(given, data, index - 1)
        return formats.read_pairs(given.corpus, ReadOptions.from_config(given.direction.applied_to(data), key))
    if translations:
        return translations.pairs()
    pairs = ((line, line) for line in synthetic_inputs.read_text(given.synthetic, data.encoding))
    return plausibility.checked(pairs, ConfigKey(key)) if data.check_text else pairs


def _read_training_corpus(config: Config, index: int, translations: Translations | None) -> Iterator[pa.Table]:
    """Tables of `source`, `target` and `score`, which is from `data.scores`, and `quality` if the user has that."""
    data, column, names = config.data, config.quality.column, ["source", "target", "score"]
    pairs = read_training_pairs(data, index, translations)
    if index == 0 and data.scores:
        numbers = user_scores.from_file(data.scores, data.encoding, "data.scores")
        rows = _with_numbers(pairs, numbers, "data.scores", data.scores)
    else:
        rows = ((source, target, math.nan) for source, target in pairs)
    if index == 0 and config.quality.scorer == "column" and column:
        if paths.is_score_file(column):
            numbers = user_scores.from_file(str(column), data.encoding, "quality.column")
        else:
            numbers = user_scores.from_column(column, data)
        rows = _with_numbers(rows, numbers, "quality.column", str(column))
        names.append("quality")
    return _in_parts(rows, names)


def _in_parts(rows: Iterator[Row], names: list[str]) -> Iterator[pa.Table]:
    """Cut the rows into tables of bounded size, however long the lines."""
    while True:
        part, characters = [], 0
        for row in rows:
            part.append(row)
            characters += len(row[0]) + len(row[1])
            if len(part) == parts.PART_PAIRS or characters > _PART_CHARACTERS:
                break
        if not part:
            return
        yield pa.table([pa.array(column) for column in zip(*part, strict=True)], names)


def _read_set(corpus: Corpus, data: DataConfig, key: str) -> pa.Table:
    """A sentence that is too long in any vocabulary is refused now, and others once it is learnt."""
    is_entry = isinstance(data.valid_sets.get(key.removeprefix("data.valid_sets.")), ValidationSet)
    pairs = list(formats.read_pairs(corpus, ReadOptions.from_config(data, f"{key}.corpus" if is_entry else key)))
    if key != "data.test" and not isinstance(corpus, tuple):  # Only `test.hyp` needs a line for every unit or row.
        pairs = [pair for pair in pairs if any(pair)] or pairs
    fewest_tokens = [max(map(len, pair)) // _LONGEST_PIECE for pair in pairs]
    check_sentence_lengths(fewest_tokens, data.max_length, key)
    return pa.table([pa.array(side) for side in zip(*pairs, strict=True)], ["source", "target"])


@notes.summarized()
def read_all(config: Config, folder: Location | None, translated: Mapping[int, Translations] | None = None) -> Intake:
    """Copy all the text into the corpus `folder` as Parquet, and describe it. Without a folder, only describe it.

    `translated` has the synthetic corpora by id. Their part of `content` is a hash of their input, which needs none.
    """
    data, quality, content = config.data, config.quality, hashlib.sha256()

    def hash_text(table: pa.Table, label: str) -> None:
        for side in ("source", "target"):
            content.update("\n".join([label, *table[side].to_pylist()]).encode())

    directions = set_directions(data)
    for stem, evaluation_set in evaluation_sets(data).items():
        table = _read_set(evaluation_set, directions[stem].applied_to(data), key_of_set(stem))
        hash_text(table, stem)
        if folder is not None:
            parts.write_groups(folder / WORK / f"{stem}.parquet", table)

    if quality.scorer == "trusted" and quality.trusted:
        trusted = formats.read_pairs(quality.trusted, ReadOptions.from_config(data, "quality.trusted"))
        for table in _in_parts(trusted, ["source", "target"]):
            hash_text(table, "trusted")
    for file in _scorer_weights(config):
        content.update(synthetic_inputs.hash_file(file).encode())

    text_parts: list[TextPart] = []
    length_ratios = []
    synthetic = synthetic_corpora(data)
    for corpus in range(len(training_corpora(data))):
        translations = (translated or {}).get(corpus)
        if corpus in synthetic:
            origin = (
                translations.origin
                if translations
                else synthetic_inputs.SyntheticOrigin.of(synthetic[corpus], data.encoding)
            )
            content.update(origin.digest.encode())
        histogram, next_number = np.zeros(cleaning.RATIO_BINS, np.int64), 1
        for table in _read_training_corpus(config, corpus, translations):
            if corpus not in synthetic:
                hash_text(table, str(corpus))
            for numbers in table.drop_columns(["source", "target"]).columns:
                content.update(numbers.to_numpy().tobytes())
            histogram += cleaning.ratio_histogram(apply_rules(table, data).table)
            if folder is not None:
                bounds = [*range(0, len(table), TEXT_GROUP_ROWS), len(table)]
                parts.write_groups(parts.part_file(folder / TEXT, len(text_parts)), table, bounds)
            text_parts.append(TextPart(corpus, next_number, len(table)))
            next_number += len(table)
        length_ratios.append(cleaning.median_ratio(histogram))
    return Intake(content.hexdigest(), text_parts, length_ratios, READER_VERSION)
