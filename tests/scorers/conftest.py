import numpy as np
import pyarrow as pa
import pytest

from raynmt.corpus.directions import Direction
from raynmt.corpus.manifest import TextPart
from raynmt.corpus.parts import in_turn
from raynmt.corpus.quality.text import Text
from raynmt.scorers import make_scorer
from raynmt.storage import Location
from tests.support import runs


@pytest.fixture
def score(tmp_path):
    """Fits the scorer that `overrides` names to the pairs, and returns their scores."""

    def run(overrides, pairs):
        config = runs.configure(overrides)
        sources, targets = zip(*pairs, strict=True)
        columns = {"source": sources, "target": targets, "score": np.full(len(pairs), np.nan)}
        table = pa.table(columns | {"eligible": [all(pair) for pair in pairs]})
        text = Text([TextPart(0, 1, len(pairs))], lambda _: table, [Direction.of_run(config.data)])
        scorer, work = make_scorer(config), Location.of(tmp_path / "work")
        scorer.fit(text, in_turn, work)
        return scorer.score(table, 0, work)

    return run
