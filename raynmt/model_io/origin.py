"""Where an imported model came from."""

import re
from dataclasses import dataclass
from typing import Literal

from raynmt.storage.records import JsonObject

FamilyName = Literal["marian", "m2m100", "nllb", "t5"]
_HUB_NAME = re.compile(r"[\w.-]+(/[\w.-]+)?")  # A folder's path is absolute, so it never matches.
_IN_HUB_CACHE = re.compile(r"[/\\]models--([\w.-]+)[/\\]snapshots[/\\]\w+$")


@dataclass(frozen=True)
class ModelOrigin:
    """It passes unchanged to every model that is fine-tuned from the import. An export starts from its three files."""

    name: str
    """The name on the Hub, or the folder's path."""
    revision: str | None
    license: str | None
    family: FamilyName
    config: JsonObject
    generation_config: JsonObject
    tokenizer_config: JsonObject

    @property
    def hub_name(self) -> str | None:
        """None for a model that was imported from a folder, unless that lay in the Hub client's cache."""
        if cached := _IN_HUB_CACHE.search(self.name):
            return cached[1].replace("--", "/")
        return self.name if _HUB_NAME.fullmatch(self.name) else None
