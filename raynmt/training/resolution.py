"""Completing a config with what its `data.prepared` and `train.init_from` bring, so that it stands alone."""

from typing import Any

from raynmt.config.loading import load_config
from raynmt.config.schema import Config, ModelConfig
from raynmt.corpus import naming
from raynmt.corpus.prepared import PreparedCorpus
from raynmt.corpus.vocabulary import Vocabularies
from raynmt.errors import InputError
from raynmt.storage import Location


def _open_model(where: str) -> Any:
    from raynmt.decoding.model_folder import ModelFolder  # This brings torch, which most commands' drivers never need.

    return ModelFolder.open(where)


def inherited_vocabularies(config: Config) -> Vocabularies | None:
    return _open_model(config.train.init_from).vocabularies if config.train.init_from else None


def resolve(config: Config) -> Config:
    data, keys = config.data, dict[str, Any]()
    corpus = PreparedCorpus.open(Location.of(data.prepared)) if data.prepared else None
    if corpus:
        settings = corpus.manifest["settings"]
        keys |= {key: value for key, value in settings.items() if key not in ("data.extra", "train.init_from")}
        keys |= {"data.prepared": str(corpus.folder), "data.extra": []}
        keys |= dict.fromkeys(["data.train", "data.valid", "data.test", "data.scores"])
    else:
        for name in ("train", "valid", "test"):
            keys[f"data.{name}"] = getattr(data, name) and naming.anchored(getattr(data, name))
        keys["data.extra"] = [each.model_copy(update={"corpus": naming.anchored(each.corpus)}) for each in data.extra]
        keys["data.scores"] = data.scores and str(Location.of(data.scores))

    if config.train.init_from:
        parent = _open_model(config.train.init_from)
        if corpus and corpus.vocabularies.digest != parent.vocabularies.digest:
            raise InputError(
                f"data.prepared has another vocabulary than {parent.folder}. Prepare it with train.init_from too."
            )
        keys |= {f"model.{key}": value for key, value in ModelConfig.keys_of(parent.spec).items() if key != "dropout"}
        keys["train.init_from"] = str(parent.folder)
        for key in () if corpus else ("source_lang", "target_lang", "tag"):
            keys[f"data.{key}"] = getattr(data, key) or getattr(parent.defaults, key)
    config = load_config(config, keys)
    if config.model.tie == "all" and config.vocab.target_size is not None and not config.train.init_from:
        raise InputError("model.tie=all needs one vocabulary for both sides. Set model.tie=target, or share one.")
    return config
