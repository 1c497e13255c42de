"""Vocabulary coverage: which characters a model's source vocabulary can encode, and how well it knows a word."""

import functools
import math
import unicodedata
from collections.abc import Iterator, Sequence

import regex

from raynmt.translation.text.words import INLINE_MASK, NO_BREAK_SPACES, WORD_MASK
from raynmt.vocab import vocabulary as vocabularies
from raynmt.vocab.prompted import PromptedVocabulary
from raynmt.vocab.tokenizer import Vocabulary

_PLAIN_FORMS = (
    dict.fromkeys("‘’‚‛`´ʼ", "'")
    | dict.fromkeys("“”„‟«»", '"')
    | dict.fromkeys("‐‑‒–", "-")
    | dict.fromkeys("—―", " - ")
)
# Unicode's compatibility forms whose normalization changes the meaning, as `m2` does for `m²`.
_MEANINGFUL_FORMS = ("<super>", "<sub>", "<fraction>", "<circle>", "<font>")
_ORDINAL_INDICATORS = "ºª"
_UNIT_SIGNS = "µºª"  # A model that read μ, o or a for one of these would not generate the sign again.
_LARGE_SCRIPTS = [regex.compile(r"\p{Han}"), regex.compile(r"\p{Hangul}")]
_MIN_PIECES_OF_A_SCRIPT = 200
_COMMON_TOKENS = 3000
_CACHED_WORDS = 100_000


def _equivalent(character: str) -> str:
    """The plain spelling of a ligature, a full-width form or the like, and otherwise the character itself."""
    is_meaningful = unicodedata.decomposition(character).startswith(_MEANINGFUL_FORMS)
    if is_meaningful and character not in _ORDINAL_INDICATORS:
        return character
    return unicodedata.normalize("NFKC", character).strip() or character


class VocabularyCoverage:
    """`sources` has the source vocabulary of each model of an ensemble.

    A character is readable if every member can encode it. Words are judged by the first member's vocabulary.
    """

    def __init__(self, sources: Sequence[Vocabulary]) -> None:
        sources = [each.for_words for each in sources]
        self._sources, self._first = sources, sources[0]
        self._word_level = [each for each in sources if isinstance(each, vocabularies.WordVocabulary)]
        self._byte_ids = [{each.ids[byte] for byte in vocabularies.BYTE_PIECES if byte in each.ids} for each in sources]
        self._fallback_ids = {*self._byte_ids[0], self._first.special_ids.unk}
        self._readable, self._unreadable = {" ", WORD_MASK, INLINE_MASK}, set[str]()
        self.ids = functools.lru_cache(_CACHED_WORDS)(self._encode)
        self.no_break_spaces = "".join(space for space in NO_BREAK_SPACES if space in self._first.ids)

    @property
    def is_word_level(self) -> bool:
        """Whether the model has whole words for tokens, and reads and writes `<unk>` for the others."""
        return bool(self._word_level)

    def _encode(self, word: str) -> list[int]:
        return list(self._first.encode([word]).values.tolist())

    @functools.cached_property
    def _scripts_read_in_bytes(self) -> list[regex.Pattern[str]]:
        """A model of Chinese or Korean has learnt the rare characters of its own script through byte fallback."""
        pieces = self._first.pieces
        counts = {script: sum(bool(script.search(piece)) for piece in pieces) for script in _LARGE_SCRIPTS}
        return [script for script, count in counts.items() if count >= _MIN_PIECES_OF_A_SCRIPT]

    def _survives(self, character: str, vocabulary: Vocabulary, byte_ids: set[int]) -> bool:
        if isinstance(vocabulary, vocabularies.WordVocabulary):
            return character.isalnum() or character in vocabulary.ids or f" {character}" in vocabulary.ids
        ids = vocabulary.encode([character]).values.tolist()
        if vocabulary.special_ids.unk in ids:
            return False
        if isinstance(vocabulary, PromptedVocabulary):
            return True  # A language model has read so much that it knows the characters that it spells in bytes.
        if not byte_ids.isdisjoint(ids):
            return any(script.match(character) for script in self._scripts_read_in_bytes)
        is_invisible = unicodedata.category(character) in ("Cf", "Zs")
        return is_invisible or vocabulary.decode(ids).strip() in (character, _equivalent(character))

    def unreadable(self, text: str) -> set[str]:
        """The characters that would become `<unk>`, lose their meaning in normalization, or fall back to bytes."""
        others = set(text) - self._readable
        for character in others - self._unreadable:
            members = zip(self._sources, self._byte_ids, strict=True)
            survives = all(self._survives(character, *member) for member in members)
            (self._readable if survives else self._unreadable).add(character)
        return others & self._unreadable

    def unknown_words(self, text: str) -> Iterator[tuple[int, int]]:
        """The start and end of each word that a word-level model would read as `<unk>`."""
        for found in vocabularies.WORD.finditer(f" {text}") if self._word_level else ():
            if found[0].strip().isalnum() and any(found[0] not in each.ids for each in self._word_level):
                yield found.end() - 1 - len(found[0].strip()), found.end() - 1

    def plain_form(self, character: str) -> str | None:
        """A readable replacement for a quotation mark, a dash or a ligature, if there is one."""
        plain = _PLAIN_FORMS.get(character) or _equivalent(character)
        return None if character in _UNIT_SIGNS or self.unreadable(plain) else plain

    def is_word(self, word: str) -> bool:
        """Whether the word is a single token."""
        ids = self.ids(word)
        return len(ids) == 1 and ids[0] != self._first.special_ids.unk

    def is_common(self, word: str) -> bool:
        """Whether the word is a single token with a low id. Ids are roughly in order of frequency."""
        return self.is_word(word) and self.ids(word)[0] < _COMMON_TOKENS

    def needs_fallback(self, word: str) -> bool:
        """Whether the word's encoding has `<unk>` or a byte token."""
        return not self._fallback_ids.isdisjoint(self.ids(word))

    def surprisal(self, word: str) -> float:
        """An estimate of -log p(word): by Zipf's law, the sum of the logarithms of its tokens' frequency ranks."""
        fallback, byte_count = 2 * math.log(len(self._first)), len(self._byte_ids[0])
        return sum(
            fallback if token in self._fallback_ids else math.log(max(1, token - byte_count) + 10)
            for token in self.ids(word)
        )

    def piece_length(self, word: str) -> float:
        """Characters per token. The rarer a word was in the model's corpus, the shorter its pieces are."""
        return len(word) / max(1, len(self.ids(word)))
