"""Bringing models from other libraries, and handing them back."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from raynmt.commands.api.types import Result

if TYPE_CHECKING:
    from raynmt.storage.location import PathLike


def import_model(
    name_or_folder: PathLike,
    *,
    out: PathLike,
    source_lang: str | None = None,
    target_lang: str | None = None,
    revision: str | None = None,
) -> Result:
    """Make the model folder `out` from a published model, on the Hugging Face Hub or in a folder.

    Returns its `name`, `revision`, `license`, `family`, `source_lang`, `target_lang` and `parameters`.
    """
    from raynmt.model_io import importing
    from raynmt.storage import records
    from raynmt.storage.location import Location
    from raynmt.vocab.language_codes import LanguagePair

    languages = LanguagePair(source_lang, target_lang)
    return records.to_json(importing.import_model(os.fspath(name_or_folder), Location.of(out), languages, revision))


def export(model: PathLike, *, format: str, out: PathLike, quantization: str = "float32") -> None:
    """Write a Transformer for `ctranslate2` (also as `int8`) or `transformers`. An import keeps its family."""
    from raynmt.model_io.exporting import export as write
    from raynmt.model_io.model_folder import ModelFolder
    from raynmt.storage.location import Location

    write(ModelFolder.open(model), format, Location.of(out), quantization)
