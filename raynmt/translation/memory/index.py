"""A memory's units as flat arrays, which load from disk without parsing, and the lookups over them.

A near match is found in two steps. An inverted index counts the words that each unit shares with the query, which
bounds their similarity from above. Only the units with the highest bounds are then compared by edit distance.
"""

from __future__ import annotations

import contextlib
import hashlib
import math
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import regex
from rapidfuzz.distance import Levenshtein

from raynmt.models.ragged import Ragged
from raynmt.translation.memory.match import EXACT, Match, Unit
from raynmt.translation.text.checks.numerals import DIGITS
from raynmt.translation.text.preprocessing.masking import is_word_like
from raynmt.translation.text.spans import find_spans
from raynmt.translation.text.words import WORD, WORD_MASK, fold

FORMAT_VERSION = 1
"""Raise it whenever the arrays or `words_of` change, so that stored indexes are built again."""

_WORD = regex.compile(f"{DIGITS}|{WORD.pattern}", regex.V1)
_LONGEST_TEXT = 10_000  # Characters. A longer one can only match exactly, since edit distance takes quadratic time.
_CLOSE = 0.7
_MAX_POSTINGS = 100_000  # For one query. Its commonest words are left out to stay below this.
_CANDIDATES = 200
_REMEMBERED = 10_000  # Lookups, which is more than one batch of lines makes.
_SAME_TEMPLATE = 20  # Of the units with one template, only so many of the newest are tried.

# The choice of a sentence's examples.
_NEAR = 0.3  # The similarity below which the nearest unit teaches less than one that is chosen for its rare words.
_COVER_CANDIDATES = 30
_PAIR_WEIGHT = 0.25  # Of the sum of its two words' weights.
_LENGTH_OFFSET = 20  # Words that are added to a unit's length, so that short units are not preferred too much.
_LONGEST_EXAMPLE = 1.5  # Times the sentence's length, before that offset.


def plain(text: str) -> str:
    """The form in which two sources count as the same: in Unicode NFC, and with single spaces between words."""
    return " ".join(unicodedata.normalize("NFC", text).lstrip("\ufeff").split())


def words_of(text: str) -> list[str]:
    """The words that similarity counts, without case. Tags do not count, and all placeholders count as one word."""
    parts, done = [], 0
    for span in find_spans(text):
        parts += [text[done : span.start], WORD_MASK if is_word_like(span) else ""]
        done = span.end
    return list(_WORD.findall(fold(" ".join([*parts, text[done:]]))))


def is_close(text: str, other: str) -> bool:
    """Whether two texts are at least 70% alike, from where on translators find a match worth editing."""
    return Levenshtein.normalized_similarity(words_of(plain(text)), words_of(plain(other))) >= _CLOSE


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little", signed=True)


def _analyze(text: str) -> tuple[list[int], int]:
    """For a plain text, the hash of each word, and that of its template, in which all numbers are alike."""
    words = words_of(text) if len(text) <= _LONGEST_TEXT else []
    template = " ".join("0" if word[-1].isdigit() and not word[0].isalpha() else word for word in words)
    return [zlib.crc32(word.encode()) >> 1 for word in words], _hash(template)


def _grams(texts: list[list[int]]) -> set[object]:
    """The words of these texts, and their pairs of adjacent words."""
    return {gram for words in texts for gram in (*words, *pairwise(words))}


@dataclass(frozen=True)
class _Postings:
    """For each of the sorted, distinct `keys`, the `units` that have it, in ascending order and up to its `ends`."""

    keys: np.ndarray
    ends: np.ndarray
    units: np.ndarray

    @classmethod
    def grouped(cls, keys: np.ndarray, units: np.ndarray) -> _Postings:
        """`keys` are sorted, and each belongs to the unit at the same place."""
        ends = np.flatnonzero(np.append(keys[1:] != keys[:-1], len(keys) > 0)) + 1
        return cls(keys[ends - 1], ends, units.astype(np.int32))

    @classmethod
    def of_units(cls, keys: np.ndarray) -> _Postings:
        """`keys` has one key for each unit."""
        order = np.argsort(keys, kind="stable")
        return cls.grouped(keys[order], order)

    @classmethod
    def of_words(cls, words: Ragged) -> _Postings:
        pairs = np.sort(words.values.astype(np.int64) << 32 | words.rows())
        pairs = np.concatenate([pairs[:1], pairs[1:][pairs[1:] != pairs[:-1]]])
        return cls.grouped(pairs >> 32, pairs & 0xFFFFFFFF)

    def __getitem__(self, key: int) -> np.ndarray:
        place = int(self.keys.searchsorted(key))
        if place == len(self.keys) or self.keys[place] != key:
            return self.units[:0]
        return self.units[self.ends[place - 1] if place else 0 : self.ends[place]]


