import math

import pytest

from raynmt.evaluation.arms import Arm, ArmRun
from raynmt.evaluation.comparison import speed_up


def arm(bleus):
    """One seed, validated at steps 0, 10 and 20."""
    steps = [0, 10, 20]
    metrics = {"step": {step: step for step in steps}, "valid_bleu": dict(zip(steps, bleus, strict=True))}
    return Arm("arm", {}, [ArmRun(1, metrics, [], max(bleus))])


@pytest.mark.parametrize(
    ("bleus", "baseline_bleus", "expected"),
    [
        ([20, 25, 26], [20, 22, 25], 2.0),
        ([20, 25, 26], [20, 19, 18], None),
        ([30, 31, 32], [20, 22, 25], math.inf),
        ([10, 20, 21], [20, 19, 18], None),
    ],
)
def test_the_speed_up_of_runs_that_validate_before_their_first_update(bleus, baseline_bleus, expected):
    assert speed_up(arm(bleus), arm(baseline_bleus)) == expected
