"""What a scorer must do, and the default one."""

from typing import Protocol, runtime_checkable

import numpy as np
import pyarrow as pa

from raynmt.data.parts import Mapper
from raynmt.data.quality.evidence import Evidence, Prior
from raynmt.data.quality.lexical.scorer import LexicalScorer
from raynmt.data.quality.text import Text
from raynmt.storage.location import Location

__all__ = ["CalibratedScorer", "LexicalScorer", "Scorer"]


class Scorer(Protocol):
    """It is sent to other nodes, so it keeps what it learns under `work`, in `fit/`, and not in itself."""

    @property
    def name(self) -> str: ...

    def fit(self, text: Text, mapper: Mapper, work: Location) -> None:
        """Learn or load what `score` needs, unless an interrupted try has."""

    def score(self, table: pa.Table, part: int, work: Location) -> np.ndarray:
        """[rows]: higher is better, on any scale. NaN is no opinion.

        `table` has the columns of `Text.read`. It is either the whole of that part, or some of its sources beside
        the targets of other rows: those show how a wrong translation scores, and which offset mends a block.
        """


@runtime_checkable
class CalibratedScorer(Scorer, Protocol):
    """A scorer whose `fit` has learnt what its scores mean. For any other, `calibration` works that out."""

    def prior(self, corpus: int, work: Location) -> Prior: ...

    def weigh(self, table: pa.Table, corpus: int, work: Location) -> Evidence: ...
