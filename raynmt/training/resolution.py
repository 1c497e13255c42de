"""Resolving a config: making its paths absolute, and filling in what `data.prepared` and `train.init_from` determine.

Torch is imported only for a config that needs it, since most commands' drivers never do.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from raynmt.config.inactive import LAYER_KEYS
from raynmt.config.loading import load_config
from raynmt.config.schema import Config, DataConfig, ModelConfig, QualityConfig
from raynmt.data import paths
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.manifest import IMPLIED_SETTINGS, TEXT_KEYS, Manifest
from raynmt.data.preparation.inherited import InheritedVocabularies
from raynmt.data.synthetic.inputs import with_absolute_paths
from raynmt.errors import InputError, shell_override
from raynmt.storage.location import Location
from raynmt.storage.records import JsonObject

if TYPE_CHECKING:
    from raynmt.training.planning.finetune import DeviceFinder


def inherited_vocabularies(config: Config) -> InheritedVocabularies | None:
    if not config.train.init_from:
        return None
    from raynmt.model_io.model_folder import ModelFolder
    from raynmt.training.finetuning import ParentVocabularies

    return ParentVocabularies(ModelFolder.open(config.train.init_from), config)


def corpus_settings(manifest: Manifest) -> JsonObject:
    """The config keys that a corpus was prepared with, except for those that name files."""
    settings = IMPLIED_SETTINGS | manifest.settings
    return {key: value for key, value in settings.items() if key not in (*TEXT_KEYS, "train.init_from")}


def _keys_from_corpus(corpus: PreparedCorpus) -> JsonObject:
    keys: JsonObject = {"vocab.new_languages": {}, "vocab.prune": False} | corpus_settings(corpus.manifest)
    keys |= dict.fromkeys(TEXT_KEYS) | {"data.extra": [], "data.valid_sets": {}}
    return keys | {"data.prepared": str(corpus.folder)}


def _absolute_paths(data: DataConfig) -> JsonObject:
    keys: JsonObject = {}
    for name, corpus in (("train", data.train), ("valid", data.valid), ("test", data.test)):
        keys[f"data.{name}"] = with_absolute_paths(corpus) if corpus else None
    keys["data.valid_sets"] = {name: paths.with_absolute_paths(corpus) for name, corpus in data.valid_sets.items()}
    keys["data.extra"] = [each.model_copy(update={"corpus": with_absolute_paths(each.corpus)}) for each in data.extra]
    keys["data.scores"] = str(Location.of(data.scores)) if data.scores else None
    return keys


def _scorer_input(quality: QualityConfig) -> JsonObject:
    """The scorer's keys, checked and with absolute paths. A model that is not a local folder is a name on the Hub."""
    try:
        quality.check_scorer()
    except ValueError as error:
        raise InputError(f"{error}.") from error
    models = [str(Location.of(model)) if Location.of(model).exists() else model for model in quality.models]
    keys: JsonObject = {"quality.models": models}
    if quality.column and paths.is_score_file(quality.column):
        keys["quality.column"] = str(Location.of(str(quality.column)))
    if quality.trusted:
        keys["quality.trusted"] = paths.with_absolute_paths(quality.trusted)
    return keys


def _with_parent(
    config: Config,
    init_from: str,
    corpus: PreparedCorpus | None,
    fixed_keys: Collection[str] | None,
    find_devices: DeviceFinder | None,
) -> Config:
    from raynmt.model_io.model_folder import ModelFolder
    from raynmt.training.finetuning import automatic_learning_rate, check_lora, check_parent
    from raynmt.training.planning.finetune import FinetunePlanner, devices_here

    parent = ModelFolder.open(init_from)
    keys = {f"model.{key}": value for key, value in ModelConfig.keys_of(parent.spec).items() if key != "dropout"}
    keys = {key: value for key, value in keys.items() if key not in LAYER_KEYS}
    keys["train.init_from"] = str(parent.folder)
    if corpus is None:
        data = config.data
        # `both` alone turns the parent's direction round. Any other `data.directions` has languages of its own.
        has_languages = data.directions and (data.directions != "both" or data.source_lang or data.target_lang)
        for key in ("tag",) if has_languages else ("source_lang", "target_lang", "tag"):
            keys[f"data.{key}"] = getattr(config.data, key) or getattr(parent.defaults, key)
    config = load_config(config, keys)
    try:
        config.check_stages()
    except ValueError as error:
        raise InputError(f"{error}.") from error
    check_parent(parent, config, corpus.vocabularies if corpus else None)
    config = FinetunePlanner(config, parent, corpus, find_devices or devices_here).choose(fixed_keys)
    check_lora(parent, config, [each.direction for each in corpus.manifest.directions] if corpus else ())
    if config.train.learning_rate == "auto":
        config = load_config(config, {"train.learning_rate": automatic_learning_rate(parent, config)})
    return config


def with_decoding_of_parent(config: Config, fixed_keys: Collection[str]) -> Config:
    """Take the beam size and the length penalty from `train.init_from`, unless they are among `fixed_keys`."""
    if not config.train.init_from:
        return config
    from raynmt.model_io.model_folder import ModelFolder

    defaults = ModelFolder.open(config.train.init_from).defaults
    keys: JsonObject = {"decode.beam": defaults.beam, "decode.length_penalty": max(0.0, defaults.length_penalty)}
    return load_config(config, {key: value for key, value in keys.items() if key not in fixed_keys})


def _check_without_parent(config: Config) -> None:
    is_language_model = config.model.arch == "decoder_only"
    if config.train.learning_rate == "auto" or config.train.validate_first or config.lora.rank or is_language_model:
        example = shell_override("train.init_from", "my-model")
        raise InputError(f"This config fine-tunes, so it needs a model to start from. Name one, as in {example}.")
    if not config.data.prepared and (config.vocab.prune or config.vocab.new_languages):
        raise InputError("vocab.prune and vocab.new_languages change an imported model. Name one in train.init_from.")
    if config.model.tie in ("all", "inputs") and config.vocab.target_size is not None:
        raise InputError(
            f"model.tie={config.model.tie} needs one vocabulary for both sides. Set model.tie=target, or share one."
        )


def resolve(
    config: Config, fixed_keys: Collection[str] | None = None, find_devices: DeviceFinder | None = None
) -> Config:
    """A config that no longer depends on the working folder. Resolving it again changes nothing.

    A new run of the recipe `finetune` gives the user's `fixed_keys`, and a language model may then change the others.
    What fits is judged by `find_devices`, or else by this machine's.
    """
    corpus = PreparedCorpus.open(Location.of(config.data.prepared)) if config.data.prepared else None
    keys = _keys_from_corpus(corpus) if corpus else _absolute_paths(config.data) | _scorer_input(config.quality)
    config = load_config(config, keys)
    if config.train.init_from:
        config = _with_parent(config, config.train.init_from, corpus, fixed_keys, find_devices)
    else:
        _check_without_parent(config)
    if config.train.freeze:
        from raynmt.training.settings import check_freeze

        check_freeze(config)
    return config
