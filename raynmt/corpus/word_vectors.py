"""The norms of skip-gram word vectors, which give the norm-based difficulty (Liu et al. 2020, section 3.1)."""

import math
import zlib

import numpy as np

from raynmt.ragged import Ragged

_DIMENSIONS = 100
_TOKENS_SEEN = 4_000_000
_MOST_TOKENS = 10_000_000


def _stable_hash(word: str) -> int:
    return zlib.crc32(word.encode())


def learn_norms(sentences: Ragged, vocabulary: int) -> np.ndarray:
    """[vocabulary]. A token that the sample lacks counts as the hardest."""
    from gensim.models import Word2Vec

    sentences = sentences.take(np.flatnonzero(sentences.starts < _MOST_TOKENS))
    names = [str(token) for token in range(vocabulary)]
    model = Word2Vec(
        [[names[token] for token in row] for row in sentences.tolist()],
        vector_size=_DIMENSIONS,
        sg=1,
        min_count=1,
        # At gensim's default rate a rare word's vector barely leaves its start, and the frequent words get the
        # larger norms, the reverse of the paper. See "Word vectors" in docs/curriculum.md.
        alpha=0.2,
        sample=1e-4,
        epochs=min(50, math.ceil(_TOKENS_SEEN / len(sentences.values))),
        workers=1,  # More would make the result depend on timing.
        seed=0,
        hashfxn=_stable_hash,
    )
    seen = np.linalg.norm(model.wv.vectors, axis=1)
    norms = np.full(vocabulary, seen.max(), np.float64)
    norms[[int(name) for name in model.wv.index_to_key]] = seen
    return norms
