"""A word bigram language model. It detects scrambled word order, to which the lexicon is nearly blind."""

from dataclasses import dataclass

import numpy as np

from raynmt.data.quality.scorers.lexical.key_index import KeyIndex
from raynmt.data.quality.scorers.lexical.pairs import count_outside_folds
from raynmt.models.ragged import Ragged


def _bigrams(words: Ragged, folds: np.ndarray, boundary: int) -> tuple[Ragged, np.ndarray, np.ndarray]:
    """The words with a boundary after each sentence, and for each of those its previous word and its fold."""
    following = words.append(boundary)
    return following, np.roll(following.values, 1), np.repeat(folds, following.lengths)


@dataclass(frozen=True)
class BigramModel:
    """A bigram model with Witten-Bell smoothing. Every array but `keys` is [folds, ...], counted outside each fold.

    `followers` is how many different words follow each word. The last id is the sentence boundary.
    """

    keys: KeyIndex
    counts: np.ndarray
    word_counts: np.ndarray
    followers: np.ndarray

    @classmethod
    def learn(cls, words: Ragged, folds: np.ndarray, size: int) -> "BigramModel":
        following, previous, folds = _bigrams(words, folds, boundary=size)
        keys, entries = np.unique(previous * (size + 1) + following.values, return_inverse=True)
        counts = count_outside_folds(entries, folds, len(keys) + 1)
        followers = [np.bincount(keys // (size + 1), row[:-1] > 0, size + 1) for row in counts]
        return cls(
            KeyIndex.of(keys), counts, count_outside_folds(previous, folds, size + 1), np.array(followers, np.float32)
        )

    def pmi(self, words: Ragged, folds: np.ndarray) -> np.ndarray:
        """[sentences]: the sum of log(p(word | the word before) / p(word)). Unknown words add nothing."""
        size = self.word_counts.shape[1]
        following, previous, folds = _bigrams(words, folds, boundary=size - 1)
        together = self.counts[folds, self.keys.find(previous * size + following.values)]
        seen, followers = self.word_counts[folds, following.values], self.followers[folds, previous] + 1
        lifts = together * self.word_counts.sum(1)[folds] / seen.clip(1)
        ratios = (lifts + followers) / (self.word_counts[folds, previous] + followers)
        return following.sums(np.log(ratios) * seen / (seen + 1))
