"""Whether a corpus is parallel at all, tested on held-out pairs.

The lexicon that scores the pairs cannot tell. Its counts leave out a pair's own fold, but EM has seen every pair, and
that leak is enough to favour any real pair over a random pairing. So this check learns a lexicon from each half of the
corpus, and tests it on the other half.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from raynmt.data.quality.scorers.lexical.lexicon import MAX_WORD_PMI, Lexicon
from raynmt.data.quality.scorers.lexical.pairs import WordPairs

_TESTED_PAIRS = 4000
_RUN_PAIRS = 50  # The halves alternate in runs of this length, so that a test pair's neighbours are held out too.
_MIN_WIN_RATE = 0.6  # It is 0.5 by chance, and about 0.6 if a fifth of the pairs are aligned.


def _scores(lexicon: Lexicon, pairs: WordPairs) -> np.ndarray:
    """[pairs]: the length-normalised PMI of the words with the other side, averaged over both sides."""
    sides = zip((side.words for side in pairs.sides), lexicon.pmi(pairs), strict=True)
    sums = [words.sums(pmi.clip(max=MAX_WORD_PMI)) / np.sqrt(words.lengths) for words, pmi in sides]
    return np.asarray(np.mean(sums, axis=0))


def _win_rates(pairs: WordPairs, vocabulary_size: int, offsets: Sequence[int]) -> np.ndarray:
    """[offsets]: how often a source fits its own target better than the target that many pairs away."""
    pairs = dataclasses.replace(pairs, folds=np.arange(len(pairs)) // _RUN_PAIRS % 2)
    rows = np.random.default_rng(0).permutation(len(pairs))[:_TESTED_PAIRS]
    margins = []
    for half in (0, 1):
        lexicon = Lexicon.learn(pairs.take(rows[pairs.folds[rows] != half]), vocabulary_size)
        tested = rows[pairs.folds[rows] == half]
        own = pairs.take(tested)
        shifted = [dataclasses.replace(own, target=pairs.target.take((tested + each) % len(pairs))) for each in offsets]
        margins.append(_scores(lexicon, own) - np.array([_scores(lexicon, each) for each in shifted]))
    return np.asarray(np.sign(np.concatenate(margins, axis=1)).mean(1) / 2 + 0.5)


def is_parallel(pairs: WordPairs, vocabulary_size: int) -> bool:
    """`pairs` must be in the file's order, and be more than `2 * _RUN_PAIRS`.

    Neighbouring lines share their topic. So the pairs of a file that is off by one line still beat distant targets,
    and those of a correct alphabetical list may hardly beat adjacent ones. Only the former lose to adjacent targets.
    """
    *adjacent, distant = _win_rates(pairs, vocabulary_size, (-1, 1, 2 * _RUN_PAIRS))
    return bool(max(adjacent) >= _MIN_WIN_RATE or (distant >= _MIN_WIN_RATE and min(adjacent) >= 1 - _MIN_WIN_RATE))
