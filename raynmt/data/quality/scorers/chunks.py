"""Scoring a part in chunks, so that memory depends on neither the size of the part nor the length of its lines."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from raynmt.data.parts import byte_lengths, sentences_of

_CHUNK_PAIRS = 2000
_CHUNK_BYTES = 2**20


def _chunks(sizes: np.ndarray) -> Iterator[slice]:
    ends, start = sizes.cumsum(), 0
    while start < len(sizes):
        fitting = int(np.searchsorted(ends, ends[start] + _CHUNK_BYTES))
        stop = min(fitting, start + _CHUNK_PAIRS)
        yield slice(start, stop)
        start = stop


def score_in_chunks(table: pa.Table, score: Callable[[list[str], list[str]], np.ndarray]) -> np.ndarray:
    """[rows]: what `score(sources, targets)` gives. A pair with a blank side is not passed to it, and gets NaN."""
    source_bytes, target_bytes = byte_lengths(table)
    rows = np.flatnonzero((source_bytes > 0) & (target_bytes > 0))
    scores = np.full(len(table), np.nan)
    for chunk in _chunks((source_bytes + target_bytes)[rows]):
        scores[rows[chunk]] = score(*sentences_of(table.take(rows[chunk])))
    return scores
