"""Whether a prepared corpus is what a config asks for."""

from raynmt.config.schema import Config, DataConfig
from raynmt.corpus import intake, naming
from raynmt.corpus.inherited import Inherited
from raynmt.corpus.manifest import Manifest
from raynmt.errors import InputError
from raynmt.records import JsonObject


def settings_of(config: Config, inherited: Inherited | None) -> JsonObject:
    """The keys that shape a prepared corpus, beside the text itself."""
    keys = {"source_lang", "target_lang", "tag", "max_length", "max_ratio", "deduplicate"}
    settings: JsonObject = {f"data.{key}": value for key, value in config.data.model_dump(include=keys).items()}
    settings["data.extra"] = [[each.weight, each.tag] for each in config.data.extra]
    learning = config.vocab.model_dump(include={"type", "size", "target_size", "sample"})
    settings |= {f"vocab.{key}": value for key, value in learning.items()}
    return settings | (inherited.settings if inherited else {"train.init_from": None})


def _has_same_text(manifest: Manifest, data: DataConfig) -> bool:
    """The files are read again only if they look changed."""
    return manifest.stamps == intake.stamps(data) or manifest.content == intake.read_all(data, None).content


def mismatch(manifest: Manifest, config: Config, inherited: Inherited | None) -> str | None:
    """Why the corpus is not what `config` would prepare, or None if it is."""
    for key, value in settings_of(config, inherited).items():
        if manifest.settings.get(key, value) != value:
            return f"it has {key}={manifest.settings[key]}, not {value}"
    return None if _has_same_text(manifest, config.data) else "the text of the data has changed"


def was_made_from(manifest: Manifest, data: DataConfig, key: str) -> bool:
    """Whether the corpus can be shown to hold what `data` names under one of `manifest.TEXT_KEYS`."""
    if key == "data.valid_sets":
        asked = {name: naming.stamps(corpus) for name, corpus in data.valid_sets.items()}
        return bool(manifest.valid_sets) and asked == manifest.stamps[-1]
    _, train, *extra, valid, test, scores = manifest.stamps[:-1] if manifest.valid_sets else manifest.stamps
    stored = {"data.train": [train], "data.valid": [valid], "data.test": [test], "data.scores": [scores]}
    if key == "data.extra":
        if manifest.settings[key] != [[each.weight, each.tag] for each in data.extra]:
            return False
        corpora = [each.corpus for each in data.extra]
    else:
        corpora = [getattr(data, key.removeprefix("data."))]
    try:
        stamps = [naming.stamps(corpus) if corpus else None for corpus in corpora]
        return stamps == stored.get(key, extra) or _has_same_text(manifest, data)
    except InputError:
        return False
