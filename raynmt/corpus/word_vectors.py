"""The norms of skip-gram word vectors, which give the norm-based difficulty (Liu et al. 2020, section 3.1).

The paper's premise is that rare words get the larger norms. That needs their vectors to be trained as well as the
others, and at gensim's defaults they barely leave their start. See "Word vectors" in docs/curriculum.md.
"""

import numpy as np

from raynmt.ragged import Ragged

_DIMENSIONS = 100
_RUNNING_TOKENS = 1_000_000
_FEWEST_SIGHTINGS = 60
_CONTEXT = 3  # Tokens on either side of an added sighting.
_RATE = 0.15  # At 0.2 the vectors of long sentences can diverge.


def _passages(sentences: Ragged, vocabulary: int) -> list[list[str]]:
    """Running text, and for each token that is scarce in it, more of its contexts, repeated if there are few."""
    tokens, starts, ends = sentences.values, sentences.starts, sentences.starts + sentences.lengths
    running = starts < _RUNNING_TOKENS
    counts = np.bincount(tokens, minlength=vocabulary)
    sightings = np.bincount(tokens[: ends[running][-1]], minlength=vocabulary)
    lacking = np.maximum(0, _FEWEST_SIGHTINGS - sightings) * (counts > 0)
    added = Ragged(np.repeat(np.arange(vocabulary), lacking), lacking)
    nth = (sightings[added.values] + added.positions()) % counts[added.values]
    places = np.argsort(tokens, kind="stable")[(counts.cumsum() - counts)[added.values] + nth]
    rows = np.searchsorted(ends, places, side="right")
    firsts = np.append(starts[running], np.maximum(places - _CONTEXT, starts[rows]))
    lasts = np.append(ends[running], np.minimum(places + _CONTEXT + 1, ends[rows]))
    words = np.array([str(token) for token in range(vocabulary)], object)[tokens].tolist()
    order = np.random.default_rng(0).permutation(len(firsts))
    return [words[first:last] for first, last in zip(firsts[order].tolist(), lasts[order].tolist(), strict=True)]


def learn_norms(sentences: Ragged, vocabulary: int) -> np.ndarray:
    """[vocabulary]. A token that the sample lacks counts as the hardest."""
    from gensim.models import Word2Vec

    model = Word2Vec(
        _passages(sentences, vocabulary),
        vector_size=_DIMENSIONS,
        sg=1,
        min_count=1,
        alpha=_RATE,
        sample=1e-4,
        epochs=2,
        workers=1,  # More would make the result depend on timing.
        seed=0,
    )
    seen = np.linalg.norm(model.wv.vectors, axis=1)
    norms = np.full(vocabulary, seen.max(), np.float64)
    norms[[int(name) for name in model.wv.index_to_key]] = seen
    return norms
