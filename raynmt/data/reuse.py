"""Whether a stored corpus is the one that a config asks for, so that it need not be prepared again.

A manifest stores the `settings_of` and the `stamps_of` the config that made it. Both must keep their form, since they
are compared with those of stored corpora, and the settings are part of `PreparedCorpus.identity`.
"""

import logging
from pathlib import PurePath

from raynmt.config.schema import Config, DataConfig, QualityConfig, ValidationSet
from raynmt.data import inputs, paths
from raynmt.data.formats import UnusedKeyError
from raynmt.data.manifest import IMPLIED_SETTINGS, READER_VERSION, Manifest
from raynmt.data.preparation.inherited import InheritedVocabularies
from raynmt.data.preparation.readers import read_input
from raynmt.data.synthetic.inputs import stamps as corpus_stamps
from raynmt.errors import InputError
from raynmt.storage.records import JsonObject

log = logging.getLogger(__name__)


def _extra_settings(data: DataConfig) -> list[list[object]]:
    """The weight and the tag of each of `data.extra`, and its languages if it names any."""
    settings: list[list[object]] = []
    for each in data.extra:
        languages = [each.source_lang, each.target_lang]
        settings.append([each.weight, each.tag, *(languages if any(languages) else [])])
    return settings


def _valid_set_settings(data: DataConfig) -> JsonObject:
    """The tag and the languages of each of `data.valid_sets` that names any."""
    entries = {name: each for name, each in data.valid_sets.items() if isinstance(each, ValidationSet)}
    return {
        name: own for name, each in entries.items() if (own := each.model_dump(exclude={"corpus"}, exclude_none=True))
    }


def settings_of(config: Config, inherited: InheritedVocabularies | None) -> JsonObject:
    """The config keys on which a prepared corpus depends, besides those that name its files."""
    keys = {"source_lang", "target_lang", "tag", "max_length", "max_ratio", "deduplicate"}
    settings: JsonObject = {f"data.{key}": value for key, value in config.data.model_dump(include=keys).items()}
    settings["data.extra"] = _extra_settings(config.data)
    balancing = {"temperature", "max_repeats"} if config.data.directions else set()
    learning = config.vocab.model_dump(include={"type", "size", "target_size", "sample", *balancing})
    settings |= {f"vocab.{key}": value for key, value in learning.items()}
    optional: JsonObject = {
        "data.rules": [rule.model_dump() for rule in config.data.rules],
        "data.valid_sets": _valid_set_settings(config.data),
        "data.keep_unconfirmed": config.data.keep_unconfirmed,
        "data.drop_untranslated": config.data.drop_untranslated,
        "data.directions": config.data.model_dump(mode="json", include={"directions"})["directions"],
        "quality.scorer": config.quality.scorer,
        "quality.models": list(config.quality.models) if config.quality.takes_models else [],
    }
    settings |= {key: value for key, value in optional.items() if value != IMPLIED_SETTINGS[key]}
    return settings | (inherited.settings if inherited else {"train.init_from": None})


def _scorer_stamps(quality: QualityConfig) -> list[object]:
    """The stamps of the user's files that the scorer reads."""
    if quality.scorer == "column" and quality.column:
        return paths.stamps(str(quality.column)) if paths.is_score_file(quality.column) else [quality.column]
    if quality.scorer == "trusted" and quality.trusted:
        return paths.stamps(quality.trusted)
    return [paths.stamps(str(file)) for file in inputs.scorer_weights(quality)]


def stamps_of(config: Config) -> list[object]:
    """The encoding, and then the `paths.stamps` of each training corpus, `valid`, `test`, `scores` and any named sets.

    The stamps of a scorer's files are in the same entry as those of `scores`.
    """
    data = config.data
    training = [each.synthetic or each.corpus for each in inputs.training_corpora(data)]
    corpora = [*training, data.valid, data.test, data.scores]
    stamps: list[object] = [data.encoding, *(corpus_stamps(corpus) if corpus else None for corpus in corpora)]
    if scorer_stamps := _scorer_stamps(config.quality):
        stamps[-1] = {"scores": stamps[-1], "quality": scorer_stamps}
    if data.valid_sets:
        stamps.append({name: paths.stamps(corpus) for name, corpus in data.valid_sets.items()})
    return stamps


