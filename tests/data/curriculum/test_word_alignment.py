import numpy as np

from raynmt.data.curriculum import word_alignment
from raynmt.data.curriculum.word_alignment import WordAligner
from raynmt.models.ragged import Ragged


def shuffled_cipher(count, seed):
    """Pairs in which word `n` becomes word `n + 60`, in another order. Also each target word's place in its source."""
    rng = np.random.default_rng(seed)
    sources = [rng.choice(np.arange(4, 64), rng.integers(2, 9), replace=False) for _ in range(count)]
    orders = [rng.permutation(len(source)) for source in sources]
    targets = [source[order] + 60 for source, order in zip(sources, orders, strict=True)]
    return Ragged.of(sources), Ragged.of(targets), [[*order, len(order)] for order in orders]


def test_words_are_aligned_to_their_translations_and_the_end_to_the_end(monkeypatch):
    monkeypatch.setattr(word_alignment, "_CHUNK_LINKS", 1000)
    monkeypatch.setattr(word_alignment, "_SAMPLE_LINKS", 30_000)  # Of about 80,000.
    aligner = WordAligner.learn(*shuffled_cipher(2000, seed=0)[:2], 124, 124)
    source, target, expected = shuffled_cipher(50, seed=1)
    places, posteriors = aligner.align(source, target)
    assert (places.values[:, 0] == np.concatenate(expected)).mean() > 0.98
    assert posteriors.values[:, 0].mean() > 0.7
    assert (np.diff(posteriors.values) <= 0).all()


def test_empty_sentences_and_unseen_words_get_places_within_their_sources():
    aligner = WordAligner.learn(*shuffled_cipher(20, seed=0)[:2], 200, 200)
    places, posteriors = aligner.align(Ragged.of([[], [150], [4, 5]]), Ragged.of([[70], [160], []]))
    assert places.lengths.tolist() == [2, 2, 1]
    assert (places.values <= np.array([[0], [0], [1], [1], [2]])).all()
    assert np.isfinite(posteriors.values).all()
    assert posteriors.values[2].sum() == 0
