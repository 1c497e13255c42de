"""The norms of skip-gram word vectors, which give the norm-based difficulty (Liu et al. 2020, section 3.1).

The paper's premise is that rare words get the larger norms. That needs their vectors to be trained as well as the
others, and at word2vec's defaults they barely move from their initial values. So a rare token gets added contexts until
it has been seen `_MIN_OCCURRENCES` times. The paper used fastText, whose character n-grams are left out here, since the
tokens are already subwords.
"""

import numpy as np

from raynmt.models.ragged import Ragged

_DIMENSIONS = 100
_RUNNING_TEXT_TOKENS = 1_000_000
_MIN_OCCURRENCES = 60
_CONTEXT_TOKENS = 3  # On either side of an added occurrence.
_LEARNING_RATE = 0.15


def _added_occurrences(tokens: np.ndarray, running_tokens: int, vocabulary: int) -> np.ndarray:
    """Positions in `tokens` that, with the first `running_tokens`, bring each token up to `_MIN_OCCURRENCES`.

    They are the token's next occurrences, and start again from its first if it has too few.
    """
    counts = np.bincount(tokens, minlength=vocabulary)
    running_counts = np.bincount(tokens[:running_tokens], minlength=vocabulary)
    lacking = np.maximum(0, _MIN_OCCURRENCES - running_counts) * (counts > 0)
    added = Ragged(np.repeat(np.arange(vocabulary), lacking), lacking)
    occurrence = (running_counts[added.values] + added.positions()) % counts[added.values]
    positions_by_token = Ragged(np.argsort(tokens, kind="stable"), counts)
    return positions_by_token.values[positions_by_token.starts[added.values] + occurrence]


def _passages(sentences: Ragged, vocabulary: int) -> Ragged:
    """The text to train on, shuffled: the first sentences whole, and more contexts of tokens that are rare in those."""
    tokens, starts, ends = sentences.values, sentences.starts, sentences.starts + sentences.lengths
    is_running_text = starts < _RUNNING_TEXT_TOKENS
    positions = _added_occurrences(tokens, ends[is_running_text][-1], vocabulary)
    rows = np.searchsorted(ends, positions, side="right")
    passage_starts = np.append(starts[is_running_text], np.maximum(positions - _CONTEXT_TOKENS, starts[rows]))
    passage_ends = np.append(ends[is_running_text], np.minimum(positions + _CONTEXT_TOKENS + 1, ends[rows]))

    order = np.random.default_rng(0).permutation(len(passage_starts))
    lengths = (passage_ends - passage_starts)[order]
    firsts = Ragged(np.repeat(passage_starts[order], lengths), lengths)
    return Ragged(tokens[firsts.values + firsts.positions()], lengths)


def learn_norms(sentences: Ragged, vocabulary: int) -> np.ndarray:
    """[vocabulary]. A token that the sample lacks counts as the hardest."""
    from raynmt.data.curriculum.skip_gram import SkipGram  # SciPy is slow to import, and only this needs it.

    skip_gram = SkipGram(_DIMENSIONS, _LEARNING_RATE, subsampling=1e-4, epochs=2)
    norms = np.linalg.norm(skip_gram.train(_passages(sentences, vocabulary), vocabulary), axis=1).astype(np.float64)
    occurs = np.bincount(sentences.values, minlength=vocabulary) > 0
    return np.where(occurs, norms, norms[occurs].max())
