"""Completing a config with what its `data.prepared` and `train.init_from` bring, so that it stands alone."""

from __future__ import annotations

from typing import TYPE_CHECKING

from raynmt.config.loading import load_config
from raynmt.config.schema import Config, DataConfig, ModelConfig
from raynmt.corpus import naming
from raynmt.corpus.manifest import TEXT_KEYS
from raynmt.corpus.prepared import PreparedCorpus
from raynmt.corpus.vocabulary import Vocabularies
from raynmt.errors import InputError
from raynmt.records import JsonObject
from raynmt.storage import Location

if TYPE_CHECKING:
    from raynmt.decoding.model_folder import ModelFolder


def _open_model(where: str) -> ModelFolder:
    from raynmt.decoding.model_folder import ModelFolder  # This brings torch, which most commands' drivers never need.

    return ModelFolder.open(where)


def inherited_vocabularies(config: Config) -> Vocabularies | None:
    return _open_model(config.train.init_from).vocabularies if config.train.init_from else None


def _keys_from_corpus(corpus: PreparedCorpus) -> JsonObject:
    keys = {key: value for key, value in corpus.manifest.settings.items() if key != "train.init_from"}
    return keys | dict.fromkeys(TEXT_KEYS) | {"data.extra": [], "data.prepared": str(corpus.folder)}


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
