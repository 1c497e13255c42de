"""A translation memory's units, and how close a line's best one is."""

from dataclasses import dataclass

EXACT = 100
BANDS = {"100": EXACT, "85-99": 85, "70-84": 70, "50-69": 50, "0-49": 0}
"""The lowest similarity in each band of match, from the closest band down."""


@dataclass(frozen=True)
class Unit:
    """A pair of the memory, as it is stored."""

    source: str
    target: str


@dataclass(frozen=True)
class Match:
    """A unit's `source` and `target`, and its `similarity` to the text that was looked up.

    The similarity is `100 * (1 - edit distance / words in the longer text)`, rounded down. Only an exact match has 100.
    """

    similarity: int
    source: str
    target: str
    is_stored: bool = False
    """Whether the result is the unit's stored translation, which no model has touched."""
    is_adapted: bool = False
    """Whether the result is that translation with other numbers or placeholders, which no model has touched either."""


def band_of(match: Match | None) -> str:
    similarity = match.similarity if match else 0
    return next(name for name, lowest in BANDS.items() if similarity >= lowest)
