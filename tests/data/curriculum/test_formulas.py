"""Each expected value is worked out by hand from the papers' formulas."""

import numpy as np
import pytest

from raynmt.config.schema import CurriculumConfig
from raynmt.data.curriculum.competence import deadline_floor, scheduled_competence, sentence_weights
from raynmt.data.curriculum.difficulty import rank_correlation, token_costs


@pytest.mark.parametrize(
    ("keys", "step", "norm", "expected"),
    [
        ({"competence": "linear"}, 25, 0, 0.325),  # 0.25 * 0.9 + 0.1
        ({"competence": "sqrt"}, 25, 0, 0.507445),  # sqrt(0.25 * 0.99 + 0.01)
        ({"competence": "root"}, 25, 0, 0.630590),  # cbrt(0.25 * 0.999 + 0.001)
        ({"competence": "sqrt", "deadline": None}, 0, 0, 0.1),
        ({"competence": "sqrt"}, 100, 0, 1),
        ({"competence": "linear", "steps": None}, 0, 0, 0.55),  # 15% of the run is half of T.
        ({"competence": "linear", "deadline": 0.2}, 25, 0, 0.775),  # The deadline is sooner than T: 0.75 * 0.9 + 0.1
        ({"competence": "none"}, 0, 0, 1),
        ({}, 0, 400, 0.637181),  # sqrt(200 * 0.99 / (2.5 * 200) + 0.01)
        ({}, 0, 700, 1),  # The printed formula ends at 3.5 m0,
        ({"lambda_m": 1.5}, 0, 500, 1),  # and the authors' code at 2.5 m0.
        ({}, 0, 150, 0.1),  # A norm below m0 must not make the root negative.
    ],
)
def test_competence(keys, step, norm, expected):
    config = CurriculumConfig(**{"c0": 0.1, "steps": 100} | keys)
    assert scheduled_competence(config, step, 0.15, norm, 200) == pytest.approx(expected, abs=1e-6)


def test_the_floor_reaches_one_at_the_deadline():
    assert [deadline_floor(CurriculumConfig(c0=0.1), done) for done in (0, 0.4, 0.8)] == pytest.approx([0.1, 0.55, 1])
    assert deadline_floor(CurriculumConfig(deadline=None), 0.99) == 0


def test_sentence_weights():
    cdf = np.array([0.1, 0.4])
    assert sentence_weights(cdf, 0.4, 0.5) == pytest.approx([0.5, 1])
    assert sentence_weights(cdf, 0.4, 0).tolist() == sentence_weights(cdf, 1, 0.5).tolist() == [1, 1]


def test_token_costs():
    counts, norms = np.array([4, 2, 1, 1]), np.array([1.0, 2, 3, 4])
    assert token_costs("rarity", counts, None) == pytest.approx([0.693147, 1.386294, 2.079442, 2.079442], abs=1e-6)
    assert token_costs("length", counts, None).tolist() == [1, 1, 1, 1]
    assert token_costs("norm", counts, norms).tolist() == [1, 2, 3, 4]
    assert rank_correlation(counts, norms) == -0.949  # -4.5 / sqrt(4.5 * 5)
