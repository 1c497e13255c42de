"""Scoring a part a little at a time, so that memory depends on neither its size nor the length of its lines."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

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
    source_bytes, target_bytes = (pc.binary_length(table[side]).to_numpy() for side in ("source", "target"))
    rows = np.flatnonzero((source_bytes > 0) & (target_bytes > 0))
    scores = np.full(len(table), np.nan)
    for chunk in _chunks((source_bytes + target_bytes)[rows]):
        sources, targets = (table[side].take(rows[chunk]).to_pylist() for side in ("source", "target"))
        scores[rows[chunk]] = score(sources, targets)
    return scores
