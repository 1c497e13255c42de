import itertools

import numpy as np
import pytest

from raynmt.data.quality.blocks import _forward, block_posteriors


def test_the_forward_and_backward_passes_sum_over_every_path():
    likelihoods, entry, exit = np.array([0.5, 9, 4, 0.1, 2, 7]), 0.05, 0.2
    moves, weights = np.array([[1 - entry, entry], [exit, 1 - exit]]), np.zeros((2, len(likelihoods)))
    for path in map(np.array, itertools.product((0, 1), repeat=len(likelihoods))):
        weight = (exit, entry)[path[0]] * moves[path[:-1], path[1:]].prod() * (likelihoods**path).prod()
        weights[path, np.arange(len(path))] += weight
    before, after = _forward(likelihoods, entry, exit), _forward(likelihoods[::-1], entry, exit)[::-1]
    assert before * likelihoods * after * exit / entry == pytest.approx(weights[1] / weights[0])


def test_scattered_bad_pairs_make_no_blocks():
    generator = np.random.default_rng(0)
    found = block_posteriors(np.where(generator.random(20_000) < 0.6, -4.0, 4.0) + generator.normal(size=20_000), 0.6)
    assert (found.in_block > 0.5).mean() < 0.005 and found.noise_rate_outside == pytest.approx(0.6, abs=0.02)
