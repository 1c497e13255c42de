"""Where a phrase of a translation may start and end. An alignment is least sure of the small words at its edges."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raynmt.translation.text.words import UNSPACED, is_punctuation

_STOPS = tuple(",.!?。，")
_APOSTROPHES = ("'", "’")
_OPENERS = {")": "(", "]": "[", "»": "«", "”": "“", '"': '"'}
_LONGEST_FUNCTION_WORD = 3


def _is_function_word(word: str) -> bool:
    return word in _APOSTROPHES or (word.islower() and word.isalpha() and len(word) <= _LONGEST_FUNCTION_WORD)


@dataclass(frozen=True)
class Phrases:
    """The words of a `source` and of its `target`. `spaces` has what stands before each target word."""

    source: Sequence[str]
    target: Sequence[str]
    spaces: Sequence[str]

    @property
    def places_to_cut(self) -> np.ndarray:
        """[target words + 1]: whether something may go before each word. It may not go inside `l'eau` or `3.5`."""
        allowed = np.ones(len(self.target) + 1, bool)
        for index, (word, after) in enumerate(itertools.pairwise([*self.target[1:], ""]), 1):
            allowed[index] = (
                self.spaces[index] != "" or bool(UNSPACED.match(word)) or (word in _STOPS and not after.isdigit())
            )
        return allowed

    def without_punctuation(self, shares: np.ndarray, words: range, held: range) -> np.ndarray:
        """`shares` [target words], without those of punctuation if that alone would translate the `held` words."""
        has_words = not all(map(is_punctuation, self.source[held.start : held.stop]))
        if has_words and all(map(is_punctuation, self.target[words.start : words.stop])):
            return np.where([is_punctuation(word) for word in self.target], 0, shares)
        return shares

    def fitted(self, words: range, held: range, free: range) -> range:
        """Give the target's `words` the kind of edges that the source's `held` words have, inside the region `free`."""
        first, last, start, stop = self.source[held[0]], self.source[held[-1]], words.start, words.stop
        while stop - start > 1 and is_punctuation(self.target[stop - 1]) and last not in _STOPS:
            if is_punctuation(last) and self.target[stop - 1] not in _STOPS:
                break
            if self.target[stop - 1] in _APOSTROPHES or self._closes_a_pair(start, stop - 1):
                break
            stop -= 1
        while stop - start > 1 and is_punctuation(self.target[start]) and not is_punctuation(first):
            if self._opens_a_pair(start, stop):
                break
            start += 1
        # The label `Save` is `Enregistrer`, and not `sur Enregistrer`.
        while first[0].isupper() and len(first) > 1 and stop - start > 1 and _is_function_word(self.target[start]):
            start += 1
        # `Customer Service` does not end in the middle of `service à la clientèle`.
        if len(last) > _LONGEST_FUNCTION_WORD and stop - start > 1:
            ends = (end for end in range(stop, free.stop + 1) if not _is_function_word(self.target[end - 1]))
            end = next(ends, stop)
            is_unfinished = self.target[stop - 1] in _APOSTROPHES or stop - start > 2
            stop = end if is_unfinished and not is_punctuation(self.target[end - 1]) else stop
        return range(start, stop)

    def _closes_a_pair(self, start: int, place: int) -> bool:
        return _OPENERS.get(self.target[place]) in self.target[start:place]

    def _opens_a_pair(self, place: int, stop: int) -> bool:
        return any(_OPENERS.get(word) == self.target[place] for word in self.target[place + 1 : stop])
