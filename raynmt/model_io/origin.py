"""Where an imported model came from."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from raynmt.storage.records import JsonObject
from raynmt.vocab.vocabulary import Vocabularies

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
    fingerprint: str | None = None
    """That of the published weights and pieces. An adapter can be exported alone only if its base still has it."""

    @property
    def hub_name(self) -> str | None:
        """The model's name on the Hub. None if it was imported from a folder outside the Hub client's cache."""
        if cached := _IN_HUB_CACHE.search(self.name):
            return cached[1].replace("--", "/")
        return self.name if _HUB_NAME.fullmatch(self.name) else None


def fingerprint(first_rows: Mapping[str, Tensor], vocabularies: Vocabularies) -> str:
    """A hash of the pieces, and of each matrix's first row. It stays the same when LoRA rounds its base to bfloat16."""
    digest = hashlib.sha256(json.dumps([vocabularies.source.pieces, vocabularies.target.pieces]).encode())
    for name in sorted(first_rows):
        digest.update(first_rows[name].detach().bfloat16().float().numpy().tobytes())
    return digest.hexdigest()
