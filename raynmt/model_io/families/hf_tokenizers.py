"""Converting transformers' tokenizer files to and from a `TokenizerRecord`. Each family says which files it has."""

from __future__ import annotations

import base64
import dataclasses
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from raynmt.errors import InputError
from raynmt.model_io.repository import Repository
from raynmt.storage.location import json_text
from raynmt.storage.records import JsonObject
from raynmt.vocab.published import PublishedVocabulary
from raynmt.vocab.segmenters import build_tokenizer, load_sentencepiece
from raynmt.vocab.tokenizer_record import AddedWord, TokenizerRecord, is_spare, spare_piece

Files = dict[str, bytes]
_SPECIAL_TOKEN_KEYS = ("bos_token", "eos_token", "unk_token", "pad_token", "sep_token", "cls_token", "mask_token")
# Keys of tokenizer_config.json that an export must not pass on: paths on the author's disk, and lists of tokens.
_STALE_KEYS = {"name_or_path", "source_spm", "target_spm", "vocab", "auto_map"}
_STALE_KEYS |= {"added_tokens_decoder", "additional_special_tokens", "extra_special_tokens"}


@dataclass(frozen=True)
class _Token(AddedWord):
    special: bool = False
    id: int = -1


@dataclass(frozen=True)
class _TokenSettings:
    """The keys of tokenizer_config.json and special_tokens_map.json that name tokens."""

    added_tokens_decoder: dict[str, _Token] = field(default_factory=dict)
    additional_special_tokens: list[str | _Token] | None = None
    extra_special_tokens: list[str | _Token] | dict[str, str | _Token] | None = None
    clean_up_tokenization_spaces: bool | None = None


@dataclass(frozen=True)
class _Normalizer:
    precompiled_charsmap: str | None = None
    normalizers: list[_Normalizer] = field(default_factory=list)


@dataclass(frozen=True)
class _SubwordModel:
    vocab: dict[str, int] | list[tuple[str, float]]
    merges: list[str | tuple[str, str]] = field(default_factory=list)


@dataclass(frozen=True)
class _TokenizerJson:
    model: _SubwordModel
    added_tokens: list[_Token] = field(default_factory=list)
    normalizer: _Normalizer | None = None


@dataclass
class TokenizerBuilder:
    """A tokenizer that is being read: the ids so far, and the fields of its record that define the segmentation."""

    algorithm: Literal["sentencepiece", "unigram", "bpe"]
    ids: dict[str, int]
    sentencepiece: bytes = b""
    charsmap: bytes = b""
    scores: dict[str, float] = field(default_factory=dict)
    merges: list[tuple[str, str]] = field(default_factory=list)
    added: list[_Token] = field(default_factory=list)

    def append_special(self, pieces: Iterable[str]) -> None:
        """Mark these pieces as special tokens, and give the next free ids to those that have none."""
        next_id = max(self.ids.values(), default=-1) + 1
        for piece in pieces:
            if piece not in self.ids:
                self.ids[piece], next_id = next_id, next_id + 1
            self.added.append(_Token(piece, special=True, id=self.ids[piece]))


def _content(token: str | _Token) -> str:
    return token if isinstance(token, str) else token.content


def read_sentencepiece(repository: Repository, file: str) -> bytes:
    model = repository.read_bytes(file)
    try:
        load_sentencepiece(model)
    except ValueError as error:
        raise repository.damaged(file, "it is not a SentencePiece model") from error
    return model


def merges_by_rank(pieces: list[str]) -> list[tuple[str, str]]:
    """A merge list for SentencePiece's BPE, which merges any two neighbours that form a piece, earlier pieces first."""
    known = set(pieces)
    splits = ((piece[:at], piece[at:]) for piece in pieces for at in range(1, len(piece)))
    return [(left, right) for left, right in splits if left in known and right in known]


def read_tokenizer_json(
    repository: Repository, algorithm: Literal["unigram", "bpe"], sentencepiece_file: str
) -> TokenizerBuilder:
    """Like transformers, this takes only the pieces and the normalization rules. The family fixes the other steps.

    The SentencePiece model, if the repository has one too, is kept only to be exported.
    """
    content = repository.read("tokenizer.json", _TokenizerJson)
    vocab = content.model.vocab
    if isinstance(vocab, dict) != (algorithm == "bpe"):
        raise repository.damaged("tokenizer.json", f"this family's tokenizer is a {algorithm} model, and it is not")
    builder = TokenizerBuilder(algorithm, {}, added=content.added_tokens)
    if isinstance(vocab, dict):
        builder.ids = vocab
        for merge in content.model.merges:
            left, right = merge.partition(" ")[::2] if isinstance(merge, str) else merge
            builder.merges.append((left, right))
    else:
        builder.ids, builder.scores = {piece: index for index, (piece, _) in enumerate(vocab)}, dict(vocab)
    for step in [content.normalizer, *content.normalizer.normalizers] if content.normalizer else []:
        if step.precompiled_charsmap:
            try:
                builder.charsmap = base64.b64decode(step.precompiled_charsmap)
            except ValueError as error:
                raise repository.damaged("tokenizer.json", error) from error
    if repository.has(sentencepiece_file):
        builder.sentencepiece = read_sentencepiece(repository, sentencepiece_file)
    return builder