class Index:
    """The units are numbered from the oldest to the newest, and no two have the same source.

    `arrays` is all that it holds, so it can be stored or sent to another process.
    """

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.arrays = dict(sorted(arrays.items()))
        self._remembered: dict[tuple[int, ...], tuple[float, int] | None] = {}
        self._words = Ragged(arrays["words"], arrays["word_counts"])
        self._by_source, self._by_template, self._by_word = (
            _Postings(*(arrays[f"{name}.{part}"] for part in ("keys", "ends", "units")))
            for name in ("by_source", "by_template", "by_word")
        )

    @classmethod
    def build(cls, pairs: Iterable[tuple[str, str]], earlier: Index | None = None) -> Index:
        """Index `pairs`, which go from the oldest to the newest.

        Most of the work is splitting the sources into words. That is spared for those that an `earlier` index has.
        """
        newest: dict[str, str] = {}
        for source, target in pairs:
            newest.pop(source, None)
            newest[source] = target
        sources = [plain(source) for source in newest]
        hashes = np.fromiter(map(_hash, sources), np.int64, len(sources))
        words, templates = cls._analyze_sources(sources, hashes, earlier)
        texts = [side.encode() for pair in newest.items() for side in pair]
        arrays: dict[str, np.ndarray] = {
            "text": np.frombuffer(b"".join(texts), np.uint8),
            "text_offsets": np.cumsum([0, *map(len, texts)], dtype=np.int64),
            "words": words.values,
            "word_counts": words.lengths,
            "templates": templates,
        }
        postings = {
            "by_source": _Postings.of_units(hashes),
            "by_template": _Postings.of_units(templates),
            "by_word": _Postings.of_words(words),
        }
        for name, each in postings.items():
            arrays |= {f"{name}.{part}": array for part, array in vars(each).items()}
        return cls(arrays)

    @staticmethod
    def _analyze_sources(sources: list[str], hashes: np.ndarray, earlier: Index | None) -> tuple[Ragged, np.ndarray]:
        """Each source's words, and [sources] the hash of its template."""
        words, templates = Ragged(np.zeros(0, np.int32), np.zeros(len(sources), np.int64)), np.zeros_like(hashes)
        new = np.arange(len(sources))
        if earlier is not None and len(earlier):
            known = earlier._by_source
            places = known.keys.searchsorted(hashes).clip(max=len(known.keys) - 1)
            units = known.units[known.ends[places] - 1]
            words, templates = earlier._words.take(units), earlier.arrays["templates"][units]
            new = np.flatnonzero(known.keys[places] != hashes)
        new_words = []
        for row in new.tolist():
            hashed, templates[row] = _analyze(sources[row])
            new_words.append(np.array(hashed, np.int32))  # As lists, a million sentences would take a gigabyte.
        lengths = np.fromiter(map(len, new_words), np.int64, len(new_words))
        return words.replace(new, Ragged(np.concatenate([words.values[:0], *new_words]), lengths)), templates

    def __len__(self) -> int:
        return len(self._words)

    def __reduce__(self) -> tuple[type[Index], tuple[dict[str, np.ndarray]]]:
        return Index, (self.arrays,)

    def _unit(self, number: int) -> Unit:
        start, middle, end = self.arrays["text_offsets"][2 * number : 2 * number + 3]
        text = self.arrays["text"]
        return Unit(text[start:middle].tobytes().decode(), text[middle:end].tobytes().decode())

    def exact(self, text: str) -> list[Unit]:
        """The units whose source is this text, apart from white space, from the newest to the oldest."""
        wanted = plain(text)
        units = map(self._unit, self._by_source[_hash(wanted)][::-1].tolist())
        return [unit for unit in units if plain(unit.source) == wanted]

    def with_template_of(self, text: str) -> Iterator[Match]:
        """The newest units that have this text's words, apart from case, numbers, placeholders and tags."""
        words, template = _analyze(plain(text))
        units = self._by_template[template][::-1][:_SAME_TEMPLATE] if words else np.zeros(0, int)
        return (self._match(similarity, number) for similarity, number in self._compared(words, units))

    def nearest(self, text: str) -> Match | None:
        """The closest unit that shares a word with this text, and among equals the newest.

        Its similarity is below 100, even if `exact` finds it too.
        """
        found = self._nearest(_analyze(plain(text))[0])
        return self._match(*found) if found else None

    def _nearest(self, words: list[int]) -> tuple[float, int] | None:
        """The closest unit's similarity and number. A sentence asks twice, for its examples and for its match."""
        key = tuple(words)
        with contextlib.suppress(KeyError):  # Another thread may clear them at any time.
            return self._remembered[key]
        if len(self._remembered) >= _REMEMBERED:
            self._remembered.clear()
        self._remembered[key] = found = max(self._compared(words, self._candidates(words)), default=None)
        return found

    def covering(self, text: str, count: int) -> list[Unit]:
        """Up to `count` units from which a model can learn the most about this text.

        The first is the nearest, if any is near. Each other one has the most of the words and pairs of words that are
        not covered yet, by their inverse document frequency, and for the unit's length.
        """
        words, _ = _analyze(plain(text))
        similarity, nearest = self._nearest(words) or (0.0, 0)
        chosen = [nearest] if similarity >= _NEAR else []
        rarity = {word: math.log((1 + len(self)) / (0.5 + len(self._by_word[word]))) for word in words}
        wanted: dict[object, float] = {
            pair: _PAIR_WEIGHT * (rarity[pair[0]] + rarity[pair[1]]) for pair in pairwise(words)
        }
        wanted |= rarity.items()
        while len(chosen) < count:
            covered = _grams(self._words.take(np.array(chosen, int)).tolist())
            units, totals, _ = self._sum_weights({word: each for word, each in rarity.items() if word not in covered})
            lengths = self._words.lengths[units]
            is_short = lengths <= _LONGEST_EXAMPLE * len(words) + _LENGTH_OFFSET
            units = self._best(
                units[is_short], (totals / np.sqrt(lengths + _LENGTH_OFFSET))[is_short], _COVER_CANDIDATES
            )
            gains = [
                (
                    sum(wanted[gram] for gram in _grams([own]) - covered if gram in wanted)
                    / math.sqrt(len(own) + _LENGTH_OFFSET),
                    unit,
                )
                for own, unit in zip(self._words.take(units).tolist(), units.tolist(), strict=True)
            ]
            if not gains:
                break
            chosen.append(max(gains)[1])
        return [self._unit(number) for number in chosen]

    def _sum_weights(self, weights: Mapping[int, float]) -> tuple[np.ndarray, np.ndarray, float]:
        """The units that have any of these words, and the sum of their weights in each.

        The commonest words are left out if they are in too many units. The third result is the sum of their weights.
        """
        totals, room, uncounted = np.zeros(len(self), np.float32), _MAX_POSTINGS, 0.0
        for word, units in sorted(((word, self._by_word[word]) for word in weights), key=lambda each: len(each[1])):
            if len(units) > room and room < _MAX_POSTINGS:
                uncounted += weights[word]
            elif len(units):
                totals[units[-room:]] += weights[word]
                room -= min(room, len(units))
        units = np.flatnonzero(totals > 0)
        return units, totals[units], uncounted

    def _best(self, units: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
        """The `count` units with the highest scores, in no order. The newest win a tie."""
        if len(units) <= count:
            return units
        return units[np.argpartition(scores + units * (1e-9 / len(self)), -count)[-count:]]

    def _candidates(self, words: list[int]) -> np.ndarray:
        units, shared, uncounted = self._sum_weights(Counter(words))
        lengths = self._words.lengths[units]
        return self._best(units, np.minimum(shared + uncounted, lengths) / np.maximum(lengths, len(words)), _CANDIDATES)

    def _compared(self, words: list[int], units: np.ndarray) -> list[tuple[float, int]]:
        """Each unit's similarity from 0 to 1, with its number."""
        similarities = (Levenshtein.normalized_similarity(words, each) for each in self._words.take(units).tolist())
        return list(zip(similarities, units.tolist(), strict=True))

    def _match(self, similarity: float, number: int) -> Match:
        unit = self._unit(number)
        return Match(min(EXACT - 1, int(round(EXACT * similarity, 6))), unit.source, unit.target)
