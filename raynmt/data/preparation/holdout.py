"""Holding out a validation set from the training corpus. A source is held out with all its translations."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raynmt.data.parts import byte_lengths
from raynmt.storage.limits import MAX_SENTENCE_TOKENS

_HELD_OUT_FRACTION, _MAX_PAIRS = 0.05, 2000
_MAX_TRANSLATIONS = 100  # A source with more is boilerplate, and would dominate the set.


@dataclass(frozen=True)
class _DistinctSources:
    """The distinct sources of a table that is sorted by source. Each array is [sources]."""

    first_rows: np.ndarray
    counts: np.ndarray
    eligible: np.ndarray

    @classmethod
    def of(cls, table: pa.Table) -> "_DistinctSources":
        unique = np.unique_all(table["source_hash"].to_numpy())
        # There is no vocabulary yet, but a sentence has at most one token more than it has bytes.
        longest = np.maximum(*byte_lengths(table))
        long_pairs = np.bincount(unique.inverse_indices, longest >= MAX_SENTENCE_TOKENS, len(unique.counts))
        return cls(unique.indices, unique.counts, (unique.counts <= _MAX_TRANSLATIONS) & (long_pairs == 0))


def count_eligible(table: pa.Table) -> int:
    """How many of these pairs may be held out."""
    sources = _DistinctSources.of(table)
    return int(sources.counts[sources.eligible].sum())


def choose(tables: Iterable[pa.Table], eligible_pairs: int) -> pa.Table:
    """Take the first sources that fit. The tables are sorted by the sources' hashes, so this is a random sample."""
    wanted = max(1, min(_MAX_PAIRS, int(_HELD_OUT_FRACTION * eligible_pairs)))
    chosen, taken = [], 0
    for table in tables:
        sources, rows = _DistinctSources.of(table), list[int]()
        candidates = zip(sources.first_rows[sources.eligible], sources.counts[sources.eligible], strict=True)
        for first, count in candidates:
            if taken == 0 or taken + count <= wanted:
                rows += range(first, first + count)
                taken += count
        chosen.append(table.take(np.array(rows, np.int64)))
        if taken >= wanted:
            break
    return pa.concat_tables(chosen).select(["source", "target"])
