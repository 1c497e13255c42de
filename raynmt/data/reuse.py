"""Whether a prepared corpus is what a config asks for."""

import logging
from pathlib import PurePath

from raynmt.config.schema import Config, DataConfig, ValidationSet
from raynmt.data import inputs, paths
from raynmt.data.manifest import IMPLIED_SETTINGS, READER_VERSION, Manifest
from raynmt.data.preparation import reading
from raynmt.data.preparation.inherited import Inherited
from raynmt.data.synthetic import inputs as synthetic_inputs
from raynmt.errors import InputError
from raynmt.storage.records import JsonObject

log = logging.getLogger(__name__)


def _extra_settings(data: DataConfig) -> list[list[object]]:
    """Each entry's weight and tag, and its languages if it names any."""
    settings: list[list[object]] = []
    for each in data.extra:
        languages = [each.source_lang, each.target_lang]
        settings.append([each.weight, each.tag, *(languages if any(languages) else [])])
    return settings


def _set_settings(data: DataConfig) -> JsonObject:
    entries = {name: each for name, each in data.valid_sets.items() if isinstance(each, ValidationSet)}
    return {
        name: own for name, each in entries.items() if (own := each.model_dump(exclude={"corpus"}, exclude_none=True))
    }


def settings_of(config: Config, inherited: Inherited | None) -> JsonObject:
    """The keys that shape a prepared corpus, beside the text itself."""
    keys = {"source_lang", "target_lang", "tag", "max_length", "max_ratio", "deduplicate"}
    settings: JsonObject = {f"data.{key}": value for key, value in config.data.model_dump(include=keys).items()}
    settings["data.extra"] = _extra_settings(config.data)
    learning = config.vocab.model_dump(include={"type", "size", "target_size", "sample"})
    settings |= {f"vocab.{key}": value for key, value in learning.items()}
    optional: JsonObject = {
        "data.rules": [rule.model_dump() for rule in config.data.rules],
        "data.valid_sets": _set_settings(config.data),
        "data.keep_unconfirmed": config.data.keep_unconfirmed,
        "data.drop_untranslated": config.data.drop_untranslated,
        "quality.scorer": config.quality.scorer,
        "quality.models": list(config.quality.models) if config.quality.takes_models else [],
    }
    settings |= {key: value for key, value in optional.items() if value != IMPLIED_SETTINGS[key]}
    return settings | (inherited.settings if inherited else {"train.init_from": None})


def _without_times(stamps: object) -> object:
    """The stamps as a copy of the files would have them too: with each file's name and size only."""
    match stamps:
        case [str(path), int(size), int() | None]:
            return [PurePath(path).name, size]
        case list():
            return [_without_times(each) for each in stamps]
        case dict():
            return {key: _without_times(each) for key, each in stamps.items() if key not in ("file", "dataset")}
    return stamps


def _is_read_alike(manifest: Manifest, config: Config) -> bool:
    """Whether today's readers give the pairs that the corpus's own readers gave, if its files are unchanged."""
    if manifest.reader_version == READER_VERSION:
        return True
    corpora = [each.corpus for each in inputs.training_corpora(config.data) if not each.synthetic]
    corpora += [*inputs.evaluation_sets(config.data).values(), *filter(None, [config.quality.trusted])]
    return all(isinstance(corpus, tuple) and len(paths.expand(corpus[0])) == 1 for corpus in corpora)


def _has_same_text(manifest: Manifest, config: Config) -> bool:
    """The files are read again only if they look changed. Where that cannot tell, their names and sizes decide."""
    stamps = reading.stamps(config)
    if manifest.stamps == stamps:
        return True
    may_be_copies = _without_times(manifest.stamps) == _without_times(stamps)
    unchecked = config.model_copy(update={"data": config.data.model_copy(update={"check_text": False})})
    try:
        if manifest.content == reading.read_all(unchecked, None).content:
            return True
        if not may_be_copies or _is_read_alike(manifest, config):
            return False
    except InputError:
        if not may_be_copies or manifest.reader_version == READER_VERSION:
            raise
    log.warning(
        "An earlier release prepared this corpus, and read its files otherwise. They have the same names and sizes, "
        "so the stored pairs are used. If you have edited the files, choose a new --out."
    )
    return True


def mismatch(manifest: Manifest, config: Config, inherited: Inherited | None) -> str | None:
    """Why the corpus is not what `config` would prepare, or None if it is."""
    stored = IMPLIED_SETTINGS | manifest.settings
    for key, value in (IMPLIED_SETTINGS | settings_of(config, inherited)).items():
        if stored.get(key, value) != value:
            return "it has other data.rules" if key == "data.rules" else f"it has {key}={stored[key]}, not {value}"
    if _has_same_text(manifest, config):
        return None
    if config.quality.takes_models and config.quality.models:
        return "the text of the data has changed, or one of the models that wrote or scored it"
    if manifest.is_synthetic:
        return "the text of the data has changed, or a model or a setting of translate_with"
    return "the text of the data has changed"


def was_made_from(manifest: Manifest, config: Config, key: str) -> bool:
    """Whether the corpus can be shown to hold what the config names under one of `manifest.TEXT_KEYS`."""
    data = config.data
    if key == "data.valid_sets":
        asked = {name: paths.stamps(corpus) for name, corpus in data.valid_sets.items()}
        has_same_settings = manifest.settings.get(key, {}) == _set_settings(data)
        return bool(manifest.valid_sets) and has_same_settings and asked == manifest.stamps[-1]
    _, train, *extra, valid, test, scores = manifest.stamps[:-1] if manifest.valid_sets else manifest.stamps
    stored = {"data.train": [train], "data.valid": [valid], "data.test": [test], "data.scores": [scores]}
    if key.startswith("quality."):
        corpora = None
    elif key == "data.extra":
        if manifest.settings[key] != _extra_settings(data):
            return False
        corpora = [each.corpus for each in data.extra]
    else:
        corpora = [getattr(data, key.removeprefix("data."))]
    try:
        stamps = (
            None if corpora is None else [synthetic_inputs.stamps(corpus) if corpus else None for corpus in corpora]
        )
        return stamps == stored.get(key, extra) or _has_same_text(manifest, config)
    except InputError:
        return False
