"""The one pass over the user's files, which finds every mistake in them before any other work."""

import hashlib
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from raynmt.config.schema import DataConfig, ExtraCorpus
from raynmt.corpus import cleaning, naming, parts, readers
from raynmt.errors import InputError
from raynmt.storage import Location
from raynmt.text import read_lines


def training_corpora(data: DataConfig) -> list[ExtraCorpus]:
    """`data.train` and then `data.extra`. A pair's corpus id is an index into this."""
    if data.train is None:
        raise InputError("There is no corpus. Set data.train, as in data.train=[train.en,train.fr].")
    return [ExtraCorpus(corpus=data.train, tag=data.tag), *data.extra]


def stamps(data: DataConfig) -> list[Any]:
    corpora = [*(each.corpus for each in training_corpora(data)), data.valid, data.test, data.scores]
    return [data.encoding, *(naming.stamps(corpus) if corpus else None for corpus in corpora)]


def _read_scores(file: str, encoding: str) -> Iterator[float]:
    blank = 0
    for number, line in enumerate(read_lines(file, encoding), 1):
        if not line.strip():
            blank = blank or number
            continue
        try:
            score = math.nan if blank else float(line)
        except ValueError:
            score = math.nan
        if not math.isfinite(score):
            raise InputError(f"{file}, line {blank or number}: data.scores needs one number on a line, as in 0.25.")
        yield score


def _with_scores(pairs: Iterator[tuple[str, str]], file: str, encoding: str) -> Iterator[tuple[str, str, float]]:
    for number, (pair, score) in enumerate(itertools.zip_longest(pairs, _read_scores(file, encoding))):
        if pair is None or score is None:
            shorter = "data.train" if pair is None else file
            raise InputError(f"data.scores needs one number for each pair, but {shorter} ends after {number}.")
        yield pair[0], pair[1], score


def _tables(rows: Iterator[tuple[str, str, float]]) -> Iterator[pa.Table]:
    """Cut the rows into parts of bounded size, however long the lines."""
    while True:
        part, characters = [], 0
        for row in rows:
            part.append(row)
            characters += len(row[0]) + len(row[1])
            if len(part) == parts.PART_PAIRS or characters > 2**26:
                break
        if not part:
            return
        yield pa.table([pa.array(column) for column in zip(*part, strict=True)], ["source", "target", "score"])


def take_in(data: DataConfig, work: Location | None) -> dict[str, Any]:
    """Copy all the text into `work` as Parquet, and describe it. Without `work`, only describe it.

    `content` is a hash of what was read, `parts` each part's corpus id, and `ratios` each corpus's median length ratio.
    """
    content = hashlib.sha256()
    corpus_of_part: list[int] = []
    ratios, total = [], 0

    def keep(table: pa.Table, label: str, file: str) -> None:
        for column in ("source", "target"):
            content.update("\n".join([label, *table[column].to_pylist()]).encode())
        if work is not None:
            parts.write_groups(work / file, table)

    for name, corpus in (("valid", data.valid), ("test", data.test)):
        if corpus is not None:
            sides = zip(*readers.read_pairs(corpus, data, f"data.{name}"), strict=True)
            keep(pa.table(list(map(pa.array, sides)), ["source", "target"]), name, f"{name}.parquet")
    for index, each in enumerate(training_corpora(data)):
        pairs = readers.read_pairs(each.corpus, data, f"data.extra.{index - 1}.corpus" if index else "data.train")
        scored = data.scores if index == 0 else None
        rows = _with_scores(pairs, scored, data.encoding) if scored else ((*pair, math.nan) for pair in pairs)
        histogram = np.zeros(cleaning.RATIO_BINS, np.int64)
        for table in _tables(rows):
            keep(table, str(index), f"read/{len(corpus_of_part):05}.parquet")
            content.update(table["score"].to_numpy().tobytes())
            histogram += cleaning.ratio_histogram(table)
            corpus_of_part.append(index)
            total += len(table)
        ratios.append(cleaning.median_ratio(histogram))
    return {"content": content.hexdigest(), "pairs": total, "parts": corpus_of_part, "ratios": ratios}
