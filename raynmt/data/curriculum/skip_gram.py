"""Skip-gram with negative sampling (Mikolov et al. 2013, sections 2.2 and 2.3), by SGD on small batches of pairs.

The libraries that have it, gensim and fastText, lack wheels for some Pythons that raynmt supports. The window, the
subsampling, the noise distribution and the initialisation are word2vec's.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from raynmt.models.ragged import Ragged

_MAX_BATCH_PAIRS = 1024
_EXPECTED_UPDATES, _MAX_UPDATES = 16, 32  # Of one vector in a batch. Fewer are closer to plain SGD.
_CHUNK_SENTENCES = 20_000  # The pairs of so many sentences are in memory at once.
_NOISE_EXPONENT = 0.75


@dataclass(frozen=True)
class SkipGram:
    """Tokens whose relative frequency exceeds `subsampling` are subsampled. The learning rate decays linearly to 0."""

    dimensions: int
    learning_rate: float
    subsampling: float
    epochs: int
    window: int = 5
    negatives: int = 5
    seed: int = 0

    def train(self, sentences: Ragged, vocabulary: int) -> np.ndarray:
        """[vocabulary, dimensions]: the input vectors. A token that never occurs keeps its initial vector."""
        random = np.random.default_rng(self.seed)
        inputs = random.uniform(-1, 1, (vocabulary, self.dimensions)).astype(np.float32) / self.dimensions
        outputs = np.zeros_like(inputs)
        counts = np.bincount(sentences.values, minlength=vocabulary)
        rarity = self.subsampling * counts.sum() / np.maximum(counts, 1)
        keep_probability = np.sqrt(rarity) + rarity
        noise = counts**_NOISE_EXPONENT / (counts**_NOISE_EXPONENT).sum()
        batch_pairs = min(math.ceil(_EXPECTED_UPDATES / (self.negatives * (noise @ noise))), _MAX_BATCH_PAIRS)

        chunks = np.array_split(np.arange(len(sentences)), 1 + len(sentences) // _CHUNK_SENTENCES) * self.epochs
        for number, rows in enumerate(chunks):
            pairs = self._pairs(sentences.take(rows), keep_probability, random)
            negatives = random.choice(vocabulary, (len(pairs), self.negatives), p=noise)
            targets = np.column_stack([pairs[:, 1], negatives])
            for start in range(0, len(pairs), batch_pairs):
                learning_rate = self.learning_rate * (1 - (number + start / len(pairs)) / len(chunks))
                batch = slice(start, start + batch_pairs)
                _step(inputs, outputs, pairs[batch, 0], targets[batch], learning_rate)
        return inputs

    def _pairs(self, sentences: Ragged, keep_probability: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """[pairs, 2], shuffled: each token that subsampling keeps, with each token in a window of random size."""
        is_kept = random.random(len(sentences.values)) < keep_probability[sentences.values]
        tokens, rows = sentences.values[is_kept], sentences.rows()[is_kept]
        window_sizes = random.integers(1, self.window, len(tokens), endpoint=True)
        positions = []
        for distance in range(1, self.window + 1):
            left = np.flatnonzero(rows[:-distance] == rows[distance:])
            for neighbour, centre in ((left, left + distance), (left + distance, left)):
                positions.append(np.column_stack([neighbour, centre])[window_sizes[centre] >= distance])
        pairs = tokens[np.concatenate(positions)]
        return pairs[random.permutation(len(pairs))]


def _step(
    inputs: np.ndarray, outputs: np.ndarray, tokens: np.ndarray, targets: np.ndarray, learning_rate: float
) -> None:
    """One SGD step for `tokens` [pairs]. In `targets` [pairs, 1 + negatives], the first is the true context."""
    vectors, target_vectors = inputs[tokens], outputs[targets]
    errors = -special.expit((target_vectors @ vectors[:, :, None])[:, :, 0])
    errors[:, 0] += 1
    errors[:, 1:] *= targets[:, 1:] != targets[:, :1]  # A negative that equals the true target is ignored.
    errors *= learning_rate
    _add(outputs, targets, errors, vectors)
    _add(inputs, tokens[:, None], np.ones((len(tokens), 1), np.float32), (errors[:, None, :] @ target_vectors)[:, 0])


def _add(table: np.ndarray, rows: np.ndarray, weights: np.ndarray, vectors: np.ndarray) -> None:
    """`table[rows[i, j]] += weights[i, j] * vectors[i]`, for all i and j.

    A batch's updates of one row do not see each other, so those of a frequent token would overshoot together and
    diverge. They are scaled down to weigh as much as `_MAX_UPDATES`.
    """
    touched, positions, counts = np.unique(rows.ravel(), return_inverse=True, return_counts=True)
    scaled = weights.ravel() * np.minimum(1, _MAX_UPDATES / counts, dtype=np.float32)[positions]
    column_starts = np.arange(0, rows.size + 1, rows.shape[1])
    table[touched] += sparse.csc_array((scaled, positions, column_starts), (len(touched), len(rows))) @ vectors
