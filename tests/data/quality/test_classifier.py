import numpy as np
import pytest

from raynmt.data.quality.classifier import fit_classifier


def test_it_recovers_the_noise_rate_and_the_likelihood_ratio_of_two_gaussians():
    generator = np.random.default_rng(0)
    corpus = generator.normal(size=(8000, 1)) + 3 * (generator.random((8000, 1)) > 0.3)
    classifier = fit_classifier(corpus, generator.normal(size=(8000, 1)))
    assert classifier.share == pytest.approx(0.3, abs=0.03)
    assert classifier.log_ratios(np.array([[1.5], [2.5]])) == pytest.approx([0, 3], abs=0.4)
