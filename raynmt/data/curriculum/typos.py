"""Typing mistakes in the stream's sources, which teach a model to read past them."""

import numpy as np
import regex

from raynmt.models.ragged import Ragged
from raynmt.vocab.tokenizer import Vocabulary

# Names, codes and numbers are left alone, or the model would learn to correct what it should copy.
_COMMON_WORD = regex.compile(r"(?<!\w)\p{Ll}{3,}(?!\w)")


def with_typo(sentence: str, rng: np.random.Generator) -> str:
    """In one word, a letter is left out, doubled, swapped with the one before it, or replaced by another."""
    words = list(_COMMON_WORD.finditer(sentence))
    if not words:
        return sentence
    word = words[rng.integers(len(words))]
    at = rng.integers(word.start() + 1, word.end())
    before, letter = sentence[at - 1], sentence[at]
    letters = "".join(each[0] for each in words)  # These serve any alphabet, as a keyboard's layout would not.
    mistakes = [before, before + 2 * letter, letter + before, before + letters[rng.integers(len(letters))]]
    return sentence[: at - 1] + mistakes[rng.integers(len(mistakes))] + sentence[at + 1 :]


def add_typos(sources: Ragged, vocabulary: Vocabulary, chance: float, rng: np.random.Generator) -> Ragged:
    """Give each sentence one typo, with this chance. A tag before it stays."""
    rows, tags = np.flatnonzero(rng.random(len(sources)) < chance), set(vocabulary.tags.values())
    chosen = sources.take(rows).tolist()
    texts = [with_typo(vocabulary.decode([token for token in ids if token not in tags]), rng) for ids in chosen]
    encoded = zip(chosen, vocabulary.encode(texts).tolist(), strict=True)
    # An unknown token does not survive decoding, so its sentence stays as it was.
    unknown = vocabulary.special_ids.unk
    varied = Ragged.of([old if unknown in old else [t for t in old if t in tags] + new for old, new in encoded])
    order = np.arange(len(sources))
    order[rows] = len(sources) + np.arange(len(rows))
    values = np.concatenate([sources.values, varied.values.astype(sources.values.dtype)])
    return Ragged(values, np.concatenate([sources.lengths, varied.lengths])).take(order)
