"""Text to token ids and back: SentencePiece subwords that lose nothing, or whole words."""

from __future__ import annotations

import hashlib
import itertools
import json
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import sentencepiece

from raynmt.errors import InputError
from raynmt.ragged import BOS, PAD, UNK, Ragged
from raynmt.storage import Location

SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")
WORD = re.compile(r" ?\w+| ?[^\w\s]|\s")  # A word or a mark, with the space before it, so that text can be rebuilt.
SPACE_MARK = "\u2581"
_SENTENCES_AT_ONCE = 50_000


def tag_piece(tag: str) -> str:
    return f"<tag:{tag}>"


class Vocabulary(ABC):
    """`stored` is the vocabulary's file. A tag or a special token is never read out of text."""

    suffix: str

    def __init__(self, stored: bytes, pieces: list[str]) -> None:
        self.stored, self.pieces = stored, pieces
        self.ids = {piece: index for index, piece in enumerate(pieces)}
        self.tags = {p[5:-1]: index for p, index in self.ids.items() if p.startswith("<tag:") and p.endswith(">")}

    def __len__(self) -> int:
        return len(self.pieces)

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return type(self), (self.stored,)

    def tag_id(self, tag: str) -> int:
        if tag not in self.tags:
            known = f"Its tags: {', '.join(self.tags)}." if self.tags else "It was trained without tags."
            raise InputError(f"The model's vocabulary has no tag {tag}. {known}")
        return self.tags[tag]

    def encode(self, sentences: Sequence[str], tag: str | None = None) -> Ragged:
        """`sentences` must have been through `text.normalize`."""
        starts = range(0, max(1, len(sentences)), _SENTENCES_AT_ONCE)
        parts = [self._encode(sentences[start : start + _SENTENCES_AT_ONCE]) for start in starts]
        ids = Ragged(np.concatenate([p.values for p in parts]), np.concatenate([p.lengths for p in parts]))
        return ids if tag is None else ids.prepend(self.tag_id(tag))

    @property
    def suppressed_ids(self) -> list[int]:
        """Tokens that a translation never holds."""
        return [BOS, PAD, *self.tags.values()]

    @abstractmethod
    def _encode(self, sentences: Sequence[str]) -> Ragged: ...

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str: ...


class Subwords(Vocabulary):
    suffix = ".model"

    def __init__(self, stored: bytes) -> None:
        self._model = sentencepiece.SentencePieceProcessor(model_proto=stored)
        super().__init__(stored, self._model.id_to_piece(list(range(len(self._model)))))

    def _bytes(self, text: str) -> list[int]:
        return [self.ids[f"<0x{byte:02X}>"] for byte in text.encode()]

    def _spell(self, words: list[str]) -> Ragged:
        # SentencePiece would read its own mark for a space as a space. So the mark goes in as a line feed,
        # which no sentence holds, and comes out as its bytes.
        rows = self._model.encode([word.replace(SPACE_MARK, "\n") for word in words], num_threads=1)
        for index, word in enumerate(words):
            if SPACE_MARK in word:
                (feed,), mark = self._bytes("\n"), self._bytes(SPACE_MARK)
                rows[index] = [part for token in rows[index] for part in (mark if token == feed else [token])]
        return Ragged.of([row or [self.ids[SPACE_MARK]] for row in rows])

    def _encode(self, sentences: Sequence[str]) -> Ragged:
        """No piece spans a space, so each distinct word is spelt once, which is several times faster."""
        words = [word for sentence in sentences if sentence for word in sentence.split(" ")]
        numbers: defaultdict[str, int] = defaultdict(itertools.count().__next__)
        text = Ragged(
            np.fromiter(map(numbers.__getitem__, words), np.int64, len(words)),
            np.array([sentence.count(" ") + bool(sentence) for sentence in sentences], np.int64),
        )
        spelt = self._spell(list(numbers)).take(text.values)
        return Ragged(spelt.values, text.sums(spelt.lengths).astype(np.int64))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._model.decode(list(ids)))

    @property
    def suppressed_ids(self) -> list[int]:
        return [*super().suppressed_ids, UNK, *self._bytes("\0\n\v\f\r")]

    def halves(self) -> np.ndarray:
        """[pieces, 2]: the two likeliest pieces that spell each one, or -1 where there are none."""
        table = np.full((len(self), 2), -1, np.int32)
        for index in range(self._bytes("\x7f")[0] + 129, len(self)):
            piece = self.pieces[index]
            cuts = [(self.ids.get(piece[:at], -1), self.ids.get(piece[at:], -1)) for at in range(1, len(piece))]
            table[index] = min((cut for cut in cuts if min(cut) >= 0), key=max, default=(-1, -1))
        return table


class Words(Vocabulary):
    suffix = ".json"

    def __init__(self, stored: bytes) -> None:
        super().__init__(stored, json.loads(stored))

    def _encode(self, sentences: Sequence[str]) -> Ragged:
        return Ragged.of([[self.ids.get(word, UNK) for word in WORD.findall(f" {s}")] if s else [] for s in sentences])

    def decode(self, ids: Sequence[int]) -> str:
        return "".join(" <unk>" if token == UNK else self.pieces[token] for token in ids).removeprefix(" ")


@dataclass(frozen=True)
class Vocabularies:
    """Both sides' vocabularies, which are one object when they are joint."""

    source: Vocabulary
    target: Vocabulary

    @property
    def joint(self) -> bool:
        return self.source.stored == self.target.stored

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.source.stored + self.target.stored).hexdigest()

    def save(self, folder: Location) -> list[str]:
        """Return the source's and the target's file names, for `load`."""
        stems = ("vocabulary", "vocabulary") if self.joint else ("source", "target")
        names = [stem + self.source.suffix for stem in stems]
        for name, vocabulary in dict(zip(names, (self.source, self.target), strict=True)).items():
            (folder / name).write_bytes(vocabulary.stored)
        return names

    @classmethod
    def load(cls, folder: Location, names: Sequence[str]) -> Vocabularies:
        loaded = {}
        for name in set(names):
            try:
                loaded[name] = (Words if name.endswith(Words.suffix) else Subwords)((folder / name).read_bytes())
            except (OSError, RuntimeError, ValueError) as error:
                raise InputError(f"{folder / name} is missing or damaged. Copy the whole folder again.") from error
        return cls(loaded[names[0]], loaded[names[1]])
