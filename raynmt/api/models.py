"""Bringing models from other libraries, and handing them back."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from raynmt.api.types import Result

if TYPE_CHECKING:
    from raynmt.storage import PathLike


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
    from raynmt import records
    from raynmt.decoding import importing
    from raynmt.published.language_codes import Languages
    from raynmt.storage import Location

    languages = Languages(source_lang, target_lang)
    return records.to_json(importing.import_model(os.fspath(name_or_folder), Location.of(out), languages, revision))


def export(model: PathLike, *, format: str, out: PathLike, quantization: str = "float32") -> None:
    """Write a Transformer for `ctranslate2` (also as `int8`) or `transformers`. An import keeps its family."""
    from raynmt.decoding.export import export as write
    from raynmt.decoding.model_folder import ModelFolder
    from raynmt.storage import Location

    write(ModelFolder.open(model), format, Location.of(out), quantization)
