"""Writing a model in the formats of other libraries, each of which is an extra."""

import contextlib
import importlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from raynmt.errors import InputError
from raynmt.model_io.model_folder import ModelFolder
from raynmt.storage import full_disk
from raynmt.storage.location import Location
from raynmt.storage.ownership import OwnedFolder

_QUANTIZATIONS = {"ctranslate2": ("float32", "int8"), "transformers": ("float32",)}
_SCRATCH = ".exporting"


def _obstacle(folder: ModelFolder, library: str) -> str | None:
    if folder.origin:
        return None
    spec = folder.spec
    obstacles = {
        "it is an LSTM": spec.arch == "lstm",
        "it reads the source reversed": spec.reverse_source,
        "it has a vocabulary of whole words": folder.vocabularies.source.suffix != ".model",
        "M2M100 has pre-norm only": library == "transformers" and spec.norm != "pre",
        "M2M100 has one matrix for all embeddings": library == "transformers" and spec.tie != "all",
    }
    return next((reason for reason, applies in obstacles.items() if applies), None)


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
    module = "published" if folder.origin and library == "transformers" else f"to_{library}"
    try:
        writer = importlib.import_module(f"{__name__}.{module}")
    except ModuleNotFoundError as error:
        raise InputError(f"This export needs {error.name}. Install raynmt with its `{library}` extra.") from error
    with folder.open_weights() as weights, _all_or_nothing(files), _scratch(files) as scratch:
        writer.write(folder, weights, scratch, quantization)
        for file in sorted(scratch.iterdir()):
            with files.reserve(file.name).writing() as path:
                shutil.move(file, path)


@contextlib.contextmanager
def _scratch(files: OwnedFolder) -> Iterator[Path]:
    """A folder for the libraries to write into. On a disk it lies in the output, where the next export finds it."""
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
    """The files have receipts until the last is there, so the next export clears away what a killed one wrote."""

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
