"""The config that a command runs with. A key that the user has set takes effect, or is refused or warned of."""

import json
import logging
from collections.abc import Collection, Mapping

from raynmt.config.corpus_keys import SCORING_KEYS
from raynmt.config.inactive import inactive_keys
from raynmt.config.loading import EARLIER_TINY, EARLIER_VALUES, flatten, keys_in, load_config
from raynmt.config.schema import Config
from raynmt.data import reuse
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.folder import MANIFEST
from raynmt.data.manifest import IMPLIED_SETTINGS, TEXT_KEYS
from raynmt.errors import InputError, shell_override
from raynmt.storage.location import Location, PathLike
from raynmt.storage.records import JsonObject
from raynmt.training.resolution import resolve, with_finetuning_defaults
from raynmt.training.run_folder import RunFolder
from raynmt.training.sweeps.folder import SweepFolder

log = logging.getLogger(__name__)


def _replacing_key(key: str, config: Config) -> str | None:
    """The key that brings its own value for `key`, if there is one."""
    if key.startswith(("data.", "vocab.", *SCORING_KEYS)) and key != "data.prepared" and config.data.prepared:
        return "data.prepared"
    if key.startswith("model.") and config.train.init_from:
        return "train.init_from"
    return None


def _conflict(key: str, replacing_key: str, asked: Config, resolved: Config) -> str | None:
    """A sentence that says how the value of `key` was overruled, or None if it was not."""
    before, after = (flatten(config.model_dump(mode="json")).get(key) for config in (asked, resolved))
    if before == after:
        return None
    if key == "data.rules":
        return "data.prepared was made with other data.rules"
    if key not in TEXT_KEYS:
        return f"{key} is {json.dumps(before)}, but {replacing_key} brings {json.dumps(after)}"
    manifest = PreparedCorpus.open(Location.of(str(resolved.data.prepared))).manifest
    if reuse.was_made_from(manifest, asked, key):
        return None
    return f"{key} names text that data.prepared cannot be shown to hold"


def _stored_settings(folder: Location) -> JsonObject:
    """Those of the run, the sweep or the corpus that a folder holds, as far as a command there must keep to them.

    A run that has saved nothing, or a sweep without trials, starts afresh and replaces the corpus that it made.
    """
    run, sweep = RunFolder(folder), SweepFolder(folder)
    try:
        if run.exists() and run.has_results():
            return flatten(run.config().model_dump(mode="json"))
        if sweep.exists() and sweep.trials():
            return flatten(sweep.config().model_dump(mode="json"))
        is_replaceable = run.may_replace_corpus() or sweep.may_replace_corpus()
        for corpus in [folder] if is_replaceable else [folder, run.corpus]:
            if (corpus / MANIFEST).exists():
                return IMPLIED_SETTINGS | PreparedCorpus.open(corpus).manifest.settings
    except InputError:
        pass  # The command finds this fault again, and knows better what to say of it.
    return {}


def as_begun(config: Config, folder: Location, users_keys: Collection[str] = ()) -> Config:
    """New defaults are for new folders. One that began without them, as the first release's did, goes on so."""
    stored, asked = _stored_settings(folder), flatten(config.model_dump())
    changes = [(EARLIER_TINY, load_config("tiny"))]
    if not config.data.prepared:  # That brings its own scorer.
        changes.append((EARLIER_VALUES, Config()))
    kept = {
        key: value
        for earlier, today in changes
        for key, value in earlier.items()
        if key in stored and stored[key] == value and key not in users_keys
        if asked[key] == flatten(today.model_dump())[key]
    }
    if kept:
        settings = " and ".join(shell_override(key, value) for key, value in kept.items())
        log.info("%s began with %s, and goes on so.", folder, settings)
    return load_config(config, kept)


def load_resolved(source: PathLike, overrides: Mapping[str, object] | None, out: PathLike | None = None) -> Config:
    """An override wins over the file, so a key of the file that `data.prepared=...` replaces gets only a warning.

    So does a key that the other settings leave unused, since one set of keys often serves several kinds of run.
    """
    asked = load_config(source, overrides)
    override_keys = keys_in(overrides or {})
    users_keys = override_keys | keys_in(source)
    resolved = resolve(asked if out is None else as_begun(asked, Location.of(out), users_keys))
    resolved = with_finetuning_defaults(resolved, users_keys, {} if out is None else _stored_settings(Location.of(out)))
    if resolved.train.auto:
        from raynmt.commands.auto_config import settle  # This brings torch and Ray.

        resolved = settle(resolved, users_keys, {} if out is None else _stored_settings(Location.of(out)))
    is_sweep = resolved.sweep.arms or resolved.sweep.space  # A trial may make use of a key that is unused here.
    unused = {} if is_sweep else inactive_keys(resolved)
    for key in sorted(users_keys):
        replacing_key = _replacing_key(key, resolved)
        if replacing_key is None:
            if key in override_keys and key in unused:
                log.warning("%s has no effect, since %s.", key, unused[key])
        elif conflict := _conflict(key, replacing_key, asked, resolved):
            if key in override_keys or replacing_key not in override_keys:
                wants_all = key == "quality.scorer" and asked.quality.scorer == "none"
                hint = " To train on all its pairs, set quality.keep=1." if wants_all else ""
                raise InputError(f"{conflict}. Leave out one of the two keys.{hint}")
            log.warning("%s, and that is used.", conflict)
    return resolved
