"""Reading a language model's tokenizer files into a `PromptedSource`, and writing them back."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import msgspec

from raynmt.errors import InputError
from raynmt.model_io.families.hf_tokenizers import Files, json_file
from raynmt.model_io.families.known_prompts import DEFAULT_PLAIN, PROMPT_FILE
from raynmt.model_io.repository import Repository
from raynmt.storage.records import JsonObject
from raynmt.vocab.chat_template import ChatTemplate
from raynmt.vocab.prompted import PromptedRecord, PromptedSource
from raynmt.vocab.tokenizer_record import AddedWord, spare_piece

if TYPE_CHECKING:
    import tokenizers

_TOKENIZER, _CONFIG = "tokenizer.json", "tokenizer_config.json"
# llama.cpp's converter reads the SentencePiece model, where there is one, and the two lists of tokens.
_OTHER_FILES = ("tokenizer.model", "added_tokens.json", "special_tokens_map.json")
FILES = (
    _TOKENIZER,
    *_OTHER_FILES,
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
    "chat_template.json",
    PROMPT_FILE,
)
_NAMED_TOKENS = ("bos_token", "eos_token", "unk_token", "pad_token", "sep_token", "cls_token", "mask_token")
_STALE_KEYS = ("name_or_path", "auto_map", "processor_class", "chat_template", "is_local", "local_files_only")
_TAG = re.compile(r"<.+>|\[.+\]")


@dataclass(frozen=True)
class _Token(AddedWord):
    special: bool = False


@dataclass(frozen=True)
class _NamedTemplate:
    name: str
    template: str


@dataclass(frozen=True)
class _TokenizerConfig:
    added_tokens_decoder: dict[str, _Token] = field(default_factory=dict)
    additional_special_tokens: list[str | _Token] | None = None
    extra_special_tokens: list[str | _Token] | dict[str, str | _Token] | None = None
    chat_template: str | list[_NamedTemplate] | None = None


@dataclass(frozen=True)
class _SubwordModel:
    unk_token: str | None = None
    unk_id: int | None = None


@dataclass(frozen=True)
class _TokenizerJson:
    model: _SubwordModel


@dataclass(frozen=True)
class _Ends:
    eos_token_id: int | list[int] | None = None


def _content(token: str | _Token) -> str:
    return token if isinstance(token, str) else token.content


def _tokenizer_json(repository: Repository) -> bytes:
    """An older model, such as ALMA, has only the files that transformers converts whenever it loads them."""
    if repository.has(_TOKENIZER) or not (repository.has("tokenizer.model") or repository.has("merges.txt")):
        return repository.read_bytes(_TOKENIZER)
    try:
        from transformers import AutoTokenizer
    except ModuleNotFoundError as error:
        raise InputError(
            f"{repository.name} has no {_TOKENIZER}. Install raynmt with its `transformers` extra, which makes one."
        ) from error
    try:
        converted = AutoTokenizer.from_pretrained(repository.folder, trust_remote_code=False, local_files_only=True)
        return str(converted.backend_tokenizer.to_str()).encode()
    except Exception as error:  # transformers raises many kinds.
        raise repository.damaged("the tokenizer", error) from error


def _load(repository: Repository, config: _TokenizerConfig) -> tuple[tokenizers.Tokenizer, bytes]:
    """The tokenizer and its JSON, with any tokens that only tokenizer_config.json lists."""
    import tokenizers

    stored = _tokenizer_json(repository)
    try:
        tokenizer = tokenizers.Tokenizer.from_buffer(stored)
    except Exception as error:  # The library raises nothing more specific.
        raise repository.damaged(_TOKENIZER, error) from error
    added = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    listed = {int(number): token for number, token in config.added_tokens_decoder.items() if number.isdecimal()}
    missing = [token for _, token in sorted(listed.items()) if token.content not in added]
    tokenizer.add_tokens([tokenizers.AddedToken(**vars(token)) for token in missing])
    return tokenizer, tokenizer.to_str().encode() if missing else stored


def _chat_template(repository: Repository, config: _TokenizerConfig) -> str | None:
    if repository.has("chat_template.jinja"):
        text = repository.read_bytes("chat_template.jinja").decode("utf-8-sig", "replace")
        return text.replace("\r\n", "\n")
    template = config.chat_template
    if template is None and repository.has("chat_template.json"):  # A multimodal model's processor has it.
        template = repository.read("chat_template.json", _TokenizerConfig).chat_template
    if isinstance(template, list):
        return next((each.template for each in template if each.name == "default"), None)
    return template


def _pieces(repository: Repository, ids: dict[str, int], rows: int, special: set[int]) -> list[str]:
    pieces = [spare_piece(index) for index in range(rows)]
    for piece, index in ids.items():
        if index < rows:
            pieces[index] = piece
        elif index not in special:  # Gemma 3's tokenizer has a token for images that its text model lacks.
            raise InputError(
                f"The tokenizer of {repository.name} does not fit its model: {piece} has the id {index}, but the "
                f"model has {rows} rows. Save the model with its own tokenizer."
            )
    return pieces


def _end_ids(repository: Repository, settings: Iterable[JsonObject]) -> list[int]:
    ends = (repository.parse("config.json", keys, _Ends).eos_token_id for keys in settings)
    return [token for each in ends if each is not None for token in (each if isinstance(each, list) else [each])]


def _start_ids(tokenizer: tokenizers.Tokenizer) -> tuple[int, ...]:
    """What the tokenizer's post-processor puts before a text."""
    tokenizer.no_padding()
    encoding = tokenizer.encode("a")
    return tuple(encoding.ids[: [*encoding.special_tokens_mask, 0].index(0)])


