"""A published model's tokenizer. It gives transformers' ids, except that text never becomes a special token."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import msgspec

from raynmt.errors import DamagedFile
from raynmt.models.ragged import Ragged
from raynmt.vocab.segmenters import Segmenter, SentencePieceSegmenter, TokenizersSegmenter
from raynmt.vocab.tokenizer import UNKNOWN_MARK, SpecialIds, Vocabulary
from raynmt.vocab.tokenizer_record import TokenizerRecord

# What transformers' `clean_up_tokenization_spaces` replaces, in its order.
_CLEAN_UPS = {f" {mark}": mark for mark in ".?!,"} | {" ' ": "'"}
_CLEAN_UPS |= {f" {ending}": ending for ending in ("n't", "'m", "'s", "'ve", "'re")}


class PublishedVocabulary(Vocabulary):
    """It has no tags: the codes of its languages go into the model's spec, as prefixes."""

    suffix = ".tokenizer"
    deletes_unknown = True

    def __init__(self, stored: bytes) -> None:
        try:
            self.record = record = msgspec.json.decode(stored, type=TokenizerRecord)
        except msgspec.DecodeError as error:
            raise ValueError(str(error)) from error
        record.check()
        pad, eos, unk = (record.pieces.index(piece) for piece in (record.pad, record.eos, record.unk))
        super().__init__(stored, record.pieces, SpecialIds(pad, eos, unk), tags={})
        self._reserved_ids = {self.ids[piece] for piece in record.reserved()}

    @classmethod
    def of(cls, record: TokenizerRecord) -> PublishedVocabulary:
        return cls(msgspec.json.encode(record))

    @cached_property
    def segmenter(self) -> Segmenter:
        """Built on first use, since NLLB's takes seconds, and most actors never see text."""
        kind = SentencePieceSegmenter if self.record.algorithm == "sentencepiece" else TokenizersSegmenter
        try:
            return kind(self.record)
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # The tokenizers library raises nothing more specific.
            raise DamagedFile(f"The model's tokenizer is damaged: {error}. Copy or download it again.") from error

    def _encode(self, sentences: Sequence[str]) -> Ragged:
        return self.segmenter.encode(sentences)

    def decode(self, ids: Sequence[int]) -> str:
        """As transformers decodes with `skip_special_tokens`, which also leaves out the unknown token."""
        return self._join([self.pieces[token] for token in ids if token not in self._reserved_ids])

    def decode_marking_unknown(self, ids: Sequence[int]) -> str:
        unk = self.special_ids.unk
        kept = (token for token in ids if token == unk or token not in self._reserved_ids)
        return self._join([UNKNOWN_MARK if token == unk else self.pieces[token] for token in kept])

    def _join(self, pieces: list[str]) -> str:
        text = self.segmenter.join(pieces)
        if self.record.clean_up_spaces:
            for spaced, clean in _CLEAN_UPS.items():
                text = text.replace(spaced, clean)
        return text.strip()

    @property
    def suppressed_ids(self) -> list[int]:
        """The unknown token is not among them, so that a raw search gives the same result as transformers."""
        return sorted(self._reserved_ids - {self.special_ids.eos, self.special_ids.unk})
