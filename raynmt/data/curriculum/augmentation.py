"""Data augmentation, which the stream applies to each window: typos in the sources, and subword regularisation."""

import numpy as np
import regex

from raynmt.models.ragged import Ragged
from raynmt.vocab.tokenizer import Vocabulary

# Names, codes and numbers are left alone, or the model would learn to correct what it should copy.
_COMMON_WORD = regex.compile(r"(?<!\w)\p{Ll}{3,}(?!\w)")


def with_typo(sentence: str, rng: np.random.Generator) -> str:
    """In one word, a letter is deleted, doubled, swapped with the one before it, or replaced by another."""
    words = list(_COMMON_WORD.finditer(sentence))
    if not words:
        return sentence
    word = words[rng.integers(len(words))]
    at = rng.integers(word.start() + 1, word.end())
    before, letter = sentence[at - 1], sentence[at]
    letters = "".join(each[0] for each in words)  # Unlike a keyboard layout, these suit any alphabet.
    mistakes = [before, before + 2 * letter, letter + before, before + letters[rng.integers(len(letters))]]
    return sentence[: at - 1] + mistakes[rng.integers(len(mistakes))] + sentence[at + 1 :]


def add_typos(sources: Ragged, vocabulary: Vocabulary, probability: float, rng: np.random.Generator) -> Ragged:
    """Give each sentence one typo, with this probability. A tag at its start is kept."""
    rows, tags = np.flatnonzero(rng.random(len(sources)) < probability), set(vocabulary.tags.values())
    chosen = sources.take(rows).tolist()
    texts = [with_typo(vocabulary.decode([token for token in ids if token not in tags]), rng) for ids in chosen]
    encoded = zip(chosen, vocabulary.encode(texts).tolist(), strict=True)
    # An unknown token does not survive decoding, so its sentence stays as it was.
    unknown = vocabulary.special_ids.unk
    noised = Ragged.of([old if unknown in old else [t for t in old if t in tags] + new for old, new in encoded])
    return sources.replace(rows, noised)


def split_subwords(ids: Ragged, halves: np.ndarray, probabilities: np.ndarray, rng: np.random.Generator) -> Ragged:
    """Replace tokens by their two `halves` [vocabulary, 2], much as BPE-dropout does. `probabilities` is [sentences].

    The halves may be split in turn. The text that the tokens spell stays the same.
    """
    is_candidate = np.ones(len(ids.values), bool)
    while True:
        is_drawn = rng.random(len(is_candidate)) < np.repeat(probabilities, ids.lengths)
        is_split = is_candidate & (halves[ids.values, 0] >= 0) & is_drawn
        if not is_split.any():
            return ids
        values = np.repeat(ids.values, 1 + is_split)
        is_candidate = np.repeat(is_split, 1 + is_split)  # Only the new halves may be split again.
        values[is_candidate] = halves[ids.values[is_split]].ravel()
        ids = Ragged(values, ids.lengths + ids.sums(is_split).astype(np.int64))
