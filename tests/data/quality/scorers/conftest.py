import numpy as np
import pyarrow as pa
import pytest

from raynmt.config.directions import Direction
from raynmt.data.manifest import TextPart
from raynmt.data.parts import in_turn
from raynmt.data.quality.scorer import CalibratedScorer, ScoringInput
from raynmt.data.quality.scorers import make_scorer
from raynmt.storage.location import Location
from tests.support import runs


@pytest.fixture
def score(tmp_path):
    """Fits the scorer that `overrides` names to the pairs, and returns their raw scores or log odds."""

    def run(overrides, pairs):
        config = runs.configure(overrides)
        sources, targets = zip(*pairs, strict=True)
        columns = {"source": sources, "target": targets, "score": np.full(len(pairs), np.nan)}
        table = pa.table(columns | {"eligible": [all(pair) for pair in pairs]})
        text = ScoringInput([TextPart(0, 1, len(pairs))], lambda _: table, [Direction.of_run(config.data)])
        scorer, work = make_scorer(config), Location.of(tmp_path / "work")
        scorer.fit(text, in_turn, work)
        if isinstance(scorer, CalibratedScorer):
            return scorer.calibrated_scores(table, 0, work).log_odds(scorer.prior(0, work).log_odds)
        return scorer.score(table, 0, work)

    return run
