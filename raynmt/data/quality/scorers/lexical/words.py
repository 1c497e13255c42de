"""Vectorised word segmentation for any script. Scripts without spaces give single characters or trigrams instead."""

import enum
import functools
import unicodedata
from dataclasses import dataclass

import numpy as np

from raynmt.data.hashing import FIBONACCI_MULTIPLIER, mix
from raynmt.models.ragged import Ragged

_STEM_LETTERS = 5  # Truncation is a stemmer for any language that inflects with suffixes.
_COGNATE_LETTERS = 4  # After Simard et al. (1992).
_UNSPACED_LETTERS = 3
_SYLLABIC_SCRIPTS = ("CJK", "HIRAGANA", "HANGUL", "YI ")
_UNSPACED_SCRIPTS = ("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN", "JAVANESE", "BALINESE", "TAI ")


class CharacterClass(enum.IntEnum):
    """How a character joins its neighbours into words. A word has the class of its first character."""

    SPACE = 0
    MARK = 1  # A combining mark or a joiner, which belongs to the character before it.
    SIGN = 2  # Punctuation or a symbol: a word by itself.
    DIGIT = 3
    LETTER = 4
    SYLLABLE = 5  # A word by itself.
    UNSPACED = 6  # A letter of a script without spaces. A word of three letters starts at each.


@dataclass(frozen=True)
class HashedWords:
    """`stems` hashes each word's lower-cased prefix, and `cognates` [words] a shorter prefix without accents."""

    stems: Ragged
    cognates: np.ndarray
    classes: np.ndarray


def _class_of(character: str) -> CharacterClass:
    category = unicodedata.category(character)
    if category[0] == "Z" or category == "Cc" or character == "\N{ZERO WIDTH SPACE}":
        return CharacterClass.SPACE
    if category[0] == "M" or category == "Cf":
        return CharacterClass.MARK
    if category == "Nd":
        return CharacterClass.DIGIT
    if category[0] != "L":
        return CharacterClass.SIGN
    name = unicodedata.name(character, "")
    if name.startswith(_SYLLABIC_SCRIPTS):
        return CharacterClass.SYLLABLE
    return CharacterClass.UNSPACED if name.startswith(_UNSPACED_SCRIPTS) else CharacterClass.LETTER


@functools.lru_cache(maxsize=2**16)
def _describe(code: int) -> tuple[int, int, int]:
    """A code point's class, its lower case, and its lower case without accents."""
    character = chr(code)
    character_class = _class_of(character)
    if character_class == CharacterClass.DIGIT:
        character = str(unicodedata.digit(character))
    lower = unicodedata.normalize("NFKC", character).casefold()[0]
    unaccented = unicodedata.normalize("NFD", lower)[0] if character_class == CharacterClass.LETTER else lower
    return character_class, ord(lower), ord(unaccented)


def _hash_prefixes(codes: np.ndarray, starts: np.ndarray, lengths: np.ndarray, letters: int) -> np.ndarray:
    hashes = np.zeros(len(starts), np.uint64)
    for letter in range(letters):
        hashes = hashes * FIBONACCI_MULTIPLIER + codes.take(starts + letter, mode="clip") * (letter < lengths)
    return hashes


def split_words(sentences: list[str]) -> HashedWords:
    """All sentences are processed as one array of code points, with line feeds between them."""
    codes = np.frombuffer("\n".join(["", *sentences, ""]).encode("utf-32-le"), "<u4").astype(np.intp)
    present = np.flatnonzero(np.bincount(codes))
    tables = np.zeros((3, present[-1] + 1), np.uint32)  # `_describe`, by code point.
    tables[:, present] = np.array([_describe(code) for code in present.tolist()]).T
    classes = tables[0].astype(np.uint8)[codes]

    positions = np.flatnonzero(classes != CharacterClass.MARK.value)
    classes = classes[positions]
    forms_runs = (classes == CharacterClass.LETTER.value) | (classes == CharacterClass.DIGIT.value)
    joins_previous = (classes[1:] == classes[:-1]) & forms_runs[1:]
    breaks = np.flatnonzero(np.append(True, ~joins_previous))
    positions, classes = positions[breaks], classes[breaks]
    ends = np.append(positions[1:], len(codes))
    is_unspaced = classes == CharacterClass.UNSPACED.value
    continued = np.flatnonzero(is_unspaced[:-1] & is_unspaced[1:])
    for _ in range(_UNSPACED_LETTERS - 1):
        ends[continued] = ends[continued + 1]
    words = np.flatnonzero(classes != CharacterClass.SPACE.value)
    starts, lengths = positions[words], (ends - positions)[words]

    sentence_ends = np.cumsum(np.fromiter(map(len, sentences), np.int64, len(sentences)) + 1)
    counts = np.diff(np.searchsorted(starts, sentence_ends), prepend=0)
    stems = _hash_prefixes(tables[1][codes], starts, lengths, _STEM_LETTERS)
    cognates = _hash_prefixes(tables[2][codes], starts, lengths, _COGNATE_LETTERS)
    return HashedWords(Ragged(stems, counts), mix(cognates).astype(np.uint32), classes[words])
