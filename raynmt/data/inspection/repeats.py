"""The most repeated pairs of a corpus, counted in bounded memory."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from raynmt.data.hashing import pair_hashes

_CAPACITY = 1_000_000


@dataclass
class RepeatCounter:
    """A row for each distinct pair that is being counted: its hash, its first number, and its copies so far.

    Beyond `capacity` rows, those with the fewest copies are evicted, the oldest first. Counts are then lower bounds.
    """

    capacity: int = _CAPACITY
    is_exact: bool = True
    hashes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    numbers: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    copies: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    def add(self, table: pa.Table) -> None:
        unique = np.unique_all(np.append(self.hashes, pair_hashes(table)))
        numbers = np.append(self.numbers, table["number"].to_numpy())[unique.indices]
        copies = np.bincount(unique.inverse_indices, np.append(self.copies, np.ones(len(table)))).astype(np.int64)
        rows = np.arange(len(copies))
        if len(rows) > self.capacity:
            self.is_exact = False
            rows = np.lexsort((numbers, copies))[-self.capacity :]
        self.hashes, self.numbers, self.copies = unique.values[rows], numbers[rows], copies[rows]

    def most_repeated(self, count: int) -> dict[int, int]:
        """The number of copies of up to `count` repeated pairs, by the number of each pair's first copy."""
        rows = np.flatnonzero(self.copies > 1)
        rows = rows[np.lexsort((self.numbers[rows], -self.copies[rows]))[:count]]
        return dict(zip(self.numbers[rows].tolist(), self.copies[rows].tolist(), strict=True))
