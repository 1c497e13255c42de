import itertools

import numpy as np
import pytest

from raynmt.engine.layout import Layout, balance
from raynmt.models.spec import ModelSpec

BASE = ModelSpec("transformer", 32_000, 32_000, 6, 6, 512, 2048, 8, "all")
LSTM = ModelSpec("lstm", 160_000, 80_000, 4, 4, 1000, 0, 0, "none")


@pytest.mark.parametrize(
    ("layout", "spec", "sizes"),
    [
        (Layout(1, 2, 0), BASE, [9, 3]),  # 31.5M multiply-adds and 29.0M, where an even split has 18.9M and 41.5M.
        (Layout(1, 2, 1), BASE, [7, 5, 0]),
        (Layout(1, 2, 0, (6, 6)), BASE, [6, 6]),
        (Layout(1, 4, 4), LSTM, [1, 1, 1, 1, 0, 0, 0, 0]),
    ],
)
def test_stages_share_the_work(layout, spec, sizes):
    shares = [layout.layers(rank, spec) for rank in range(layout.ranks_per_replica)]
    assert list(map(len, shares)) == sizes
    assert list(itertools.chain(*shares)) == list(range(spec.layers))


def test_no_split_has_a_lighter_heaviest_stage():
    rng = np.random.default_rng(0)
    for _ in range(100):
        work = rng.integers(1, 20, rng.integers(1, 9))
        parts = int(rng.integers(1, len(work) + 1))
        sizes = balance(work.tolist(), parts)
        assert len(sizes) == parts and min(sizes) > 0 and sum(sizes) == len(work)
        every_cut = itertools.combinations(range(1, len(work)), parts - 1)
        lightest = min(max(map(sum, np.split(work, cuts))) for cuts in every_cut)
        assert max(map(sum, np.split(work, np.cumsum(sizes)[:-1]))) == lightest
