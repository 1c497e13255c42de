"""What a model's vocabulary covers: which characters it can read, and which words it knows."""

import functools
import unicodedata
from collections.abc import Iterator, Sequence

import regex

from raynmt.translation.text.words import MARK, SLOT
from raynmt.vocab import vocabulary as vocabularies
from raynmt.vocab.tokenizer import Vocabulary

_PLAIN_FORMS = (
    dict.fromkeys("‘’‚‛`´ʼ", "'")
    | dict.fromkeys("“”„‟«»", '"')
    | dict.fromkeys("‐‑‒–", "-")
    | dict.fromkeys("—―", " - ")
)
# Unicode's names for the compatibility forms whose plain form says something else, as `m2` does for `m²`.
_MEANINGFUL_FORMS = ("<super>", "<sub>", "<fraction>", "<circle>", "<font>")
_ORDINAL_INDICATORS = "ºª"
_UNIT_SIGNS = "µºª"  # A model would not write these again, having read μ, o or a.
_LARGE_SCRIPTS = [regex.compile(r"\p{Han}"), regex.compile(r"\p{Hangul}")]
_FEWEST_PIECES_OF_A_SCRIPT = 200
_COMMON_TOKENS = 3000
_REMEMBERED_WORDS = 100_000


def _equivalent(character: str) -> str:
    """The plain spelling of a ligature, a full-width form or the like, and otherwise the character itself."""
    is_meaningful = unicodedata.decomposition(character).startswith(_MEANINGFUL_FORMS)
    if is_meaningful and character not in _ORDINAL_INDICATORS:
        return character
    return unicodedata.normalize("NFKC", character).strip() or character


class Coverage:
    """An ensemble can read what all its members can. It knows the words that its first member knows."""

    def __init__(self, sources: Sequence[Vocabulary]) -> None:
        self._sources, self._first = sources, sources[0]
        self._word_level = [each for each in sources if isinstance(each, vocabularies.WordVocabulary)]
        self._byte_ids = [{each.ids.get(piece, -1) for piece in vocabularies.BYTE_PIECES} for each in sources]
        self._readable, self._unreadable = {" ", SLOT, MARK}, set[str]()
        self.ids = functools.lru_cache(_REMEMBERED_WORDS)(self._encode)

    @property
    def is_word_level(self) -> bool:
        """Whether the model has whole words for tokens, and reads and writes `<unk>` for the others."""
        return bool(self._word_level)

    def _encode(self, word: str) -> list[int]:
        return list(self._first.encode([word]).values.tolist())

    @functools.cached_property
    def _scripts_read_in_bytes(self) -> list[regex.Pattern[str]]:
        """A model of Chinese or Korean learns the rare characters of its own script from their bytes."""
        pieces = self._first.pieces
        counts = {script: sum(bool(script.search(piece)) for piece in pieces) for script in _LARGE_SCRIPTS}
        return [script for script, count in counts.items() if count >= _FEWEST_PIECES_OF_A_SCRIPT]

    def _survives(self, character: str, vocabulary: Vocabulary, byte_ids: set[int]) -> bool:
        if isinstance(vocabulary, vocabularies.WordVocabulary):
            return character.isalnum() or character in vocabulary.ids or f" {character}" in vocabulary.ids
        ids = vocabulary.encode([character]).values.tolist()
        if vocabulary.special_ids.unk in ids:
            return False
        if not byte_ids.isdisjoint(ids):
            return any(script.match(character) for script in self._scripts_read_in_bytes)
        is_invisible = unicodedata.category(character) in ("Cf", "Zs")
        return is_invisible or vocabulary.decode(ids).strip() in (character, _equivalent(character))

    def unreadable(self, text: str) -> set[str]:
        """The characters that would be `<unk>`, would change their meaning, or are bytes that the model never met."""
        others = set(text) - self._readable
        for character in others - self._unreadable:
            members = zip(self._sources, self._byte_ids, strict=True)
            survives = all(self._survives(character, *member) for member in members)
            (self._readable if survives else self._unreadable).add(character)
        return others & self._unreadable

    def unknown_words(self, text: str) -> Iterator[tuple[int, int]]:
        """Where a word-level model would read `<unk>` for a word."""
        for found in vocabularies.WORD.finditer(f" {text}") if self._word_level else ():
            if found[0].strip().isalnum() and any(found[0] not in each.ids for each in self._word_level):
                yield found.end() - 1 - len(found[0].strip()), found.end() - 1

    def plain_form(self, character: str) -> str | None:
        """A spelling that the model can read of a quotation mark, a dash or a ligature, if there is one."""
        plain = _PLAIN_FORMS.get(character) or _equivalent(character)
        return None if character in _UNIT_SIGNS or self.unreadable(plain) else plain

    def is_word(self, word: str) -> bool:
        """Whether one token spells it."""
        ids = self.ids(word)
        return len(ids) == 1 and ids[0] != self._first.special_ids.unk

    def is_common(self, word: str) -> bool:
        """Ids are roughly in order of frequency."""
        return self.is_word(word) and self.ids(word)[0] < _COMMON_TOKENS

    def piece_length(self, word: str) -> float:
        """Characters for each token. The rarer a word was in the model's corpus, the shorter its pieces are."""
        return len(word) / max(1, len(self.ids(word)))
