"""The results of scoring that a corpus's manifest stores."""

from dataclasses import dataclass, field

# Why a pair is judged bad.
LOW_SCORE, SHIFTED, WRONG_LANGUAGE = CAUSES = ("low_score", "shifted", "wrong_language")

# Why no pair of a corpus is judged bad. Manifests store these sentences and code compares them, so keep their wording.
TOO_SMALL = "it is too small to learn from"
NO_BAD_GROUP = "its scores show no separate group of bad pairs"
TOO_FEW_KNOWN_WORDS = "the scorer learns too few of its words to tell good pairs from bad ones"
NOT_PARALLEL = "its pairs score no better than wrongly paired ones, so its sides may not be aligned"

MAX_BLOCKS = 100


@dataclass(frozen=True)
class MisalignedBlock:
    """A run of consecutive misaligned pairs. `first` and `last` are pair numbers, which start at 1.

    The source of pair n is translated by the target of pair n + `offset`. `offset` is None if no small one fits.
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
    """`pairs` counts the pairs that passed the rule-based filters, and `bad_share` estimates the bad fraction of those.

    Scores are log odds, and a pair below the `threshold` of 0 is judged bad. If `threshold` is None, every pair is
    kept, and `note` says why.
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
    blocks: list[MisalignedBlock] = field(default_factory=list)
    block_count: int = 0
