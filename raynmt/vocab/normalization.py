"""Editing a published tokenizer's normalization rules, so that they preserve the characters of a corpus.

These tokenizers apply SentencePiece's `nmt_nfkc` rules, which turn `m²` into `m2`, a Chinese comma into a Latin one,
and joiners and no-break spaces into spaces. A model cannot learn to generate a character that it never sees.
"""

import dataclasses
import re
from collections.abc import Iterable
from typing import Any

import sentencepiece

from raynmt.vocab.segmenters import parse_sentencepiece
from raynmt.vocab.tokenizer_record import SPACE_MARK, TokenizerRecord

_NO_BREAK_SPACES = "\xa0\u2007\u202f"
# Normalizing these changes neither meaning nor spelling.
_ARTEFACT = re.compile(
    rf"[^\S{_NO_BREAK_SPACES}]"  # Spaces at which a line may break.
    rf"|[\x00-\x1f\x7f-\x9f\ufeff\ufffd{SPACE_MARK}]"  # Controls, BOM, U+FFFD, and SentencePiece's space symbol.
    r"|[\ufb00-\ufb06\ufb50-\ufdef\ufe70-\ufefc]"  # Latin ligatures and Arabic letter shapes, as copied from a PDF.
)


def _spec(charsmap: bytes = b"") -> Any:
    """SentencePiece's `NormalizerSpec`, with these compiled rules and no handling of spaces."""
    spec = parse_sentencepiece(b"").normalizer_spec
    spec.precompiled_charsmap = charsmap
    spec.add_dummy_prefix = spec.escape_whitespaces = spec.remove_extra_whitespaces = False
    return spec


def _charsmap(record: TokenizerRecord) -> bytes:
    if record.algorithm == "sentencepiece":
        return bytes(parse_sentencepiece(record.sentencepiece).normalizer_spec.precompiled_charsmap)
    return record.charsmap


def _splitting_spaces(record: TokenizerRecord, characters: set[str]) -> set[str]:
    """The no-break spaces in `characters` that T5's pre-tokenizer drops, whatever the normalization rules are."""
    return (characters & set(_NO_BREAK_SPACES)) - set(record.kept_spaces) if record.algorithm == "unigram" else set()


def altered_characters(record: TokenizerRecord, sentences: Iterable[str]) -> set[str]:
    """The characters of this text whose meaning or spelling the tokenizer's normalization would change."""
    characters: set[str] = set()
    for sentence in sentences:
        characters.update(sentence)
    altered = _splitting_spaces(record, characters)
    if charsmap := _charsmap(record):
        normalizer = sentencepiece.SentencePieceNormalizer(normalizer_spec=_spec(charsmap))
        altered |= {each for each in characters if not _ARTEFACT.match(each) and normalizer.Normalize(each) != each}
    return altered


def preserving(record: TokenizerRecord, characters: set[str]) -> TokenizerRecord:
    """The record without the normalization rules that apply to any of these characters."""
    kept_spaces = record.kept_spaces + "".join(sorted(_splitting_spaces(record, characters)))
    record = dataclasses.replace(record, kept_spaces=kept_spaces)
    if not characters or not (charsmap := _charsmap(record)):
        return record
    sentencepiece.set_min_log_level(2)  # It would print its progress.
    rules = sentencepiece.SentencePieceNormalizer(normalizer_spec=_spec(charsmap)).Decompile()
    kept_rules = [(before, after) for before, after in rules if characters.isdisjoint(before)]
    compiled = _spec()
    if kept_rules:
        compiled.ParseFromString(
            sentencepiece.SentencePieceNormalizer(norm_map=kept_rules).serialized_normalizer_spec()
        )
    if record.charsmap:
        record = dataclasses.replace(record, charsmap=compiled.precompiled_charsmap)
    if record.sentencepiece:
        model = parse_sentencepiece(record.sentencepiece)
        model.normalizer_spec.name = "user_defined"
        model.normalizer_spec.precompiled_charsmap = compiled.precompiled_charsmap
        record = dataclasses.replace(record, sentencepiece=model.SerializeToString(deterministic=True))
    return record
