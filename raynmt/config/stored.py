"""The config that a run or a sweep stored, in any version of their format.

A stored config has every key of its day, so a changed default never reaches it. A key that is added later takes the
schema's default. Where that is not what earlier runs did, `_MIGRATIONS` has the value that they used.
"""

from raynmt.config.loading import flatten, load_config, read_config_file
from raynmt.config.schema import Config
from raynmt.storage.location import Location
from raynmt.storage.records import JsonObject

FORMAT_VERSION = 1
"""The version of `run.json` and of `sweep.json`."""

# By format version: the keys that a config of that version or an earlier one may lack.
_MIGRATIONS: dict[int, JsonObject] = {1: {"quality.scorer": "none"}}


def load_stored_config(stored: JsonObject | Location, format_version: int) -> Config:
    """`stored` is the config's sections, or a YAML file of them."""
    settings = flatten(stored if isinstance(stored, dict) else read_config_file(str(stored)))
    for version in sorted(_MIGRATIONS):
        if version >= format_version:
            settings = _MIGRATIONS[version] | settings
    return load_config(Config(), settings)
