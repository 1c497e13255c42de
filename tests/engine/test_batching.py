import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from raynmt.data.curriculum.batching import Pairs
from raynmt.engine.batching import Batch, micro_batches
from raynmt.models.ragged import Ragged

lengths = st.lists(st.tuples(st.integers(1, 30), st.integers(1, 30)), min_size=1, max_size=80)


def make_pairs(sizes, corpus=None):
    source, target = (Ragged.of([[row] * n for row, n in enumerate(side)]) for side in zip(*sizes, strict=True))
    return Pairs(source, target, np.ones(len(sizes)), np.zeros(len(sizes), int) if corpus is None else corpus)


@given(lengths, st.integers(1, 5), st.integers(1, 200), st.integers(1, 6))
def test_micro_batches_divide_the_batch_within_the_limit(sizes, replicas, limit, fewest):
    pairs = make_pairs(sizes)
    batch = Batch(pairs.source, pairs.target, np.arange(len(sizes)))
    pieces = [piece for replica in range(replicas) for piece in micro_batches(batch, replica, replicas, limit, fewest)]
    assert sorted(np.concatenate([piece.weights for piece in pieces])) == list(range(len(sizes)))
    for piece in pieces:
        assert piece.source.tolist() == [[row] * sizes[row][0] for row in piece.weights]
        assert len(piece) == 1 or len(piece) * (1 + max(*piece.source.lengths, *piece.target.lengths)) <= limit
