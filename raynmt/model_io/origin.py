"""Where an imported model came from."""

import re
from dataclasses import dataclass

from raynmt.storage.records import JsonObject

_HUB_NAME = re.compile(r"[\w.-]+(/[\w.-]+)?")  # A folder's path is absolute, so it never matches.
_IN_HUB_CACHE = re.compile(r"[/\\]models--([\w.-]+)[/\\]snapshots[/\\]\w+$")


@dataclass(frozen=True)
class ModelOrigin:
    """Every model that is fine-tuned from the import inherits this. An export starts from the three JSON files."""

    name: str
    """The name on the Hub, or the folder's path."""
    revision: str | None
    license: str | None
    family: str
    """The `name` of a registered `Family`."""
    config: JsonObject
    generation_config: JsonObject
    tokenizer_config: JsonObject

    @property
    def hub_name(self) -> str | None:
        """The model's name on the Hub. None if it was imported from a folder outside the Hub client's cache."""
        if cached := _IN_HUB_CACHE.search(self.name):
            return cached[1].replace("--", "/")
        return self.name if _HUB_NAME.fullmatch(self.name) else None
