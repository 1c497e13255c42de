"""The interface of a scorer: what it is given, and what it returns.

A scorer is sent to other nodes with each task. So it stores what it learns in files under `work / "fit"`, not in
itself.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Protocol, Self, runtime_checkable

import numpy as np
import pyarrow as pa

from raynmt.config.directions import Direction
from raynmt.data.manifest import TextPart
from raynmt.data.parts import Mapper
from raynmt.data.quality.classifier import MIN_NOISE_RATE, logit
from raynmt.storage.location import Location

MIN_PAIRS_TO_JUDGE = 500  # Every pair of a smaller corpus is kept.
DECISIVE_LOG_RATIO = 3.0  # A log likelihood ratio of about 20 to 1.


@dataclass(frozen=True)
class ScoringInput:
    """Every training corpus, in parts. It can be sent to another node.

    `read` returns the part with an index, in the order of the user's file. Its columns are `source`, `target`,
    `score` (the user's, or NaN) and `eligible`, which says that the pair passed the rule-based filters.
    `directions` has each corpus's languages.
    """

    parts: Sequence[TextPart]
    read: Callable[[int], pa.Table]
    directions: Sequence[Direction]

    @property
    def corpora(self) -> int:
        return max(part.corpus for part in self.parts) + 1

    def parts_of(self, corpus: int) -> list[int]:
        """The indices of one corpus's parts."""
        return [index for index, part in enumerate(self.parts) if part.corpus == corpus]


def shuffled_eligible_rows(table: pa.Table) -> np.ndarray:
    """The indices of a part's eligible pairs, in a fixed random order."""
    return np.random.default_rng(0).permutation(np.flatnonzero(table["eligible"].to_numpy()))


@dataclass(frozen=True)
class CalibratedScores:
    """Each pair's scores as log probability ratios, before its neighbours are considered. Every array is [pairs]."""

    log_ratios: np.ndarray
    """log(p(pair | good) / p(pair | misaligned)), or NaN for a pair that the scorer cannot judge."""
    other_log_odds: np.ndarray
    """The log odds that the pair is free of the kinds of noise that do not come in blocks, such as truncation."""
    wrong_language: np.ndarray
    is_suspect: np.ndarray
    """Whether the pair itself shows signs of noise. Outside a misaligned block, only such a pair is judged bad."""

    @classmethod
    def of(cls, log_ratios: np.ndarray) -> Self:
        """For a scorer that gives only one number for each pair."""
        pairs = len(log_ratios)
        return cls(log_ratios, np.full(pairs, np.inf), np.zeros(pairs, bool), ~np.isnan(log_ratios))

    @classmethod
    def concatenate(cls, chunks: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(chunk, field.name) for chunk in chunks]) for field in fields(cls)))

    def log_odds(self, prior_log_odds: np.ndarray | float) -> np.ndarray:
        """[pairs]: the posterior log odds that a pair is good, given the prior log odds that it is aligned."""
        return -np.logaddexp(-np.nan_to_num(self.log_ratios) - prior_log_odds, -self.other_log_odds)


@dataclass(frozen=True)
class Prior:
    """`share` is the misaligned fraction of a corpus. A `note` says why the corpus cannot be judged and is all kept."""

    share: float = MIN_NOISE_RATE
    note: str | None = None

    @property
    def log_odds(self) -> float:
        """The log odds that a pair is aligned."""
        return -logit(self.share)


class _Fittable(Protocol):
    @property
    def name(self) -> str:
        """The value of `quality.scorer` that selects this scorer."""

    def fit(self, corpora: ScoringInput, mapper: Mapper, work: Location) -> None:
        """Learn or load what scoring needs, unless an interrupted attempt already has."""


class RawScorer(_Fittable, Protocol):
    """A scorer with a scale of its own, which `calibration` then converts."""

    def score(self, table: pa.Table, part: int, work: Location) -> np.ndarray:
        """[rows]: higher is better. NaN marks a pair that the scorer cannot judge, which is then kept.

        `table` has the columns of `ScoringInput.read`. It is either that whole part, or some of its sources paired
        with the targets of other rows. Those show how a misaligned pair scores, and which offset realigns a block.
        """


@runtime_checkable
class CalibratedScorer(_Fittable, Protocol):
    """A scorer that calibrates itself in `fit`."""

    def prior(self, corpus: int, work: Location) -> Prior: ...

    def calibrated_scores(self, table: pa.Table, corpus: int, work: Location) -> CalibratedScores:
        """`table` is as in `RawScorer.score`."""


Scorer = RawScorer | CalibratedScorer
