import numpy as np
import pytest

from raynmt.engine.sampled_softmax import sample_candidates


def test_a_sample_has_the_labels_and_an_exact_size_and_estimates_a_sum_without_bias():
    rng = np.random.default_rng(0)
    counts, terms, labels = 10**6 // np.arange(1, 501) ** 2, rng.random(500), np.array([7, 7, 499, 300])
    samples = [sample_candidates(labels, counts, 100, offset) for offset in (np.arange(2000) + 0.5) / 2000]
    for sample in samples:
        assert len(sample.ids) == 128
        assert sample.corrections[np.isin(sample.ids, labels)].tolist() == [0, 0, 0]
    estimates = [terms[sample.ids] @ np.exp(sample.corrections) for sample in samples]
    assert np.mean(estimates) == pytest.approx(terms.sum(), rel=1e-3)
    assert sample_candidates(labels, counts, 450, 0.5) is None
