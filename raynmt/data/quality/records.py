"""What scoring found. It is stored in the corpus's manifest."""

from dataclasses import dataclass, field

# Why a pair is judged bad.
LOW_SCORE, SHIFTED, WRONG_LANGUAGE = CAUSES = ("low_score", "shifted", "wrong_language")
# Why a corpus keeps all its pairs.
TOO_SMALL = "it is too small to learn from"
NO_BAD_GROUP = "its scores show no separate group of bad pairs"
NO_EVIDENCE = "the scorer learns too few of its words to tell good pairs from bad ones"
NO_TRANSLATIONS = "its pairs score no better than wrongly paired ones, so its sides may not be aligned"

MAX_BLOCKS = 100


@dataclass(frozen=True)
class ShiftedBlock:
    """A run of pairs that face the wrong translations. `first` and `last` are pairs' numbers, which start at 1.

    The source of pair n is translated by the target of pair n + `offset`. It is None if no offset nearby fits.
    """

    corpus: int
    first: int
    last: int
    offset: int | None

    @property
    def pairs(self) -> int:
        return self.last - self.first + 1


@dataclass(frozen=True)
class CorpusAssessment:
    """`pairs` counts the eligible pairs, and `bad_share` estimates how many of them are bad.

    Scores are log odds, and a pair under the `threshold` of 0 is judged bad. If that is None, all are kept, and `note`
    says why.
    """

    pairs: int
    threshold: float | None
    bad_share: float
    note: str | None = None


@dataclass(frozen=True)
class Assessment:
    """`corpora` has `data.train` and then `data.extra`. `blocks` has the `MAX_BLOCKS` longest of `block_count`."""

    scorer: str
    corpora: list[CorpusAssessment]
    blocks: list[ShiftedBlock] = field(default_factory=list)
    block_count: int = 0
