"""The config that a command runs with.

Each key comes from the first of these that has it: an override, the user's file, the run or the sweep that is being
resumed, the recipe, and the schema. A key that the user sets either takes effect or is refused.
"""

from __future__ import annotations

import itertools
import json
import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from raynmt.config.corpus_keys import SCORING_KEYS
from raynmt.config.inactive import LAYER_KEYS, inactive_keys
from raynmt.config.loading import keys_in, load_config, read_config_file, recipe_of, settings_of
from raynmt.config.schema import Config
from raynmt.data import reuse
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.folder import MANIFEST
from raynmt.data.manifest import TEXT_KEYS
from raynmt.errors import InputError, shell_override
from raynmt.storage.location import Location, PathLike
from raynmt.storage.records import JsonObject
from raynmt.training.resolution import corpus_settings, resolve, with_decoding_of_parent
from raynmt.training.run_folder import RunFolder
from raynmt.training.sweeps.folder import SweepFolder

if TYPE_CHECKING:
    from raynmt.training.planning.finetune import DeviceFinder

log = logging.getLogger(__name__)
_AUTOMATIC = [("train.auto", True), ("train.learning_rate", "auto"), ("lora.rank", "auto")]
"""A run stores what was chosen in their place."""


@dataclass(frozen=True)
class _Stored:
    """A folder's `settings` by dotted key, and the `recipe` that they build on, if the folder records one."""

    settings: JsonObject = field(default_factory=dict)
    recipe: str | None = None


def _read_stored(folder: Location, recipe: str | None) -> _Stored:
    """The settings of the run, the sweep or the corpus that a command on `folder` would resume.

    There are none for a run that has saved nothing or a sweep without trials, since those start afresh. Nor are there
    any for a run of another recipe, so that the command's own config is compared with the run's, and is refused.
    """
    run, sweep = RunFolder(folder), SweepFolder(folder)
    try:
        resumed = run if run.exists() and run.has_results() else sweep if sweep.exists() and sweep.trials() else None
        if resumed:
            stored = _Stored(settings_of(resumed.config()), resumed.origin().recipe)
            return _Stored() if recipe and stored.recipe and recipe != stored.recipe else stored
        is_replaceable = run.may_replace_corpus() or sweep.may_replace_corpus()
        for corpus in [folder] if is_replaceable else [folder, run.corpus]:
            if (corpus / MANIFEST).exists():
                return _Stored(corpus_settings(PreparedCorpus.open(corpus).manifest))
    except InputError:
        pass  # The command runs into the same damage later, and has a better message for it.
    return _Stored()


def _kept_settings(stored: JsonObject, users_keys: Collection[str]) -> JsonObject:
    """The stored settings that the user leaves alone."""
    replaced = set(users_keys)
    if stored.get("data.prepared") and "data.train" in users_keys:  # The run is to prepare its corpus itself now.
        replaced |= {"data.prepared", *TEXT_KEYS}
    return {key: value for key, value in stored.items() if key not in replaced}


def _replacing_key(key: str, config: Config) -> str | None:
    """`data.prepared` or `train.init_from`, if one of them determines the value of `key`."""
    if key.startswith(("data.", "vocab.", *SCORING_KEYS)) and key != "data.prepared" and config.data.prepared:
        return "data.prepared"
    if key.startswith("model.") and key not in LAYER_KEYS and config.train.init_from:
        return "train.init_from"
    return None


def _conflict(key: str, replacing_key: str, asked: Config, resolved: Config) -> str | None:
    """A sentence that says how the value of `key` was overruled, or None if it was not."""
    before, after = (settings_of(config).get(key) for config in (asked, resolved))
    if before == after:
        return None
    if key == "data.rules":
        return "data.prepared was made with other data.rules"
    if key not in TEXT_KEYS:
        return f"{key} is {json.dumps(before)}, but {replacing_key} has {json.dumps(after)}"
    manifest = PreparedCorpus.open(Location.of(str(resolved.data.prepared))).manifest
    if reuse.was_made_from(manifest, asked, key):
        return None
    return f"{key} differs from the files that data.prepared was made from"


