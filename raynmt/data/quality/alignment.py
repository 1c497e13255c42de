"""Whether the sides of a corpus translate each other at all.

The lexicon that scores the pairs cannot tell. Its counts leave out a pair's own fold, but EM has seen every pair, and
that is enough to favour any real pair over a re-paired one. So this test learns a lexicon from one half of the corpus,
and tries it on the other.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from raynmt.data.quality.lexical.lexicon import MOST_PER_WORD, Lexicon
from raynmt.data.quality.lexical.pairs import WordPairs

_TRIED_PAIRS = 4000
_STRETCH_PAIRS = 50  # The halves take turns in stretches, so that a pair's neighbours are as unseen as the pair.
_LEAST_WIN_RATE = 0.6  # It is 0.5 by chance, and about 0.6 if a fifth of the pairs are aligned.


def _scores(lexicon: Lexicon, pairs: WordPairs) -> np.ndarray:
    """[pairs]: how well the sides explain each other."""
    sides = zip((side.words for side in pairs.sides), lexicon.evidence(pairs), strict=True)
    sums = [words.sums(evidence.clip(max=MOST_PER_WORD)) / np.sqrt(words.lengths) for words, evidence in sides]
    return np.asarray(np.mean(sums, axis=0))


def _win_rates(pairs: WordPairs, size: int, offsets: Sequence[int]) -> np.ndarray:
    """[offsets]: how often a source fits its own target better than the one that many pairs away."""
    pairs = dataclasses.replace(pairs, folds=np.arange(len(pairs)) // _STRETCH_PAIRS % 2)
    rows = np.random.default_rng(0).permutation(len(pairs))[:_TRIED_PAIRS]
    leads = []
    for half in (0, 1):
        lexicon = Lexicon.learn(pairs.take(rows[pairs.folds[rows] != half]), size)
        tried = rows[pairs.folds[rows] == half]
        real = pairs.take(tried)
        moved = [dataclasses.replace(real, target=pairs.target.take((tried + each) % len(pairs))) for each in offsets]
        leads.append(_scores(lexicon, real) - np.array([_scores(lexicon, each) for each in moved]))
    return np.asarray(np.sign(np.concatenate(leads, axis=1)).mean(1) / 2 + 0.5)


def is_unaligned(pairs: WordPairs, size: int) -> bool:
    """`pairs` are in the file's order, and fill more than two stretches. `size` is the vocabulary's.

    Neighbours share their subject. So a file that has slipped by a line beats distant targets, and a sound list in
    alphabetical order may hardly beat its neighbours. Only the first loses to them.
    """
    *near, distant = _win_rates(pairs, size, (-1, 1, 2 * _STRETCH_PAIRS))
    return bool(max(near) < _LEAST_WIN_RATE and (distant < _LEAST_WIN_RATE or min(near) < 1 - _LEAST_WIN_RATE))
