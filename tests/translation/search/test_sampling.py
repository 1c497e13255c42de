import numpy as np
import pytest
import torch

import raynmt
from raynmt.data import demo
from raynmt.translation.search.sampling import Sampler, Sampling, draw_tokens

SOURCES = [source for source, _ in demo.generate("demo:test")][:20]


@pytest.mark.parametrize(("temperature", "top_k"), [(1, None), (0.5, None), (2, 3), (1, 99), (1e-30, None)])
def test_tokens_are_drawn_in_proportion_to_their_tempered_probabilities(temperature, top_k):
    probabilities, draws = np.array([0, 0.1, 0.4, 0, 0.2, 0.3, 0]), 2000
    uniforms = torch.arange(draws).double() / draws
    tokens = draw_tokens(torch.tensor(probabilities).log().expand(draws, -1), uniforms, Sampling(temperature, top_k))
    expected = (probabilities / 0.4) ** (1 / temperature)
    expected[np.argsort(-probabilities)[top_k or 7 :]] = 0
    frequencies = np.bincount(tokens, minlength=7) / draws
    np.testing.assert_allclose(frequencies, expected / expected.sum(), atol=1 / draws)
    assert not frequencies[expected == 0].any()


@pytest.mark.parametrize("names", [["transformer"], ["transformer", "lstm"]])
def test_a_sample_is_its_sentences_own_and_the_best_token_alone_is_greedy(request, names):
    models = [request.getfixturevalue(name) for name in names]
    sampler = Sampler.load(models, precision="float64")
    sampler.use(Sampling(top_k=1))
    greedy = raynmt.load(models, precision="float64").search(SOURCES, beam=1, raw=True)
    for (drawn,), (best,) in zip(sampler.search(SOURCES, raw=True), greedy, strict=True):
        assert (drawn.text, drawn.log_probability) == (best.text, pytest.approx(best.log_probability, abs=1e-5))

    sampler.use(Sampling(temperature=3))
    together = sampler.translate(SOURCES, raw=True)
    assert [sampler.translate([source], raw=True)[0] for source in SOURCES[:4]] == together[:4]
    assert not set(together) & {best.text for (best,) in greedy}
