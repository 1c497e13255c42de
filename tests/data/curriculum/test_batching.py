import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raynmt.data.curriculum.batching import bucket
from raynmt.engine.batching import Batch, micro_batches
from tests.engine.test_batching import lengths, make_pairs


@given(lengths, st.integers(1, 200), st.none() | st.integers(1, 9))
def test_batches_hold_each_pair_once_within_the_limit(sizes, tokens, sentences):
    pairs = make_pairs(sizes)
    batches = bucket(pairs, np.ones(1), tokens, sentences, np.random.default_rng(0))
    assert sorted(np.concatenate(batches)) == list(range(len(sizes)))
    for rows in batches:
        assert len(rows) <= sentences if sentences else len(rows) == 1 or sum(pairs.target.lengths[rows] + 1) <= tokens


def test_a_corpus_is_seen_as_often_as_its_weight_says():
    pairs = make_pairs([(3, 3)] * 3000, np.arange(3000) % 3)
    rows = np.concatenate(bucket(pairs, np.array([1, 2.5, 0.25]), 100, None, np.random.default_rng(0)))
    assert np.bincount(pairs.corpus[rows]) == pytest.approx([1000, 2500, 250], abs=45)


def test_mixed_batches_hold_every_pair_once_and_split_into_equal_work():
    sizes = np.random.default_rng(0).integers(1, 40, 2000)
    pairs = make_pairs([(size, size) for size in sizes])
    batches = bucket(pairs, np.ones(1), 2000, None, np.random.default_rng(0), by_length=False)
    assert sorted(np.concatenate(batches)) == list(range(2000))
    for rows in batches:
        batch = Batch(pairs.source.take(rows), pairs.target.take(rows), np.ones(len(rows)))
        assert 1800 < batch.tokens <= 2000
        assert np.ptp(sizes[rows]) > 30
        pieces = [piece.tokens for replica in range(2) for piece in micro_batches(batch, replica, 2, 8192, 2)]
        assert len(pieces) == 4
        assert np.ptp(pieces) <= 40
