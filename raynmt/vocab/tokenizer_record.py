"""A published model's tokenizer as data, in one form for every family. It is stored as JSON."""

from dataclasses import dataclass, field
from typing import Literal

SPACE_MARK = "\u2581"
_SPARE_START = "<spare row "  # No piece of text holds a space.


def spare_piece(number: int) -> str:
    """The name of a row of the embedding for which the tokenizer has no token."""
    return f"{_SPARE_START}{number}>"


def is_spare(piece: str) -> bool:
    return piece.startswith(_SPARE_START)


@dataclass(frozen=True)
class AddedWord:
    """Text that is one token wherever it stands, from transformers' `add_tokens`. The flags are its `AddedToken`'s."""

    content: str
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool = True


@dataclass(frozen=True)
class TokenizerRecord:
    """Only `pieces` gives ids. Other fields refer to pieces by name, so that pieces can be added and removed."""

    algorithm: Literal["sentencepiece", "unigram", "bpe"]
    """What segments the text, as in transformers: SentencePiece itself, or a model of the tokenizers library."""
    pieces: list[str]
    """One for each row of the embedding."""
    pad: str
    eos: str
    unk: str
    special: list[str]
    """transformers' special tokens, with the three above."""
    codes: dict[str, str] = field(default_factory=dict)
    """Each language's code, such as `fra`, and its piece, such as `>>fra<<`."""
    code_format: str = "{}"
    needs_all_codes: bool = False
    """Whether transformers finds a language's id by its place in a fixed list."""
    related_codes: dict[str, str] = field(default_factory=dict)
    """The piece of each language that was added, and the piece from whose rows it starts."""
    added_words: list[AddedWord] = field(default_factory=list)
    clean_up_spaces: bool = False
    """transformers' `clean_up_tokenization_spaces`."""

    sentencepiece: bytes = b""
    """The SentencePiece model. Under the other algorithms it is kept, if there is one, only to be exported."""
    charsmap: bytes = b""
    """For `unigram` and `bpe`: SentencePiece's compiled normalization rules."""
    scores: dict[str, float] = field(default_factory=dict)
    merges: list[tuple[str, str]] = field(default_factory=list)
    kept_spaces: str = ""
    """For `unigram`, which splits words at any space: the no-break spaces that fine-tuning turned into tokens."""

    def reserved(self) -> set[str]:
        """The pieces that stand for no text."""
        return {*self.special, *self.codes.values(), *filter(is_spare, self.pieces)}

    def check(self) -> None:
        """Raise a ValueError if the parts do not fit together."""
        pieces = set(self.pieces)
        if len(pieces) != len(self.pieces):
            raise ValueError("a piece has two ids")
        named = [self.pad, self.eos, self.unk, *self.special, *self.codes.values()]
        named += [word.content for word in self.added_words]
        for piece in named:
            if piece not in pieces:
                raise ValueError(f"it has no id for {piece}")
        for left, right in self.merges:
            if left not in pieces or right not in pieces or left + right not in pieces:
                raise ValueError(f"it merges {left} and {right}, but lacks one of them or their result")
