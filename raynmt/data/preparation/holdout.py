"""Choosing a validation set from the training corpus. A source goes with all its translations, or not at all."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raynmt.storage.limits import MAX_SENTENCE_TOKENS

_SHARE, _MOST_PAIRS = 0.05, 2000
_MOST_TRANSLATIONS = 100  # A source with more is boilerplate, and would swamp the set.


@dataclass(frozen=True)
class _Sources:
    """The distinct sources of a table that is sorted by source. Each array is [sources]."""

    first_rows: np.ndarray
    counts: np.ndarray
    eligible: np.ndarray

    @classmethod
    def of(cls, table: pa.Table) -> "_Sources":
        unique = np.unique_all(table["source_hash"].to_numpy())
        # A text has at most one token more than it has bytes, and the vocabulary is not learnt yet.
        longest = np.maximum(*(pc.binary_length(table[side]).to_numpy() for side in ("source", "target")))
        long_pairs = np.bincount(unique.inverse_indices, longest >= MAX_SENTENCE_TOKENS, len(unique.counts))
        return cls(unique.indices, unique.counts, (unique.counts <= _MOST_TRANSLATIONS) & (long_pairs == 0))


def count_eligible(table: pa.Table) -> int:
    """How many of these pairs may be held out."""
    sources = _Sources.of(table)
    return int(sources.counts[sources.eligible].sum())


def choose(tables: Iterable[pa.Table], eligible_pairs: int) -> pa.Table:
    """Take the first sources that fit. The tables are in the order of the sources' hashes, so that is a sample."""
    wanted = max(1, min(_MOST_PAIRS, int(_SHARE * eligible_pairs)))
    chosen, taken = [], 0
    for table in tables:
        sources, rows = _Sources.of(table), list[int]()
        candidates = zip(sources.first_rows[sources.eligible], sources.counts[sources.eligible], strict=True)
        for first, count in candidates:
            if taken == 0 or taken + count <= wanted:
                rows += range(first, first + count)
                taken += count
        chosen.append(table.take(np.array(rows, np.int64)))
        if taken >= wanted:
            break
    return pa.concat_tables(chosen).select(["source", "target"])
