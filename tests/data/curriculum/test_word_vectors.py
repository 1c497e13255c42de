import itertools

import numpy as np
import pytest
import torch

from raynmt.config.schema import VocabConfig
from raynmt.data import demo
from raynmt.data.curriculum import skip_gram
from raynmt.data.curriculum.difficulty import rank_correlation
from raynmt.data.curriculum.word_vectors import learn_norms
from raynmt.models.ragged import Ragged
from raynmt.storage.text import normalize, read_lines
from raynmt.vocab.learning import learn
from tests.support.runs import DATA, needs_corpora


@needs_corpora
@pytest.mark.parametrize("file", ["multi30k/train.en", "europarl/europarl.en.gz"])
def test_rare_words_get_the_larger_norms_in_short_and_in_long_sentences(file):
    lines = [normalize(line) for line in itertools.islice(read_lines(DATA / file), 29_000)]
    vocabulary = learn(lines, [], VocabConfig(size=3000), [])[0].source
    ids = vocabulary.encode(lines)
    counts, norms = np.bincount(ids.values, minlength=len(vocabulary)), learn_norms(ids, len(vocabulary))
    assert rank_correlation(norms[counts > 0], counts[counts > 0]) < -0.3


def test_tokens_that_share_their_contexts_get_similar_vectors():
    """Each sentence takes its tokens from one of ten topics, of 30 tokens each."""
    random = np.random.default_rng(0)
    sentences = Ragged.of((30 * random.integers(10, size=(2000, 1)) + random.integers(30, size=(2000, 8))).tolist())
    model = skip_gram.SkipGram(dimensions=16, learning_rate=0.15, subsampling=1, epochs=1)
    vectors = model.train(sentences, 300)
    assert np.array_equal(vectors, model.train(sentences, 300))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    nearest = np.argmax(vectors @ vectors.T - 2 * np.eye(300), axis=1)
    assert np.array_equal(nearest // 30, np.arange(300) // 30)


def test_a_step_follows_the_gradient_of_the_papers_objective():
    random = np.random.default_rng(0)
    inputs, outputs = random.normal(size=(2, 6, 4)).astype(np.float32)
    tokens, targets = np.array([0, 0, 1]), np.array([[1, 2, 3], [2, 3, 3], [0, 4, 2]])
    plain = [torch.tensor(table, requires_grad=True) for table in (inputs, outputs)]
    logits = (plain[0][tokens, None] * plain[1][targets]).sum(-1)
    torch.nn.functional.logsigmoid(logits * torch.tensor([1, -1, -1])).sum().backward()
    skip_gram._step(inputs, outputs, tokens, targets, 0.1)
    for table, expected in zip((inputs, outputs), plain, strict=True):
        np.testing.assert_allclose(table, (expected + 0.1 * expected.grad).detach(), atol=1e-6)


def test_the_vectors_of_a_few_frequent_tokens_neither_diverge_nor_stay_as_they_began():
    """As with a vocabulary of characters, where one batch would update each vector very often."""
    letters = Ragged.of([list(source.encode()) for source, _ in demo.generate("demo:train")])
    norms = learn_norms(letters, 256)[np.unique(letters.values)]
    assert 0.5 < norms.min() < norms.max() < 2  # They begin at 0.06.


@pytest.mark.parametrize("rows", [[[4]], [[4], [5]], [[4, 5] * 50] * 300])
def test_a_tiny_vocabulary_has_finite_norms_and_an_absent_token_is_the_hardest(rows):
    norms = learn_norms(Ragged.of(rows), 8)
    assert 0 < norms.min() <= norms.max() == norms[7] < 20
