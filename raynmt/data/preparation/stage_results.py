"""What the tasks of `stages.py` report. Each result is stored as JSON, which marks its task as done."""

from collections import Counter
from dataclasses import dataclass


@dataclass(frozen=True)
class Cleaned:
    dropped: dict[str, int]
    rule_matches: dict[str, int]


@dataclass(frozen=True)
class Deduplicated:
    """The good pairs of the corpus that a validation set would come from, and all its pairs that may be held out."""

    dropped: dict[str, int]
    pairs: int
    eligible_pairs: int


@dataclass(frozen=True)
class Learnt:
    """The vocabularies' file names, or None if there was no text to learn from. `report` says how they fit."""

    files: list[str] | None
    warnings: list[str]
    report: list[str]


@dataclass(frozen=True)
class Encoded:
    """Pairs are counted for each corpus, and `token_counts` for each token of the source's vocabulary, in good pairs.

    `hash_sums` adds up the hashes of the kept sources, of the kept pairs, and of the bad ones among those.
    """

    dropped: dict[str, int]
    hash_sums: list[int]
    pairs: list[int]
    bad_pairs: list[int]
    target_tokens: int
    bad_target_tokens: int
    token_counts: list[int]

    def __add__(self, other: "Encoded") -> "Encoded":
        def add(first: list[int], second: list[int]) -> list[int]:
            return [(a + b) % 2**64 for a, b in zip(first, second, strict=True)]

        return Encoded(
            Counter(self.dropped) + Counter(other.dropped),
            add(self.hash_sums, other.hash_sums),
            add(self.pairs, other.pairs),
            add(self.bad_pairs, other.bad_pairs),
            self.target_tokens + other.target_tokens,
            self.bad_target_tokens + other.bad_target_tokens,
            add(self.token_counts, other.token_counts),
        )


@dataclass(frozen=True)
class VerdictCounts:
    """How many pairs have each verdict."""

    verdicts: dict[str, int]