def _check_conflicts(asked: Config, resolved: Config, users_keys: set[str], override_keys: set[str]) -> None:
    """Refuse a key that `data.prepared` or `train.init_from` overrules. As an override, either wins over the file."""
    for key in sorted(users_keys):
        replacing_key = _replacing_key(key, resolved)
        if replacing_key and (conflict := _conflict(key, replacing_key, asked, resolved)):
            if key in override_keys or replacing_key not in override_keys:
                wants_all = key == "quality.scorer" and asked.quality.scorer == "none"
                hint = " To train on all its pairs, set quality.keep=1." if wants_all else ""
                raise InputError(f"{conflict}. Leave out one of the two keys.{hint}")
            log.warning("%s. The override %s wins over the config file.", conflict, replacing_key)


def _check_effects(config: Config, keys: Collection[str], unchanged: Collection[JsonObject]) -> None:
    """Refuse each of `keys` that the run would ignore, unless it only repeats a value in one of `unchanged`."""
    if config.sweep.arms or config.sweep.space:  # A trial may use a key that is inactive in the sweep's own config.
        return
    inactive, settings = inactive_keys(config), settings_of(config)
    problems = [
        f"{key} has no effect, since {inactive[key]}. Leave it out, or change that setting."
        for key in sorted(keys)
        if key in inactive and not _replacing_key(key, config)
        if not any(key in each and each[key] == settings[key] for each in unchanged)
    ]
    if problems:
        raise InputError("\n".join(problems))


def _log_kept(folder: PathLike, config: Config, kept: JsonObject, defaults: JsonObject, unverified: str | None) -> None:
    """Name the stored settings that differ from `defaults`.

    `unverified` is the command's recipe, if the folder records none to compare it with. Refusing it would be wrong,
    since it may be the right recipe, whose values a release has changed.
    """
    inactive = inactive_keys(config)
    differing = {key: value for key, value in kept.items() if value != defaults[key] and key not in inactive}
    if differing:
        log.info("%s keeps its stored %s", folder, " ".join(itertools.starmap(shell_override, differing.items())))
    recipe_keys = keys_in(read_config_file(unverified)) if unverified else set()
    if overruled := [key for key in differing if key in recipe_keys and (key, defaults[key]) not in _AUTOMATIC]:
        log.warning(
            "%s does not record its recipe, and goes on with its stored settings. These differ from those of %s: %s. "
            "To use that recipe's, choose a new --out.",
            folder,
            unverified,
            ", ".join(f"{key} stays {json.dumps(kept[key])} (not {json.dumps(defaults[key])})" for key in overruled),
        )


def load_resolved(
    source: PathLike,
    overrides: Mapping[str, object] | None,
    out: PathLike | None = None,
    also_used: tuple[str, ...] = (),
    find_devices: DeviceFinder | None = None,
) -> Config:
    """The complete config of a command whose folder is `out`.

    An override that the other settings leave without effect is refused, unless it begins with one of `also_used`. The
    keys of a recipe or a file are not checked so, since one file serves many runs, and a run's own has every key.
    A command that trains, or plans to, gives `find_devices`. `finetune` then chooses its settings for those.
    """
    overrides, recipe = dict(overrides or {}), recipe_of(source)
    override_keys = keys_in(overrides)
    users_keys = override_keys | keys_in(source)
    stored = _Stored() if out is None else _read_stored(Location.of(out), recipe)
    kept = _kept_settings(stored.settings, users_keys)

    asked = load_config(source, kept | overrides)
    is_new_finetuning = find_devices and recipe == "finetune" and "train.init_from" not in stored.settings
    resolved = resolve(asked, users_keys | kept.keys() if is_new_finetuning else None, find_devices)
    config = with_decoding_of_parent(resolved, users_keys | kept.keys())
    if config.train.auto:
        from raynmt.commands.auto_config import choose_settings  # This imports torch and Ray.

        config = choose_settings(config, users_keys | kept.keys())
        also_used += ("parallel.",)  # These limit the choice of a layout, whichever one is chosen on this machine.

    defaults = settings_of(load_config(recipe) if recipe else Config())
    _check_conflicts(asked, config, users_keys, override_keys)
    checked_keys = [key for key in override_keys if not key.startswith(also_used)]
    _check_effects(config, checked_keys, [stored.settings, defaults, settings_of(Config())])
    if out is not None:
        _log_kept(out, config, kept, defaults, None if stored.recipe else recipe)
    return config