def _names_and_sizes(stamps: object) -> object:
    """What copying the files would leave of their stamps: each file's name and size, without its folder and time."""
    match stamps:
        case [str(path), int(size), int() | None]:
            return [PurePath(path).name, size]
        case list():
            return [_names_and_sizes(each) for each in stamps]
        case dict():
            return {key: _names_and_sizes(each) for key, each in stamps.items() if key not in ("file", "dataset")}
    return stamps


def _readers_are_unchanged(manifest: Manifest, config: Config) -> bool:
    """Whether unchanged files give the same pairs now as they gave the release that prepared the corpus.

    Two aligned plain-text files always do.
    """
    if manifest.reader_version == READER_VERSION:
        return True
    corpora = [each.corpus for each in inputs.training_corpora(config.data) if not each.synthetic]
    corpora += [*inputs.evaluation_sets(config.data).values(), *filter(None, [config.quality.trusted])]
    return all(isinstance(corpus, tuple) and len(paths.expand(corpus[0])) == 1 for corpus in corpora)


def _has_same_text(manifest: Manifest, config: Config) -> bool:
    """Compare the stamps, and if they differ, read the files again and compare the hash of their text.

    If the readers have changed, the hash differs even for the same files. Their names and sizes then decide, so that
    a run on such a corpus can still resume after its files were copied to another machine.
    """
    stamps = stamps_of(config)
    if manifest.stamps == stamps:
        return True
    may_be_copies = _names_and_sizes(manifest.stamps) == _names_and_sizes(stamps)
    unchecked = config.model_copy(update={"data": config.data.model_copy(update={"check_text": False})})
    try:
        if manifest.content == read_input(unchecked, None).content:
            return True
        if not may_be_copies or _readers_are_unchanged(manifest, config):
            return False
    except InputError as error:
        was_accepted_earlier = manifest.reader_version != READER_VERSION or isinstance(error, UnusedKeyError)
        if not may_be_copies or not was_accepted_earlier:
            raise
    log.warning(
        "An earlier release prepared this corpus, and it read the files differently. They have the same names and "
        "sizes, so the stored pairs are used. If you have edited the files, choose a new --out."
    )
    return True


def mismatch(manifest: Manifest, config: Config, inherited: InheritedVocabularies | None) -> str | None:
    """How the stored corpus differs from the one that `config` would prepare, or None if it does not."""
    stored = IMPLIED_SETTINGS | manifest.settings
    for key, value in (IMPLIED_SETTINGS | settings_of(config, inherited)).items():
        if stored.get(key, value) != value:
            is_long = key in ("data.rules", "data.directions")
            return f"it has other {key}" if is_long else f"it has {key}={stored[key]}, not {value}"
    if _has_same_text(manifest, config):
        return None
    if config.quality.takes_models and config.quality.models:
        return "the text of the data has changed, or one of the models that wrote or scored it"
    if manifest.is_synthetic:
        return "the text of the data has changed, or a model or a setting of translate_with"
    return "the text of the data has changed"


def was_made_from(manifest: Manifest, config: Config, key: str) -> bool:
    """Whether the corpus was prepared from the files that the config names under `key`, one of `TEXT_KEYS`."""
    data = config.data
    if key == "data.valid_sets":
        asked = {name: paths.stamps(corpus) for name, corpus in data.valid_sets.items()}
        has_same_settings = manifest.settings.get(key, {}) == _valid_set_settings(data)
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
        stamps = None if corpora is None else [corpus_stamps(corpus) if corpus else None for corpus in corpora]
        return stamps == stored.get(key, extra) or _has_same_text(manifest, config)
    except InputError:
        return False
