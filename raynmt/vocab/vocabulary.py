"""raynmt's own vocabularies, lossless SentencePiece subwords or whole words, and saving and loading any kind."""

from __future__ import annotations

import hashlib
import itertools
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from raynmt.errors import InputError
from raynmt.models.ragged import BOS, EOS, PAD, UNK, Ragged
from raynmt.storage.location import Location
from raynmt.vocab.prompted import PromptedSource
from raynmt.vocab.published import PublishedVocabulary
from raynmt.vocab.segmenters import load_sentencepiece
from raynmt.vocab.tokenizer import SpecialIds, Vocabulary
from raynmt.vocab.tokenizer_record import SPACE_MARK

SPECIAL_PIECES = ("<s>", "<pad>", "</s>", "<unk>")
SPECIAL_IDS = SpecialIds(pad=PAD, eos=EOS, unk=UNK, bos=BOS)
BYTE_PIECES = tuple(f"<0x{byte:02X}>" for byte in range(256))  # The fallback for a character without a piece.
WORD = re.compile(r" ?\w+| ?[^\w\s]|\s")  # A word or a mark, with the space before it, so that text can be rebuilt.
_TAG_START, _LANGUAGE_START, _TAG_END = "<tag:", "<to:", ">"
_NEVER_IN_A_LINE = "\0\n\v\f\r"
_PLAIN_FILE_NAME = re.compile(r"\w[\w.-]*")


def tag_piece(tag: str) -> str:
    return f"{_TAG_START}{tag}{_TAG_END}"


def language_piece(code: str) -> str:
    return f"{_LANGUAGE_START}{code}{_TAG_END}"


def _ids_by_name(pieces: list[str], start: str) -> dict[str, int]:
    return {
        piece.removeprefix(start).removesuffix(_TAG_END): index
        for index, piece in enumerate(pieces)
        if piece.startswith(start) and piece.endswith(_TAG_END)
    }


class _LearntVocabulary(Vocabulary):
    """A vocabulary that raynmt learnt. Its pieces are the special ones, the tags, the languages, and then the rest."""

    def __init__(self, stored: bytes, pieces: list[str]) -> None:
        if tuple(pieces[: len(SPECIAL_PIECES)]) != SPECIAL_PIECES:
            raise ValueError("it does not start with the special pieces")
        super().__init__(stored, pieces, SPECIAL_IDS, _ids_by_name(pieces, _TAG_START))
        self.languages = _ids_by_name(pieces, _LANGUAGE_START)


class Subwords(_LearntVocabulary):
    suffix = ".model"

    def __init__(self, stored: bytes) -> None:
        self._model = load_sentencepiece(stored)
        super().__init__(stored, self._model.id_to_piece(list(range(len(self._model)))))
        if not all(piece in self.ids for piece in BYTE_PIECES):
            raise ValueError("it lacks the pieces for bytes")

    def _byte_ids(self, text: str) -> list[int]:
        return [self.ids[BYTE_PIECES[byte]] for byte in text.encode()]

    def _encode_words(self, words: list[str]) -> Ragged:
        # SentencePiece would read a literal SPACE_MARK as a space. So it is replaced by a line feed, which no
        # sentence holds, and the line feed's token is then replaced by the mark's bytes.
        rows = self._model.encode([word.replace(SPACE_MARK, "\n") for word in words], num_threads=1)
        (line_feed,), mark = self._byte_ids("\n"), self._byte_ids(SPACE_MARK)
        for index, word in enumerate(words):
            if SPACE_MARK in word:
                rows[index] = [part for token in rows[index] for part in (mark if token == line_feed else [token])]
        # An empty word stands between two spaces, and keeps the one before it.
        return Ragged.of([row or [self.ids[SPACE_MARK]] for row in rows])

    def _encode(self, sentences: Sequence[str]) -> Ragged:
        """No piece spans a space, so each distinct word is encoded once, which is several times faster."""
        words = itertools.chain.from_iterable(sentence.split(" ") for sentence in sentences if sentence)
        word_numbers: defaultdict[str, int] = defaultdict(itertools.count().__next__)  # A new word gets the next one.
        text = Ragged(
            np.fromiter(map(word_numbers.__getitem__, words), np.int64),
            np.array([sentence.count(" ") + 1 if sentence else 0 for sentence in sentences], np.int64),
        )
        tokens_by_word = self._encode_words(list(word_numbers)).take(text.values)
        return Ragged(tokens_by_word.values, text.sums(tokens_by_word.lengths).astype(np.int64))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._model.decode(list(ids)))

    @property
    def suppressed_ids(self) -> list[int]:
        """Bytes can spell any text, so a translation never needs the unknown token."""
        return [*super().suppressed_ids, self.special_ids.unk, *self._byte_ids(_NEVER_IN_A_LINE)]

    def halves(self) -> np.ndarray:
        """Each piece gets the split whose rarer half is most frequent. Lower ids are more frequent."""
        table = np.full((len(self), 2), -1, np.int32)
        first_learnt_piece = self.ids[BYTE_PIECES[-1]] + 1
        for index in range(first_learnt_piece, len(self)):
            piece = self.pieces[index]
            splits = [(self.ids.get(piece[:at], -1), self.ids.get(piece[at:], -1)) for at in range(1, len(piece))]
            possible = [split for split in splits if -1 not in split]
            if possible:
                table[index] = min(possible, key=max)
        return table


