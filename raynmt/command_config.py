"""The config that a command runs with. A key that the user has set takes effect, or is refused or warned of."""

import json
import logging
from collections.abc import Mapping

from raynmt.config.inactive import inactive_keys
from raynmt.config.loading import flatten, keys_in, load_config
from raynmt.config.schema import Config
from raynmt.corpus import reuse
from raynmt.corpus.manifest import TEXT_KEYS
from raynmt.corpus.prepared import PreparedCorpus
from raynmt.errors import InputError
from raynmt.storage import Location, PathLike
from raynmt.training.resolution import resolve

log = logging.getLogger(__name__)


def _replacing_key(key: str, config: Config) -> str | None:
    """The key that brings its own value for `key`, if there is one."""
    if key.startswith(("data.", "vocab.")) and key != "data.prepared" and config.data.prepared:
        return "data.prepared"
    if key.startswith("model.") and config.train.init_from:
        return "train.init_from"
    return None


def _conflict(key: str, replacing_key: str, asked: Config, resolved: Config) -> str | None:
    """A sentence that says how the value of `key` was overruled, or None if it was not."""
    before, after = (flatten(config.model_dump(mode="json")).get(key) for config in (asked, resolved))
    if before == after:
        return None
    if key not in TEXT_KEYS:
        return f"{key} is {json.dumps(before)}, but {replacing_key} brings {json.dumps(after)}"
    manifest = PreparedCorpus.open(Location.of(str(resolved.data.prepared))).manifest
    if reuse.was_made_from(manifest, asked.data, key):
        return None
    return f"{key} names text that data.prepared cannot be shown to hold"


def load_resolved(source: PathLike, overrides: Mapping[str, object] | None) -> Config:
    """An override wins over the file, so a key of the file that `data.prepared=...` replaces gets only a warning.

    So does a key that the other settings leave unused, since one set of keys often serves several kinds of run.
    """
    asked = load_config(source, overrides)
    resolved = resolve(asked)
    override_keys = keys_in(overrides or {})
    is_sweep = resolved.sweep.arms or resolved.sweep.space  # A trial may make use of a key that is unused here.
    unused = {} if is_sweep else inactive_keys(resolved)
    for key in sorted(override_keys | keys_in(source)):
        replacing_key = _replacing_key(key, resolved)
        if replacing_key is None:
            if key in override_keys and key in unused:
                log.warning("%s has no effect, since %s.", key, unused[key])
        elif conflict := _conflict(key, replacing_key, asked, resolved):
            if key in override_keys or replacing_key not in override_keys:
                raise InputError(f"{conflict}. Leave out one of the two keys.")
            log.warning("%s, and that is used.", conflict)
    return resolved
