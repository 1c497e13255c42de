"""Splitting text into a published tokenizer's ids, with the library that transformers uses for that family.

SentencePiece and tokenizers disagree on some untidy text, so neither can replace the other.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import sentencepiece

from raynmt.models.ragged import Ragged
from raynmt.vocab.tokenizer_record import SPACE_MARK, TokenizerRecord

if TYPE_CHECKING:
    import tokenizers


class Segmenter(Protocol):
    def encode(self, sentences: Sequence[str]) -> Ragged: ...

    def missing(self, sentence: str) -> list[str]:
        """The characters of this sentence that become the unknown token, after the tokenizer's own normalization."""

    def join(self, pieces: list[str]) -> str: ...


def parse_sentencepiece(model: bytes) -> Any:
    """SentencePiece's `ModelProto`, a class that protobuf creates at run time."""
    from sentencepiece import sentencepiece_model_pb2

    return sentencepiece_model_pb2.ModelProto.FromString(model)  # type: ignore[attr-defined]


def load_sentencepiece(model: bytes) -> sentencepiece.SentencePieceProcessor:
    if not model:  # SentencePiece would take this for no model at all, and log errors on every call.
        raise ValueError("its SentencePiece model is empty")
    try:
        return sentencepiece.SentencePieceProcessor(model_proto=model)
    except RuntimeError as error:
        raise ValueError("its SentencePiece model cannot be read") from error


class SentencePieceSegmenter:
    """SentencePiece's pieces, looked up in the model's own table: OPUS-MT and M2M100."""

    def __init__(self, record: TokenizerRecord) -> None:
        self._model = load_sentencepiece(record.sentencepiece)
        reserved = record.reserved()
        self._ids = {piece: index for index, piece in enumerate(record.pieces) if piece not in reserved}
        self._unk = record.pieces.index(record.unk)
        own_pieces = self._model.id_to_piece(list(range(len(self._model))))
        self._id_table = np.array([self._ids.get(piece, self._unk) for piece in own_pieces], np.int32)
        words = sorted((word.content for word in record.added_words), key=len, reverse=True)
        self._added_words = re.compile(f"({'|'.join(map(re.escape, words))})") if words else None

    def _pieces(self, sentence: str) -> list[str]:
        """A run of characters that SentencePiece does not know is one piece."""
        parts = self._added_words.split(sentence) if self._added_words else [sentence]
        pieces: list[str] = []
        for index, part in enumerate(parts):
            is_added_word = index % 2 == 1
            pieces += [part] if is_added_word else self._model.encode(part, out_type=str)
        return pieces

    def _look_up(self, sentence: str) -> list[int]:
        return [self._ids.get(piece, self._unk) for piece in self._pieces(sentence)]

    def encode(self, sentences: Sequence[str]) -> Ragged:
        if self._added_words:
            return Ragged.of([self._look_up(sentence) for sentence in sentences])
        own = Ragged.of(self._model.encode(list(sentences), num_threads=1))
        ids = Ragged(self._id_table[own.values], own.lengths)
        # A joint table may have a character that only the other side's SentencePiece model knows.
        for row in np.unique(own.rows()[own.values == self._model.unk_id()]):
            ids.values[ids.starts[row] : ids.starts[row] + ids.lengths[row]] = self._look_up(sentences[row])
        return ids

    def missing(self, sentence: str) -> list[str]:
        """Characters, and the rare whole piece that SentencePiece has and the table lacks."""
        missing = []
        for piece in self._pieces(sentence):
            if piece not in self._ids:
                is_unknown_run = self._model.piece_to_id(piece) == self._model.unk_id()
                missing += list(piece) if is_unknown_run else [piece]
        return missing

    def join(self, pieces: list[str]) -> str:
        return str(self._model.decode_pieces(pieces)).replace(SPACE_MARK, " ")