def build_record(
    repository: Repository, builder: TokenizerBuilder, rows: int, defaults: Mapping[str, str]
) -> TokenizerRecord:
    """Add the tokens that the repository's other files name, and a spare piece for each row that is left over.

    `defaults` has the family's special tokens, such as `pad_token`, for a tokenizer that does not name its own.
    """
    file = "tokenizer_config.json"
    keys = repository.read_optional("special_tokens_map.json")
    keys |= {key: value for key, value in repository.read_optional(file).items() if value is not None}
    settings = repository.parse(file, keys, _TokenSettings)
    named_keys = {key: keys[key] for key in _SPECIAL_TOKEN_KEYS if keys.get(key)}
    named = {key: _content(token) for key, token in repository.parse(file, named_keys, dict[str, str | _Token]).items()}
    named = dict(defaults) | named
    extra = settings.extra_special_tokens if isinstance(settings.extra_special_tokens, list) else []
    listed = [_content(token) for token in (*(settings.additional_special_tokens or []), *extra)]

    added: dict[str, _Token] = {}
    if repository.has("added_tokens.json"):
        stored_ids = repository.read("added_tokens.json", dict[str, int])
        added |= {piece: _Token(piece, id=index) for piece, index in stored_ids.items()}
    for number, token in settings.added_tokens_decoder.items():
        added[token.content] = dataclasses.replace(token, id=int(number) if number.isdecimal() else -1)
    added |= {token.content: token for token in builder.added}
    for token in added.values():
        builder.ids.setdefault(token.content, token.id)
    builder.append_special([*listed, *named.values()])
    special = {token.content for token in (*added.values(), *builder.added) if token.special}

    pieces = [spare_piece(index) for index in range(rows)]
    for piece, index in builder.ids.items():
        if index >= rows and piece in special:
            continue  # Such as a mask token that the model never had.
        if not 0 <= index < rows or not is_spare(pieces[index]):
            problem = f"which {pieces[index]} has too" if 0 <= index < rows else f"but the model has {rows} rows"
            raise InputError(
                f"The tokenizer of {repository.name} does not fit its model: {piece} has the id {index}, {problem}. "
                "Save the model with its own tokenizer."
            )
        pieces[index] = piece
    words = [token for token in added.values() if token.content not in special]
    return TokenizerRecord(
        builder.algorithm,
        pieces,
        pad=named["pad_token"],
        eos=named["eos_token"],
        unk=named["unk_token"],
        special=[piece for piece in pieces if piece in special],
        added_words=[AddedWord(w.content, w.single_word, w.lstrip, w.rstrip, w.normalized) for w in words],
        # transformers leaves this out for a BPE model of the tokenizers library, whatever the file says.
        clean_up_spaces=bool(settings.clean_up_tokenization_spaces) and builder.algorithm != "bpe",
        sentencepiece=builder.sentencepiece,
        charsmap=builder.charsmap,
        scores=builder.scores,
        merges=builder.merges,
    )


def with_language_codes(record: TokenizerRecord, code_format: str, pattern: str) -> TokenizerRecord:
    """Record as language codes the pieces that have `code_format` around a match of the regex `pattern`."""
    before, after = code_format.split("{}")
    matcher = re.compile(f"{re.escape(before)}({pattern}){re.escape(after)}")
    codes = {match[1]: piece for piece in record.pieces if (match := matcher.fullmatch(piece))}
    return dataclasses.replace(record, codes=codes, code_format=code_format)


def vocabulary_of(repository: Repository, record: TokenizerRecord) -> PublishedVocabulary:
    try:
        vocabulary = PublishedVocabulary.of(record)
    except ValueError as error:
        raise repository.damaged("the tokenizer", error) from error
    vocabulary.encode(["A damaged tokenizer fails here, and not when the model is first used."])
    return vocabulary


def json_file(value: object) -> bytes:
    return json_text(value).encode()


def token_pieces(record: TokenizerRecord) -> list[str]:
    """The pieces without the spare rows at their end, for which transformers' tokenizers have no token."""
    pieces = list(record.pieces)
    while is_spare(pieces[-1]):
        pieces.pop()
    return pieces


def write_config(record: TokenizerRecord, original: JsonObject, changes: JsonObject) -> Files:
    """tokenizer_config.json, in the form that transformers 4 and 5 both read."""
    tokens = [_Token(piece, normalized=False, special=True) for piece in record.special]
    tokens += [_Token(**vars(word)) for word in record.added_words]
    ids = {piece: index for index, piece in enumerate(record.pieces)}
    config = {key: value for key, value in original.items() if key not in _STALE_KEYS and not key.endswith("_file")}
    config |= {"pad_token": record.pad, "eos_token": record.eos, "unk_token": record.unk}
    config["clean_up_tokenization_spaces"] = record.clean_up_spaces
    config["added_tokens_decoder"] = {
        str(ids[token.content]): {key: value for key, value in vars(token).items() if key != "id"}
        for token in sorted(tokens, key=lambda token: ids[token.content])
    }
    named = {record.pad, record.eos, record.unk, "<s>", "<mask>"}
    config["additional_special_tokens"] = [piece for piece in record.special if piece not in named]
    return {"tokenizer_config.json": json_file(config | changes)}


def write_tokenizer_json(record: TokenizerRecord, template: list[str]) -> Files:
    """`template` is what the tokenizer makes of a sentence `$A`, such as `["eng_Latn", "$A", "</s>"]`."""
    from tokenizers import processors  # Every training rank imports this module, and only an export needs it.

    tokenizer = build_tokenizer(record, token_pieces(record))
    tokenizer.add_special_tokens(record.special)
    around = [(piece, record.pieces.index(piece)) for piece in template if piece != "$A"]
    tokenizer.post_processor = processors.TemplateProcessing(single=template, special_tokens=around)
    return {"tokenizer.json": tokenizer.to_str().encode()}
