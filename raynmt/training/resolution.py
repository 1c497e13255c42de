"""Completing a config with what its `data.prepared` and `train.init_from` bring, so that it stands alone."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING

from raynmt.config.inactive import inactive_keys
from raynmt.config.loading import flatten, keys_in, load_config
from raynmt.config.schema import Config, DataConfig, ModelConfig
from raynmt.corpus import naming, reuse
from raynmt.corpus.prepared import PreparedCorpus
from raynmt.corpus.vocabulary import Vocabularies
from raynmt.errors import InputError
from raynmt.records import JsonObject
from raynmt.storage import Location, PathLike

if TYPE_CHECKING:
    from raynmt.decoding.model_folder import ModelFolder

log = logging.getLogger(__name__)


def _open_model(where: str) -> ModelFolder:
    from raynmt.decoding.model_folder import ModelFolder  # This brings torch, which most commands' drivers never need.

    return ModelFolder.open(where)


def inherited_vocabularies(config: Config) -> Vocabularies | None:
    return _open_model(config.train.init_from).vocabularies if config.train.init_from else None


def _keys_from_corpus(corpus: PreparedCorpus) -> JsonObject:
    keys = {key: value for key, value in corpus.manifest.settings.items() if key != "train.init_from"}
    return keys | dict.fromkeys(reuse.TEXT_KEYS) | {"data.extra": [], "data.prepared": str(corpus.folder)}


def _absolute_paths(data: DataConfig) -> JsonObject:
    keys: JsonObject = {}
    for name, corpus in (("train", data.train), ("valid", data.valid), ("test", data.test)):
        keys[f"data.{name}"] = naming.anchored(corpus) if corpus else None
    keys["data.extra"] = [each.model_copy(update={"corpus": naming.anchored(each.corpus)}) for each in data.extra]
    keys["data.scores"] = str(Location.of(data.scores)) if data.scores else None
    return keys


def _keys_from_parent(parent: ModelFolder, data: DataConfig, corpus: PreparedCorpus | None) -> JsonObject:
    if corpus and corpus.vocabularies.digest != parent.vocabularies.digest:
        raise InputError(
            f"data.prepared has another vocabulary than {parent.folder}. Prepare it with train.init_from too."
        )
    parent.verify()
    keys = {f"model.{key}": value for key, value in ModelConfig.keys_of(parent.spec).items() if key != "dropout"}
    keys["train.init_from"] = str(parent.folder)
    if corpus is None:
        for key in ("source_lang", "target_lang", "tag"):
            keys[f"data.{key}"] = getattr(data, key) or getattr(parent.defaults, key)
    return keys


def resolve(config: Config) -> Config:
    corpus = PreparedCorpus.open(Location.of(config.data.prepared)) if config.data.prepared else None
    keys = _keys_from_corpus(corpus) if corpus else _absolute_paths(config.data)
    if config.train.init_from:
        keys |= _keys_from_parent(_open_model(config.train.init_from), config.data, corpus)
    config = load_config(config, keys)
    if config.model.tie == "all" and config.vocab.target_size is not None and not config.train.init_from:
        raise InputError("model.tie=all needs one vocabulary for both sides. Set model.tie=target, or share one.")
    return config


def _overruled(asked: Config, resolved: Config, keys: set[str]) -> dict[str, tuple[str, str]]:
    """For each of `keys` whose value was replaced: the key that replaced it, and a sentence that says so."""
    before, after = (flatten(config.model_dump(mode="json")) for config in (asked, resolved))
    found = {}
    for key in sorted(keys & before.keys()):
        if before[key] == after[key] or key == "data.prepared":
            continue
        if key.startswith("model."):
            by = "train.init_from"
        elif key.startswith(("data.", "vocab.")) and resolved.data.prepared:
            by = "data.prepared"
        else:
            continue
        if key not in reuse.TEXT_KEYS:
            found[key] = by, f"{key} is {json.dumps(before[key])}, but {by} brings {json.dumps(after[key])}"
        elif not reuse.was_made_from(PreparedCorpus.open(Location.of(str(after[by]))).manifest, asked.data, key):
            found[key] = by, f"{key} names text that {by} cannot be shown to hold"
    return found


def load_resolved(source: PathLike, overrides: Mapping[str, object] | None) -> Config:
    """The config of a command. A key that the user has set either takes effect, or is refused or warned of.

    An override wins over the file, so a key of the file that `data.prepared=...` replaces gets only a warning.
    So does a key that the other settings leave unused, since one file often serves several kinds of run.
    """
    asked = load_config(source, overrides)
    resolved = resolve(asked)
    override_keys, file_keys = keys_in(overrides or {}), keys_in(source)
    for key, (by, sentence) in _overruled(asked, resolved, override_keys | file_keys).items():
        if key in override_keys or by not in override_keys:
            raise InputError(f"{sentence}. Leave out one of the two keys.")
        log.warning("%s, and that is used.", sentence)

    if not (resolved.sweep.arms or resolved.sweep.space):  # A trial may make use of the key.
        for key, reason in inactive_keys(resolved).items():
            is_replaced = key.startswith(("data.", "vocab.") if resolved.data.prepared else ())
            is_replaced |= key.startswith("model.") and bool(resolved.train.init_from)
            if key in override_keys and not is_replaced:
                log.warning("%s has no effect, since %s.", key, reason)
    return resolved
