"""The options of reading a corpus, and how the user sets them, so that a reader's advice can be pasted as it is.

A corpus is named by a config key (`data.train`), a flag (`--glossary`) or an argument in Python (`glossary=`).
Each of these is an `Origin`. Readers ask it how to spell a setting, and get None if the user has no such setting.
"""

import abc
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import pydantic

from raynmt.config.corpus_keys import CORPUS_FORMS, CORPUS_KEYS, Corpus, DataConfig, ValidationSet
from raynmt.config.yaml_text import parse_yaml
from raynmt.errors import InputError, shell_override, shell_quote
from raynmt.storage.location import PathLike


@dataclass(frozen=True)
class Origin(abc.ABC):
    """Where the user named a corpus."""

    name: str

    @abc.abstractmethod
    def set_corpus(self, corpus: object) -> str:
        """How to name another corpus in this place. `corpus` is a JSON value, such as `{file, columns}`."""

    def set_languages(self, languages: dict[str, str]) -> str | None:
        """How to set `source_lang`, `target_lang` or both, which are the keys of `languages`."""
        return None

    @property
    def language_options(self) -> str | None:
        """The names of the two options that set the languages."""
        return None

    def option_name(self, option: str) -> str | None:
        """The name under which the user sets `encoding`, `keep_unconfirmed` or `check_text`."""
        return None

    def set_option(self, option: str, value: object) -> str | None:
        name = self.option_name(option)
        return name and shell_override(name, value)


@dataclass(frozen=True)
class ConfigKey(Origin):
    """A key such as `data.train` or `data.extra.0.corpus`.

    `bare_entry` is set for an entry of `data.valid_sets` in the short form, which has no place for languages.
    """

    bare_entry: ValidationSet | None = None

    def set_corpus(self, corpus: object) -> str:
        return shell_override(self.name, corpus)

    def set_languages(self, languages: dict[str, str]) -> str:
        if self.bare_entry is not None:
            return shell_override(self.name, self.bare_entry.model_dump(exclude_none=True) | languages)
        section = self.name.removesuffix(".corpus") if self.name.endswith(".corpus") else "data"
        return " ".join(shell_override(f"{section}.{option}", code) for option, code in languages.items())

    @property
    def language_options(self) -> str:
        is_entry = self.name.startswith(("data.extra.", "data.valid_sets."))
        return "this entry's source_lang and target_lang" if is_entry else "data.source_lang and data.target_lang"

    def option_name(self, option: str) -> str:
        return f"data.{option}"


@dataclass(frozen=True)
class Flag(Origin):
    """A flag such as `--test-set`. `has_language_flags` says whether `--source-lang` and `--target-lang` apply."""

    has_language_flags: bool = False

    def set_corpus(self, corpus: object) -> str:
        return shell_override(self.name, corpus)

    def set_languages(self, languages: dict[str, str]) -> str | None:
        flags = (f"--{option.replace('_', '-')} {shell_quote(code)}" for option, code in languages.items())
        return " ".join(flags) if self.has_language_flags else None

    @property
    def language_options(self) -> str | None:
        return "--source-lang and --target-lang" if self.has_language_flags else None


@dataclass(frozen=True)
class Argument(Origin):
    """An argument in Python, such as `test_set`.

    `has_language_arguments` says whether `source_lang` and `target_lang` apply. One that `takes_text` needs a corpus
    in YAML, as its flag does, since a mapping has another meaning for it.
    """

    has_language_arguments: bool = False
    takes_text: bool = False

    def set_corpus(self, corpus: object) -> str:
        if self.takes_text and not isinstance(corpus, str):
            corpus = json.dumps(corpus, ensure_ascii=False)
        return f"{self.name}={corpus!r}"

    def set_languages(self, languages: dict[str, str]) -> str | None:
        arguments = (f"{option}={code!r}" for option, code in languages.items())
        return ", ".join(arguments) if self.has_language_arguments else None

    @property
    def language_options(self) -> str | None:
        return "source_lang and target_lang" if self.has_language_arguments else None


@dataclass(frozen=True)
class ReadOptions:
    """All that the readers know besides the corpus itself. A language that is None is not named."""

    origin: Origin
    source_lang: str | None = None
    target_lang: str | None = None
    encoding: str = "utf-8"
    """For the formats that do not state their own."""
    keep_unconfirmed: bool = False
    """Whether to keep the segments that a file marks as fuzzy, rejected, machine-translated or unconfirmed."""
    check_text: bool = False
    """Whether to refuse a corpus that is mostly not text, or whose file names contradict its languages."""
    default_split: str = "train"
    """The split of a Hugging Face dataset that names none."""
    is_glossary: bool = False
    """Whether a table may have OmegaT's comment lines and its column of comments."""
    as_stored: bool = False
    """Whether the readers keep a segment's own spaces and line breaks, as a translation memory needs."""
    every_language: bool = False
    """Whether the readers yield all texts that have a language label, as a `Unit`, and select none."""
    named_languages: tuple[str, ...] = ()
    """The languages that the config names. A column may have one of these as its name, even if it is no known code."""

    @classmethod
    def from_config(cls, data: DataConfig, key: str, check_text: bool = True) -> Self:
        """The options for the corpus under `key`. `check_text=False` turns the check off whatever the config says."""
        entry = data.valid_sets.get(key.removeprefix("data.valid_sets."))
        bare_entry = None if entry is None or isinstance(entry, ValidationSet) else ValidationSet(corpus=entry)
        return cls(
            ConfigKey(key, bare_entry),
            data.source_lang,
            data.target_lang,
            data.encoding,
            data.keep_unconfirmed,
            data.check_text and check_text,
            default_split="validation" if key.startswith("data.valid") else "test" if key == "data.test" else "train",
        )


def parse_corpus(value: object, name: str) -> Corpus:
    """The corpus that the value of a flag or an argument names: a path, a list of two, or a mapping of settings."""
    try:
        return pydantic.TypeAdapter(Corpus).validate_python(
            pydantic.TypeAdapter(object).dump_python(value, mode="json")
        )
    except ValueError:
        unknown = [key for key in value if key not in CORPUS_KEYS] if isinstance(value, Mapping) else []
        detail = f" It has no key {unknown[0]}." if unknown else ""
        raise InputError(f"{name} names no corpus. It must be {CORPUS_FORMS}.{detail}") from None


def parse_named_corpus(given: PathLike | Sequence[PathLike], name: str) -> Corpus:
    """`parse_corpus`, for which a string that starts with `[` or `{` is YAML, unless a file has that name."""
    named: object = [str(file) for file in given] if isinstance(given, list | tuple) else str(given)
    if isinstance(named, str) and named.startswith(("[", "{")) and not os.path.exists(named):
        named = parse_yaml(named, name)
    return parse_corpus(named, name)
