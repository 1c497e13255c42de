"""`raynmt export`: writing a model in another library's format. The writers are in `export`."""

import contextlib
import dataclasses
import functools
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from raynmt.errors import InputError
from raynmt.model_io.export import imported_to_transformers
from raynmt.model_io.families.registry import family_of
from raynmt.model_io.model_folder import BASIC_SPEC_KEYS, ModelFolder
from raynmt.models.spec import ModelSpec
from raynmt.models.tensor_files import StoredTensor
from raynmt.storage import full_disk
from raynmt.storage.location import Location
from raynmt.storage.ownership import OwnedFolder

_QUANTIZATIONS = {"ctranslate2": ("float32", "int8"), "transformers": ("float32",)}
_SCRATCH = ".exporting"
# What a model needs to become each class of transformers.
_HF_CLASSES: dict[str, dict[str, object]] = {
    "M2M100": {"positions": "fairseq", "norm": "pre", "norm_kind": "layer", "gated_feed_forward": False, "tie": "all"},
    "T5Gemma": {
        "positions": "rotary",
        "norm": "sandwich",
        "norm_kind": "rms",
        "gated_feed_forward": True,
        "tie": "all",
    },
}

Writer = Callable[[ModelFolder, dict[str, StoredTensor], Path], None]
"""Writes a model, given its weights, into an empty local folder."""


def _transformers_obstacles(spec: ModelSpec) -> dict[str, bool]:
    name = "T5Gemma" if spec.positions == "rotary" else "M2M100"
    needed = _HF_CLASSES[name].items()
    return {f"{name} needs model.{key}={str(value).lower()}": getattr(spec, key) != value for key, value in needed}


def _obstacle(folder: ModelFolder, library: str) -> str | None:
    """Why the library's format cannot hold this model, or None if it can."""
    if folder.origin:
        family = family_of(folder.origin)
        return None if library in family.export_formats else f"that export is not available for {family.description}"
    spec = folder.spec
    obstacles = {
        "it is an LSTM": spec.arch == "lstm",
        "it reads the source reversed": spec.reverse_source,
        "it has a vocabulary of whole words": folder.vocabularies.source.suffix != ".model",
    }
    if library == "transformers":
        obstacles |= _transformers_obstacles(spec)
    # The writers of raynmt's own models assume the default of every other field, so none is silently dropped.
    for field in dataclasses.fields(spec):
        if field.name not in (*BASIC_SPEC_KEYS, *_HF_CLASSES["T5Gemma"], "rotary_base", "frozen"):
            is_changed = getattr(spec, field.name) != field.default
            obstacles[f"it differs from raynmt's own models in {field.name}"] = is_changed
    return next((reason for reason, applies in obstacles.items() if applies), None)


def _writer(folder: ModelFolder, library: str, quantization: str) -> Writer:
    """Two of the writers import their library, which is an optional extra."""
    if library == "transformers" and folder.origin:
        return imported_to_transformers.write
    try:
        if library == "transformers":
            from raynmt.model_io.export import own_to_transformers

            return own_to_transformers.write
        from raynmt.model_io.export import to_ctranslate2

        return functools.partial(to_ctranslate2.write, quantization=quantization)
    except ModuleNotFoundError as error:
        raise InputError(f"This export needs {error.name}. Install raynmt with its `{library}` extra.") from error


def export(folder: ModelFolder, library: str, out: Location, quantization: str) -> None:
    if library not in _QUANTIZATIONS:
        raise InputError(f"There is no format {library}. Use {' or '.join(_QUANTIZATIONS)}.")
    if quantization not in _QUANTIZATIONS[library]:
        raise InputError(
            f"{library} takes the quantization {' or '.join(_QUANTIZATIONS[library])}, not {quantization}."
        )
    if reason := _obstacle(folder, library):
        raise InputError(f"{library} cannot hold {folder.folder}: {reason}. Use it with `raynmt translate`.")
    if out.exists() and not out.is_folder():
        raise InputError(f"{out} is a file. Give --out a new folder.")
    files = OwnedFolder(out, "export")
    files.check_unused()
    write = _writer(folder, library, quantization)
    with folder.open_weights() as weights, _all_or_nothing(files), _scratch(files) as scratch:
        write(folder, weights, scratch)
        for file in sorted(scratch.iterdir()):
            with files.reserve(file.name).writing() as path:
                shutil.move(file, path)


@contextlib.contextmanager
def _scratch(files: OwnedFolder) -> Iterator[Path]:
    """A local folder for the writer. It lies inside a local output, where the next export finds and deletes it."""
    if not files.folder.is_local:
        with full_disk.scratch_folder() as scratch:
            yield scratch
        return
    (inside := Path(files.reserve(_SCRATCH).path)).mkdir()
    with full_disk.naming(files.folder):
        yield inside
    inside.rmdir()


@contextlib.contextmanager
def _all_or_nothing(files: OwnedFolder) -> Iterator[None]:
    """The files are recorded as raynmt's until the last is written, so the next export deletes a killed one's."""

    def clear() -> None:
        files.delete(_SCRATCH, ".*")
        files.delete_all()

    is_new = not files.folder.exists()
    try:
        clear()
        yield
    except BaseException:
        clear()
        raise
    finally:
        files.hand_over()
        if is_new:
            files.folder.delete_empty_folders()
