"""64-bit hashes that are the same on every machine. They order the stored pairs, so they must never change."""

import hashlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

FIBONACCI_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio. Multiplying by it scrambles bits.


def text_hashes(texts: Iterable[str]) -> np.ndarray:
    """[texts] of uint64."""
    digests = (hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")


def pair_hashes(table: pa.Table) -> np.ndarray:
    """[rows] of uint64, from the columns `source` and `target`."""
    pairs = zip(table["source"].to_pylist(), table["target"].to_pylist(), strict=True)
    return text_hashes(f"{source}\n{target}" for source, target in pairs)


def mix(values: np.ndarray) -> np.ndarray:
    """Scramble uint64 values, so that their sums and remainders are as good as random."""
    values = values * FIBONACCI_MULTIPLIER
    return (values ^ (values >> np.uint64(29))) * FIBONACCI_MULTIPLIER >> np.uint64(1)
