"""The default scorer."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raynmt.corpus.parts import Mapper
from raynmt.corpus.quality.text import Text
from raynmt.storage import Location


@dataclass(frozen=True)
class LexicalScorer:
    name: str = "lexical"

    def fit(self, text: Text, mapper: Mapper, work: Location) -> None:
        pass

    def score(self, table: pa.Table, part: int, work: Location) -> np.ndarray:
        source, target = (pc.binary_length(table[side]).to_numpy() + 5 for side in ("source", "target"))
        ratios = np.log(target / source)
        return -np.abs(ratios - np.median(ratios))
