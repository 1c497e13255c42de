"""Whether a prepared corpus is what a config asks for."""

from raynmt.config.schema import Config
from raynmt.corpus import intake, naming
from raynmt.corpus.inherited import Inherited
from raynmt.corpus.manifest import IMPLIED_SETTINGS, Manifest
from raynmt.corpus.synthetic import inputs
from raynmt.errors import InputError
from raynmt.records import JsonObject


def settings_of(config: Config, inherited: Inherited | None) -> JsonObject:
    """The keys that shape a prepared corpus, beside the text itself."""
    keys = {"source_lang", "target_lang", "tag", "max_length", "max_ratio", "deduplicate"}
    settings: JsonObject = {f"data.{key}": value for key, value in config.data.model_dump(include=keys).items()}
    settings["data.extra"] = [[each.weight, each.tag] for each in config.data.extra]
    learning = config.vocab.model_dump(include={"type", "size", "target_size", "sample"})
    settings |= {f"vocab.{key}": value for key, value in learning.items()}
    optional: JsonObject = {
        "data.rules": [rule.model_dump() for rule in config.data.rules],
        "quality.scorer": config.quality.scorer,
        "quality.models": list(config.quality.models) if config.quality.takes_models else [],
    }
    settings |= {key: value for key, value in optional.items() if value != IMPLIED_SETTINGS[key]}
    return settings | (inherited.settings if inherited else {"train.init_from": None})


def _has_same_text(manifest: Manifest, config: Config) -> bool:
    """The files are read again only if they look changed."""
    return manifest.stamps == intake.stamps(config) or manifest.content == intake.read_all(config, None).content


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
        asked = {name: naming.stamps(corpus) for name, corpus in data.valid_sets.items()}
        return bool(manifest.valid_sets) and asked == manifest.stamps[-1]
    _, train, *extra, valid, test, scores = manifest.stamps[:-1] if manifest.valid_sets else manifest.stamps
    stored = {"data.train": [train], "data.valid": [valid], "data.test": [test], "data.scores": [scores]}
    if key.startswith("quality."):
        corpora = None
    elif key == "data.extra":
        if manifest.settings[key] != [[each.weight, each.tag] for each in data.extra]:
            return False
        corpora = [each.corpus for each in data.extra]
    else:
        corpora = [getattr(data, key.removeprefix("data."))]
    try:
        stamps = None if corpora is None else [inputs.stamps(corpus) if corpus else None for corpus in corpora]
        return stamps == stored.get(key, extra) or _has_same_text(manifest, config)
    except InputError:
        return False
