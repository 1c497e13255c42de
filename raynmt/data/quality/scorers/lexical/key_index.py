"""A hash table with vectorised look-up.

Most of the lexical scorer's time goes into look-ups, and most of those miss. `pyarrow.compute.index_in` builds its
table again at each call, and misses the cache more, which made scoring twice as slow.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from raynmt.data.hashing import FIBONACCI_MULTIPLIER

_SPARE_BITS = 3  # There are 8 to 16 slots for each key, so that most misses end at the first probe.


def _first_slots(keys: np.ndarray, slots: int) -> np.ndarray:
    """Fibonacci hashing. `slots` is a power of two."""
    hashes = keys.view(np.uint64) * FIBONACCI_MULTIPLIER
    hashes >>= np.uint64(65 - slots.bit_length())
    return hashes.view(np.int64)


@dataclass(frozen=True)
class KeyIndex:
    """Distinct 64-bit `keys`, with linear probing. `slots` holds their indices, and -1 in a free slot."""

    keys: np.ndarray
    slots: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray) -> "KeyIndex":
        slots = np.full(2 ** (len(keys).bit_length() + _SPARE_BITS), -1, np.int32)
        unplaced, probes = np.arange(len(keys)), _first_slots(keys, len(slots))
        while len(unplaced):
            is_free = slots[probes] < 0
            slots[probes[is_free]] = unplaced[is_free]
            collided = slots[probes] != unplaced
            unplaced, probes = unplaced[collided], (probes[collided] + 1) % len(slots)
        return cls(keys, slots)

    @cached_property
    def _is_taken(self) -> np.ndarray:
        """[slots]. All that a miss reads, in a quarter of the cache that `slots` would need."""
        return self.slots >= 0

    def __len__(self) -> int:
        return len(self.keys)

    def find(self, keys: np.ndarray) -> np.ndarray:
        """[keys]: the index of each, or `len(self)` if it is not there."""
        found = np.full(len(keys), len(self), np.int32)
        probes = _first_slots(keys, len(self.slots))
        rows = np.flatnonzero(self._is_taken.take(probes))
        probes = probes.take(rows)
        while len(rows):
            indices = self.slots.take(probes)
            is_hit = self.keys.take(indices) == keys.take(rows)
            hits = np.flatnonzero(is_hit & (indices >= 0))
            found[rows.take(hits)] = indices.take(hits)
            unresolved = np.flatnonzero(~is_hit & (indices >= 0))
            rows, probes = rows.take(unresolved), (probes.take(unresolved) + 1) % len(self.slots)
        return found
