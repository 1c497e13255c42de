"""The one pass over the user's files, which finds every mistake in them before any other work."""

import hashlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raynmt import advice
from raynmt.config.schema import Corpus, DataConfig, ExtraCorpus
from raynmt.corpus import cleaning, naming, parts, readers
from raynmt.corpus.folder import TEXT, WORK
from raynmt.corpus.manifest import TextPart, key_of_set, named_set
from raynmt.errors import InputError
from raynmt.limits import check_sentence_lengths
from raynmt.storage import Location
from raynmt.text import read_lines

TEXT_GROUP_ROWS = 2000  # In a row group of `text/`, which is what looking up one pair reads.
_PART_CHARACTERS = 2**26
_LONGEST_PIECE = 16  # In characters. It is SentencePiece's limit.

ScoredPair = tuple[str, str, float]


@dataclass(frozen=True)
class Intake:
    """What was read. `content` is a hash of it, and `length_ratios` has each training corpus's median."""

    content: str
    parts: list[TextPart]
    length_ratios: list[float]

    @property
    def pairs(self) -> int:
        return sum(part.pairs for part in self.parts)


def training_corpora(data: DataConfig) -> list[ExtraCorpus]:
    """`data.train` and then `data.extra`. A pair's corpus id is an index into this."""
    if data.train is None:
        example = advice.override("data.train", ["train.en", "train.fr"])
        raise InputError(f"There is no corpus. Set data.train, as in {example}.")
    return [ExtraCorpus(corpus=data.train, tag=data.tag), *data.extra]


def evaluation_sets(data: DataConfig) -> dict[str, Corpus]:
    """The validation and test sets that the config names, by the stems of their files in a prepared corpus."""
    sets = {"valid": data.valid, "test": data.test} | {
        named_set(n): each for n, each in sorted(data.valid_sets.items())
    }
    return {stem: corpus for stem, corpus in sets.items() if corpus is not None}


def stamps(data: DataConfig) -> list[object]:
    """The encoding, and then the stamps of each training corpus, `valid`, `test`, `scores` and any named sets."""
    corpora = [*(each.corpus for each in training_corpora(data)), data.valid, data.test, data.scores]
    found: list[object] = [data.encoding, *(naming.stamps(corpus) if corpus else None for corpus in corpora)]
    if data.valid_sets:
        found.append({name: naming.stamps(corpus) for name, corpus in data.valid_sets.items()})
    return found


def _read_scores(file: str, encoding: str) -> Iterator[float]:
    """Blank lines may stand at the end only."""
    first_blank = None
    for number, line in enumerate(read_lines(file, encoding), 1):
        if not line.strip():
            first_blank = first_blank or number
            continue
        try:
            score = float(line)
        except ValueError:
            score = math.nan
        if first_blank or not math.isfinite(score):
            where = f"{file}, line {first_blank or number}"
            raise InputError(f"{where}: data.scores needs one number on a line, as in 0.25.")
        yield score


def _with_scores(pairs: Iterator[tuple[str, str]], file: str | None, encoding: str) -> Iterator[ScoredPair]:
    if file is None:
        yield from ((source, target, math.nan) for source, target in pairs)
        return
    for number, (pair, score) in enumerate(itertools.zip_longest(pairs, _read_scores(file, encoding))):
        if pair is None or score is None:
            shorter = "data.train" if pair is None else file
            raise InputError(f"data.scores needs one number for each pair, but {shorter} ends after {number}.")
        yield pair[0], pair[1], score


def _in_parts(rows: Iterator[ScoredPair]) -> Iterator[pa.Table]:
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
        yield pa.table([pa.array(column) for column in zip(*part, strict=True)], ["source", "target", "score"])


def _read_set(corpus: Corpus, data: DataConfig, key: str) -> pa.Table:
    """A sentence that is too long in any vocabulary is refused now, and others once it is learnt."""
    pairs = list(readers.read_pairs(corpus, data, key))
    fewest_tokens = [max(map(len, pair)) // _LONGEST_PIECE for pair in pairs]
    check_sentence_lengths(fewest_tokens, data.max_length, key)
    return pa.table([pa.array(side) for side in zip(*pairs, strict=True)], ["source", "target"])


def read_all(data: DataConfig, folder: Location | None) -> Intake:
    """Copy all the text into the corpus `folder` as Parquet, and describe it. Without a folder, only describe it."""
    content = hashlib.sha256()

    def hash_text(table: pa.Table, label: str) -> None:
        for side in ("source", "target"):
            content.update("\n".join([label, *table[side].to_pylist()]).encode())

    for stem, evaluation_set in evaluation_sets(data).items():
        table = _read_set(evaluation_set, data, key_of_set(stem))
        hash_text(table, stem)
        if folder is not None:
            parts.write_groups(folder / WORK / f"{stem}.parquet", table)

    text_parts: list[TextPart] = []
    length_ratios = []
    for corpus, each in enumerate(training_corpora(data)):
        key = "data.train" if corpus == 0 else f"data.extra.{corpus - 1}.corpus"
        scores = data.scores if corpus == 0 else None
        histogram, next_number = np.zeros(cleaning.RATIO_BINS, np.int64), 1
        for table in _in_parts(_with_scores(readers.read_pairs(each.corpus, data, key), scores, data.encoding)):
            hash_text(table, str(corpus))
            content.update(table["score"].to_numpy().tobytes())
            histogram += cleaning.ratio_histogram(table)
            if folder is not None:
                bounds = [*range(0, len(table), TEXT_GROUP_ROWS), len(table)]
                parts.write_groups(parts.part_file(folder / TEXT, len(text_parts)), table, bounds)
            text_parts.append(TextPart(corpus, next_number, len(table)))
            next_number += len(table)
        length_ratios.append(cleaning.median_ratio(histogram))
    return Intake(content.hexdigest(), text_parts, length_ratios)
