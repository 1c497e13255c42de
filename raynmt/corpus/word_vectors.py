"""The norms of skip-gram word vectors, which give the norm-based difficulty (Liu et al. 2020, section 3.1).

The paper's premise is that rare words get the larger norms. That needs their vectors to be trained as well as the
others, and at gensim's defaults they barely move from their initial values. See "Word vectors" in docs/curriculum.md.
"""

import numpy as np

from raynmt.ragged import Ragged

_DIMENSIONS = 100
_RUNNING_TEXT_TOKENS = 1_000_000
_MIN_OCCURRENCES = 60
_CONTEXT_TOKENS = 3  # On either side of an added occurrence.
_LEARNING_RATE = 0.15  # At 0.2 the vectors of long sentences can diverge.


def _added_occurrences(tokens: np.ndarray, running_tokens: int, vocabulary: int) -> np.ndarray:
    """Places in `tokens` that bring each token up to `_MIN_OCCURRENCES`, with those in the first `running_tokens`.

    They are the token's next occurrences, and start again from its first if it has too few.
    """
    counts = np.bincount(tokens, minlength=vocabulary)
    running_counts = np.bincount(tokens[:running_tokens], minlength=vocabulary)
    lacking = np.maximum(0, _MIN_OCCURRENCES - running_counts) * (counts > 0)
    added = Ragged(np.repeat(np.arange(vocabulary), lacking), lacking)
    occurrence = (running_counts[added.values] + added.positions()) % counts[added.values]
    places_by_token = Ragged(np.argsort(tokens, kind="stable"), counts)
    return places_by_token.values[places_by_token.starts[added.values] + occurrence]


def _passages(sentences: Ragged, vocabulary: int) -> list[list[str]]:
    """The text to train on, shuffled: the first sentences whole, and more contexts of tokens that are rare in those."""
    tokens, starts, ends = sentences.values, sentences.starts, sentences.starts + sentences.lengths
    is_running_text = starts < _RUNNING_TEXT_TOKENS
    places = _added_occurrences(tokens, ends[is_running_text][-1], vocabulary)
    rows = np.searchsorted(ends, places, side="right")
    passage_starts = np.append(starts[is_running_text], np.maximum(places - _CONTEXT_TOKENS, starts[rows]))
    passage_ends = np.append(ends[is_running_text], np.minimum(places + _CONTEXT_TOKENS + 1, ends[rows]))

    words = np.array([str(token) for token in range(vocabulary)], object)[tokens].tolist()  # gensim wants strings.
    order = np.random.default_rng(0).permutation(len(passage_starts))
    bounds = zip(passage_starts[order].tolist(), passage_ends[order].tolist(), strict=True)
    return [words[start:end] for start, end in bounds]


def learn_norms(sentences: Ragged, vocabulary: int) -> np.ndarray:
    """[vocabulary]. A token that the sample lacks counts as the hardest."""
    from gensim.models import Word2Vec

    model = Word2Vec(
        _passages(sentences, vocabulary),
        vector_size=_DIMENSIONS,
        sg=1,
        min_count=1,
        alpha=_LEARNING_RATE,
        sample=1e-4,
        epochs=2,
        workers=1,  # More would make the result depend on timing.
        seed=0,
    )
    learnt = np.linalg.norm(model.wv.vectors, axis=1)
    norms = np.full(vocabulary, learnt.max(), np.float64)
    norms[[int(name) for name in model.wv.index_to_key]] = learnt
    return norms