def read(repository: Repository, settings: Sequence[JsonObject], rows: int) -> PromptedSource:
    """`settings` are the model's configs, which name its end tokens. The prompt is not chosen yet."""
    keys = repository.read_optional("special_tokens_map.json")
    keys |= {key: value for key, value in repository.read_optional(_CONFIG).items() if value is not None}
    config = repository.parse(_CONFIG, keys, _TokenizerConfig)
    named_keys = repository.parse(
        _CONFIG, {key: keys[key] for key in _NAMED_TOKENS if keys.get(key)}, dict[str, str | _Token]
    )
    named = {key: _content(token) for key, token in named_keys.items()}
    tokenizer, stored = _load(repository, config)
    ids, jinja = tokenizer.get_vocab(), _chat_template(repository, config)

    extra = config.extra_special_tokens or []
    listed = [*(config.additional_special_tokens or []), *(extra.values() if isinstance(extra, dict) else extra)]
    listed += [*named.values(), *(token for token in config.added_tokens_decoder.values() if token.special)]
    declared = set(map(_content, listed))
    # Qwen3's `<think>` is not declared special, but it is markup of the chat all the same.
    special = {
        index
        for index, token in tokenizer.get_added_tokens_decoder().items()
        if token.special
        or token.content in declared
        or (_TAG.fullmatch(token.content) and token.content in (jinja or ""))
    }
    named_ids = {key: ids[piece] for key, piece in named.items() if ids.get(piece, rows) < rows}
    ends = [named_ids.get("eos_token", -1), *_end_ids(repository, settings)]
    ends = [token for token in dict.fromkeys(ends) if 0 <= token < rows]
    if repository.has(PROMPT_FILE):  # An export also lists the line feeds, which belong to its prompt.
        ends = ends[:1] + [token for token in ends[1:] if token in special]
    if not ends:
        raise repository.damaged(_CONFIG, "neither it nor config.json names the token that ends a text")
    model = msgspec.json.decode(stored, type=_TokenizerJson).model
    record = PromptedRecord(
        pieces=_pieces(repository, ids, rows, special),
        special=tuple(sorted(special)),
        pad=named_ids.get("pad_token", ends[0]),
        unknown=ids.get(model.unk_token or "", model.unk_id),
        start=_start_ids(tokenizer),
        ends=tuple(ends),
        chat_template=ChatTemplate(jinja, named, datetime.date.today()) if jinja else None,
        prompt=DEFAULT_PLAIN,
        encoded=None,
        other_files={name: repository.read_bytes(name) for name in _OTHER_FILES if repository.has(name)},
        tokenizer_json=msgspec.Raw(stored),
    )
    return PromptedSource.of(record)


def write(vocabulary: PromptedSource, original_config: JsonObject) -> Files:
    """The files, in a form that transformers 4 and 5 both read."""
    record = vocabulary.record
    config = {key: value for key, value in original_config.items() if key not in _STALE_KEYS}
    config = {key: value for key, value in config.items() if not key.endswith("_file")}
    # Under a class such as LlamaTokenizer, transformers 5 would replace the steps of tokenizer.json with its own.
    config |= {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": ["input_ids", "attention_mask"]}
    config["clean_up_tokenization_spaces"] = False
    if isinstance(config.get("extra_special_tokens"), list):  # transformers 4 takes only a mapping under this key.
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
    for key, token in (("eos_token", record.ends[0]), ("pad_token", record.pad)):
        config[key] = config.get(key) or record.pieces[token]
    if record.chat_template:
        config |= record.chat_template.special_tokens | {"chat_template": record.chat_template.jinja}
    files = {name: content for name, content in record.other_files.items() if name in _OTHER_FILES}
    return files | {_TOKENIZER: bytes(record.tokenizer_json), _CONFIG: json_file(config)}
