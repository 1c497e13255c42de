"""A character n-gram language model. It needs no tokenizer, so it suits any script."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raynmt.data.hashing import FIBONACCI_MULTIPLIER

ORDER = 5
PRIOR_COUNT = 10.0
"""How many observations of a context the shorter context's prediction is worth."""
UNSEEN_CHARACTER = 1e-4
"""The probability of any character, before anything is counted."""
BOUNDARY = "\n"
"""The padding before and after each sentence. Normalised text never contains it."""

_BUCKET_BITS = 22


@dataclass(frozen=True)
class CharacterNGrams:
    """The hashed n-grams of lower-cased sentences, each padded with `ORDER - 1` boundaries before it and one after.

    `buckets` is [ORDER, positions]: the hash of the n-gram of each order that ends at each position.
    `predicted` has the positions of every sentence's characters and end, and `lengths` [sentences] counts those.
    """

    buckets: np.ndarray
    predicted: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, sentences: Sequence[str]) -> CharacterNGrams:
        padded = [BOUNDARY * (ORDER - 1) + sentence.lower() + BOUNDARY for sentence in sentences]
        characters = np.frombuffer("".join(padded).encode("utf-32-le"), "<u4").astype(np.uint64)
        lengths = np.array([len(each) - (ORDER - 1) for each in padded], np.int64)
        sentence_of_character = np.repeat(np.arange(len(lengths)), lengths)
        predicted = np.arange(lengths.sum()) + (sentence_of_character + 1) * (ORDER - 1)

        buckets, hashes = np.empty((ORDER, len(characters)), np.int32), np.zeros(len(characters), np.uint64)
        for order in range(ORDER):
            hashes = (np.roll(hashes, 1) ^ characters) * FIBONACCI_MULTIPLIER
            buckets[order] = hashes >> np.uint64(64 - _BUCKET_BITS)
        return cls(buckets, predicted, lengths)


@dataclass(frozen=True)
class CharacterModel:
    """Each order is smoothed with a Dirichlet prior whose mean is the order below (MacKay and Peto 1995).

    All orders share two hash tables: the `counts` of n-grams, and how often each was the context of a character.
    """

    counts: np.ndarray
    context_counts: np.ndarray
    characters: int

    @classmethod
    def learn(cls, sentences: Sequence[str]) -> CharacterModel:
        ngrams = CharacterNGrams.of(sentences)

        def count(buckets: np.ndarray) -> np.ndarray:
            return np.bincount(buckets.ravel(), minlength=2**_BUCKET_BITS).astype(np.float32)

        contexts = ngrams.buckets[:-1, ngrams.predicted - 1]
        return cls(count(ngrams.buckets[:, ngrams.predicted]), count(contexts), len(ngrams.predicted))

    def cross_entropies(self, ngrams: CharacterNGrams) -> np.ndarray:
        """[sentences]: nats per character, including the end of the sentence."""
        probabilities = np.full(len(ngrams.predicted), UNSEEN_CHARACTER, np.float32)
        context_counts = np.full(len(ngrams.predicted), self.characters, np.float32)
        for order in range(ORDER):
            if order:
                context_counts = self.context_counts[ngrams.buckets[order - 1, ngrams.predicted - 1]]
            # Where two n-grams share a bucket, one may seem more frequent than its own context.
            counts = np.minimum(self.counts[ngrams.buckets[order, ngrams.predicted]], context_counts)
            probabilities = (counts + PRIOR_COUNT * probabilities) / (context_counts + PRIOR_COUNT)
        sentence_of_character = np.repeat(np.arange(len(ngrams.lengths)), ngrams.lengths)
        return -np.bincount(sentence_of_character, np.log(probabilities), len(ngrams.lengths)) / ngrams.lengths
