"""Cuts text in any script into words, or into what stands in for them. It works on arrays of code points."""

import enum
import functools
import unicodedata
from dataclasses import dataclass

import numpy as np

from raynmt.models.ragged import Ragged

STEM_LETTERS = 5  # Cutting words short joins their inflected forms, in any language that inflects at the end.
_COGNATE_LETTERS = 4  # After Simard et al. (1992).
_UNSPACED_LETTERS = 3
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_SYLLABIC_SCRIPTS = ("CJK", "HIRAGANA", "HANGUL", "YI ")
_UNSPACED_SCRIPTS = ("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN", "JAVANESE", "BALINESE", "TAI ")


class Kind(enum.IntEnum):
    """How a character joins its neighbours. A word has the kind of its first character."""

    SPACE = 0
    MARK = 1  # A combining mark or a joiner, which belongs to the character before it.
    SIGN = 2  # Punctuation or a symbol: a word by itself.
    DIGIT = 3
    LETTER = 4
    SYLLABLE = 5  # A word by itself.
    UNSPACED = 6  # A letter of a script without spaces. A word of three letters starts at each.


@dataclass(frozen=True)
class HashedWords:
    """`stems` has a hash of each word's start, in lower case. `cognates` [words] has one of less of it, unaccented."""

    stems: Ragged
    cognates: np.ndarray
    kinds: np.ndarray


def _kind(character: str) -> Kind:
    category = unicodedata.category(character)
    if category[0] == "Z" or category == "Cc" or character == "\N{ZERO WIDTH SPACE}":
        return Kind.SPACE
    if category[0] == "M" or category == "Cf":
        return Kind.MARK
    if category == "Nd":
        return Kind.DIGIT
    if category[0] != "L":
        return Kind.SIGN
    name = unicodedata.name(character, "")
    if name.startswith(_SYLLABIC_SCRIPTS):
        return Kind.SYLLABLE
    return Kind.UNSPACED if name.startswith(_UNSPACED_SCRIPTS) else Kind.LETTER


@functools.lru_cache(maxsize=2**16)
def _describe(code: int) -> tuple[int, int, int]:
    """A code point's kind, its lower case, and that without accents."""
    character = chr(code)
    kind = _kind(character)
    if kind == Kind.DIGIT:
        character = str(unicodedata.digit(character))
    lower = unicodedata.normalize("NFKC", character).casefold()[0]
    return kind, ord(lower), ord(unicodedata.normalize("NFD", lower)[0] if kind == Kind.LETTER else lower)


def mix(values: np.ndarray) -> np.ndarray:
    """Scramble 64-bit numbers, so that their sums and remainders are as good as random."""
    values = values * MULTIPLIER
    return (values ^ (values >> np.uint64(29))) * MULTIPLIER >> np.uint64(1)


def _hash_starts(codes: np.ndarray, starts: np.ndarray, lengths: np.ndarray, letters: int) -> np.ndarray:
    hashes = np.zeros(len(starts), np.uint64)
    for place in range(letters):
        hashes = hashes * MULTIPLIER + codes.take(starts + place, mode="clip") * (place < lengths)
    return hashes


def split_words(sentences: list[str]) -> HashedWords:
    codes = np.frombuffer("\n".join(["", *sentences, ""]).encode("utf-32-le"), "<u4").astype(np.intp)
    present = np.flatnonzero(np.bincount(codes))
    tables = np.zeros((3, present[-1] + 1), np.uint32)
    tables[:, present] = np.array([_describe(code) for code in present.tolist()]).T
    kinds = tables[0].astype(np.uint8)[codes]

    places = np.flatnonzero(kinds != Kind.MARK.value)
    kinds = kinds[places]
    joins = (kinds[1:] == kinds[:-1]) & ((kinds[1:] == Kind.LETTER.value) | (kinds[1:] == Kind.DIGIT.value))
    breaks = np.flatnonzero(np.append(True, ~joins))
    places, kinds = places[breaks], kinds[breaks]
    ends = np.append(places[1:], len(codes))
    for _ in range(_UNSPACED_LETTERS - 1):
        goes_on = np.flatnonzero((kinds[:-1] == Kind.UNSPACED.value) & (kinds[1:] == Kind.UNSPACED.value))
        ends[goes_on] = ends[goes_on + 1]
    words = np.flatnonzero(kinds != Kind.SPACE.value)
    starts, lengths = places[words], (ends - places)[words]

    sentence_ends = np.cumsum(np.fromiter(map(len, sentences), np.int64, len(sentences)) + 1)
    counts = np.diff(np.searchsorted(starts, sentence_ends), prepend=0)
    stems = _hash_starts(tables[1][codes], starts, lengths, STEM_LETTERS)
    cognates = _hash_starts(tables[2][codes], starts, lengths, _COGNATE_LETTERS)
    return HashedWords(Ragged(stems, counts), mix(cognates).astype(np.uint32), kinds[words])
