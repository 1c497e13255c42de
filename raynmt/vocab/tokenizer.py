"""The interface of a tokenizer. To add one, subclass `Vocabulary` and enter it in `vocabulary.KINDS`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from raynmt.errors import InputError
from raynmt.models.ragged import Ragged

UNKNOWN_MARK = "\ufffa"  # Unicode reserves it for use inside a program.
_SENTENCES_AT_ONCE = 50_000


@dataclass(frozen=True)
class SpecialIds:
    """`bos` is None where the vocabulary has no token for the start of a sentence."""

    pad: int
    eos: int
    unk: int
    bos: int | None = None


class Vocabulary(ABC):
    """One side's tokenizer. It adds no special tokens, since the model's spec says which go around a sentence.

    A subclass is built from `stored` alone, the bytes of its one file, and raises a ValueError if they are damaged.
    `pieces` names every id, one for each row of the model's embedding. `tags` maps a name that a user may give as
    `tag` to the id that then starts the source. `languages` maps each target language of a multilingual model that
    raynmt trained to the id that asks for it. Text is never encoded as one of those, or as a special token.
    """

    suffix: ClassVar[str]
    """The suffix of the stored file, which identifies the subclass."""
    deletes_unknown: ClassVar[bool] = False
    """Whether `decode` silently drops the unknown token."""

    def __init__(self, stored: bytes, pieces: list[str], special_ids: SpecialIds, tags: Mapping[str, int]) -> None:
        self.stored, self.pieces, self.special_ids, self.tags = stored, pieces, special_ids, dict(tags)
        self.languages: dict[str, int] = {}
        self.ids = {piece: index for index, piece in enumerate(pieces)}

    def __len__(self) -> int:
        return len(self.pieces)

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return type(self), (self.stored,)

    @property
    def for_target(self) -> "Vocabulary":
        """The target's vocabulary, where both sides are stored in this one's file."""
        return self

    @property
    def for_words(self) -> "Vocabulary":
        """The vocabulary that encodes a word as it stands inside a sentence, with no part of a prompt."""
        return self

    def tag_id(self, tag: str) -> int:
        if tag not in self.tags:
            known = f"Its tags: {', '.join(self.tags)}." if self.tags else "It was trained without tags."
            raise InputError(f"The model's vocabulary has no tag {tag}. {known}")
        return self.tags[tag]

    def encode(self, sentences: Sequence[str], tag: str | None = None) -> Ragged:
        """`sentences` must have been through `storage.text.normalize`."""
        starts = range(0, max(1, len(sentences)), _SENTENCES_AT_ONCE)
        parts = [self._encode(sentences[start : start + _SENTENCES_AT_ONCE]) for start in starts]
        ids = Ragged(np.concatenate([p.values for p in parts]), np.concatenate([p.lengths for p in parts]))
        return ids if tag is None else ids.prepend(self.tag_id(tag))

    @property
    def suppressed_ids(self) -> list[int]:
        """The tokens that a search must never generate."""
        special = self.special_ids
        start = [] if special.bos is None or special.bos == special.eos else [special.bos]
        return [*start, special.pad, *self.tags.values(), *self.languages.values()]

    def decode_marking_unknown(self, ids: Sequence[int]) -> str:
        """As `decode`, with `UNKNOWN_MARK` wherever that would delete the unknown token."""
        return self.decode(ids)

    def halves(self) -> np.ndarray | None:
        """For subword sampling, [pieces, 2]: the two pieces that spell each one, or -1. None if no piece splits."""
        return None

    @abstractmethod
    def _encode(self, sentences: Sequence[str]) -> Ragged: ...

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str: ...