def build_tokenizer(record: TokenizerRecord, pieces: list[str]) -> tokenizers.Tokenizer:
    """The pipeline of transformers' T5Tokenizer (`unigram`) or NllbTokenizer (`bpe`), over these pieces."""
    from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

    unk = record.pieces.index(record.unk)
    normalizer_steps: list[normalizers.Normalizer] = (
        [normalizers.Precompiled(record.charsmap)] if record.charsmap else []
    )
    metaspace = pre_tokenizers.Metaspace(SPACE_MARK)
    if record.algorithm == "unigram":
        tokenizer = Tokenizer(models.Unigram([(piece, record.scores.get(piece, 0.0)) for piece in pieces], unk, False))
        split: pre_tokenizers.PreTokenizer = pre_tokenizers.WhitespaceSplit()
        if record.kept_spaces:
            split = pre_tokenizers.Split(Regex(rf"[^\S{record.kept_spaces}]+"), "removed")
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, metaspace])
    else:
        ids = {piece: index for index, piece in enumerate(pieces)}
        merges = [
            (left, right) for left, right in record.merges if left in ids and right in ids and left + right in ids
        ]
        tokenizer = Tokenizer(models.BPE(ids, merges, unk_token=pieces[unk], fuse_unk=True))
        tokenizer.pre_tokenizer = metaspace
        if normalizer_steps:
            normalizer_steps.append(normalizers.Replace(Regex(" {2,}"), " "))
    if normalizer_steps:
        tokenizer.normalizer = normalizers.Sequence(normalizer_steps)
    tokenizer.decoder = decoders.Metaspace(SPACE_MARK)
    tokenizer.add_tokens([AddedToken(**vars(word)) for word in record.added_words])
    return tokenizer


class TokenizersSegmenter:
    """A model of the tokenizers library: NLLB, T5 and MADLAD."""

    def __init__(self, record: TokenizerRecord) -> None:
        reserved = record.reserved()
        # Spaces become SPACE_MARK before the model sees the text, so no text can match a name that starts with one.
        pieces = [f" {piece}" if piece in reserved else piece for piece in record.pieces]
        self._tokenizer = build_tokenizer(record, pieces)
        self._characters = {piece for piece in pieces if len(piece) == 1}
        self._space_id = self._tokenizer.token_to_id(SPACE_MARK)
        self._has_added_words = bool(record.added_words)

    def _encode_whole(self, texts: Sequence[str]) -> Ragged:
        encodings = self._tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)
        return Ragged.of([encoding.ids for encoding in encodings])

    def encode(self, sentences: Sequence[str]) -> Ragged:
        """No piece spans a space, so each distinct word is encoded once, which is several times faster."""
        if self._has_added_words:
            return self._encode_whole(sentences)
        # A word keeps the space before it, since normalization treats a space and an accent after it as one.
        split = [sentence.replace(" ", "\n ").split("\n") for sentence in sentences]
        word_numbers: defaultdict[str, int] = defaultdict(itertools.count().__next__)  # A new word gets the next one.
        text = Ragged.of([list(map(word_numbers.__getitem__, words)) for words in split])
        by_word = self._encode_whole(list(word_numbers)).take(text.values)
        ids = Ragged(by_word.values, text.sums(by_word.lengths).astype(np.int64))

        # A word that ends in a space once it is normalized runs into the next, so its sentence is encoded whole.
        filled = np.flatnonzero(by_word.lengths)
        last_tokens = by_word.values[by_word.starts[filled] + by_word.lengths[filled] - 1]
        rows = np.unique(text.rows()[filled[last_tokens == self._space_id]])
        return ids.replace(rows, self._encode_whole([sentences[row] for row in rows])) if len(rows) else ids

    def missing(self, sentence: str) -> list[str]:
        if self._tokenizer.normalizer:
            sentence = self._tokenizer.normalizer.normalize_str(sentence)
        words = self._tokenizer.pre_tokenizer.pre_tokenize_str(sentence)
        return [character for word, _ in words for character in word if character not in self._characters]

    def join(self, pieces: list[str]) -> str:
        return "".join(pieces).replace(SPACE_MARK, " ")
