"""The `column` scorer: the user's own scores, such as Bicleaner's or COMET's."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raynmt.data.parts import Mapper
from raynmt.data.quality.scorer import ScoringInput
from raynmt.storage.location import Location


@dataclass(frozen=True)
class ColumnScorer:
    """`quality.column` is read and checked together with the corpus, so the scores are already in each part."""

    name: str = "column"

    def fit(self, corpora: ScoringInput, mapper: Mapper, work: Location) -> None:
        """There is nothing to learn."""

    def score(self, table: pa.Table, part: int, work: Location) -> np.ndarray:
        return np.array(table["score"].to_numpy(), np.float64)
