"""The example pairs that the report shows, chosen from a stream of any length."""

import re
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from raynmt.data.inspection.pairs_file import escape_controls

_SHOWN_CHARACTERS = 400
# Control characters, and the two bidirectional overrides, which would display a text in the wrong order.
_MISLEADING = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202d\u202e]")


def for_display(text: str) -> str:
    ending = f" [… {len(text) - _SHOWN_CHARACTERS:,} more characters]" if len(text) > _SHOWN_CHARACTERS else ""
    return escape_controls(text[:_SHOWN_CHARACTERS], _MISLEADING) + ending


@dataclass(frozen=True)
class ExamplePair:
    """A row of `PreparedCorpus.verdicts`, with its text as the page shows it."""

    corpus: int
    number: int
    score: float
    verdict: str
    source: str
    target: str

    @classmethod
    def at(cls, verdicts: pa.Table, row: int) -> "ExamplePair":
        (values,) = verdicts.slice(row, 1).to_pylist()
        return cls(**values | {side: for_display(values[side]) for side in ("source", "target")})


@dataclass
class LowestPairs:
    """The `size` pairs with the lowest keys so far. With random keys, they are a uniform sample."""

    size: int
    _found: list[tuple[float, ExamplePair]] = field(default_factory=list)

    def add(self, verdicts: pa.Table, keys: np.ndarray, is_candidate: np.ndarray) -> None:
        """`keys` and `is_candidate` are [rows]."""
        rows = np.flatnonzero(is_candidate)
        rows = rows[np.argsort(keys[rows], kind="stable")[: self.size]]
        self._found += [(float(keys[row]), ExamplePair.at(verdicts, row)) for row in rows.tolist()]
        self._found = sorted(self._found, key=lambda found: found[0])[: self.size]

    @property
    def by_key(self) -> list[ExamplePair]:
        return [example for _, example in self._found]

    @property
    def by_number(self) -> list[ExamplePair]:
        return sorted(self.by_key, key=lambda example: example.number)