class WordVocabulary(_LearntVocabulary):
    suffix = ".json"

    def __init__(self, stored: bytes) -> None:
        pieces = json.loads(stored)
        if not isinstance(pieces, list) or not all(isinstance(piece, str) for piece in pieces):
            raise ValueError("it is not a list of words")
        super().__init__(stored, pieces)

    def _encode(self, sentences: Sequence[str]) -> Ragged:
        unk = self.special_ids.unk
        split = (WORD.findall(f" {sentence}") if sentence else [] for sentence in sentences)
        return Ragged.of([[self.ids.get(word, unk) for word in words] for words in split])

    def decode(self, ids: Sequence[int]) -> str:
        words = (" <unk>" if token == self.special_ids.unk else self.pieces[token] for token in ids)
        return "".join(words).removeprefix(" ")


KINDS: dict[str, Callable[[bytes], Vocabulary]] = {
    kind.suffix: kind for kind in (Subwords, WordVocabulary, PublishedVocabulary, PromptedSource)
}
"""Every kind of vocabulary that can be loaded, by its file's suffix."""


def _load(folder: Location, name: str) -> Vocabulary:
    kind = KINDS.get(posixpath.splitext(name)[1])
    if kind is None or not _PLAIN_FILE_NAME.fullmatch(name):
        raise InputError(
            f"{folder} names its vocabulary {name[:80]!r}, which is not a vocabulary file inside it. "
            "Copy the whole folder again."
        )
    try:
        return kind((folder / name).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{folder / name} is missing or damaged. Copy the whole folder again.") from error


@dataclass(frozen=True)
class Vocabularies:
    """The source's and the target's vocabulary, which have one file if the vocabulary is joint."""

    source: Vocabulary
    target: Vocabulary

    @property
    def joint(self) -> bool:
        return self.source.stored == self.target.stored

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.source.stored + self.target.stored).hexdigest()

    @property
    def file_names(self) -> list[str]:
        """The source's and the target's, as `save` writes them."""
        if self.joint:
            return [f"vocabulary{self.source.suffix}"] * 2
        return [f"source{self.source.suffix}", f"target{self.target.suffix}"]

    def save(self, folder: Location) -> list[str]:
        """Return the source's and the target's file names, for `load`."""
        source_name, target_name = self.file_names
        (folder / source_name).write_bytes(self.source.stored)
        if not self.joint:
            (folder / target_name).write_bytes(self.target.stored)
        return [source_name, target_name]

    @classmethod
    def load(cls, folder: Location, names: Sequence[str]) -> Vocabularies:
        source_name, target_name = names
        source = _load(folder, source_name)
        return cls(source, source.for_target if target_name == source_name else _load(folder, target_name))
