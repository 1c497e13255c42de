"""Where an imported model came from."""

from dataclasses import dataclass
from typing import Literal

from raynmt.records import JsonObject

FamilyName = Literal["marian", "m2m100", "nllb", "t5"]


@dataclass(frozen=True)
class Origin:
    """It passes unchanged to every model that is fine-tuned from the import. An export starts from its three files."""

    name: str
    """The name on the Hub, or the folder's path."""
    revision: str | None
    license: str | None
    family: FamilyName
    config: JsonObject
    generation_config: JsonObject
    tokenizer_config: JsonObject
