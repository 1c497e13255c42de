"""Writing a model in the formats of other libraries, each of which is an extra."""

import importlib
import tempfile
from pathlib import Path

import torch

from raynmt.decoding.model_folder import ModelFolder
from raynmt.errors import InputError
from raynmt.storage import Location

_QUANTIZATIONS = {"ctranslate2": ("float32", "int8"), "transformers": ("float32",)}


def _obstacle(folder: ModelFolder, library: str) -> str | None:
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
    if out.exists() and (not out.is_folder() or out.children()):
        raise InputError(f"{out} is not empty. Give --out a new folder.")
    try:
        writer = importlib.import_module(f"{__name__}.to_{library}")
    except ModuleNotFoundError as error:
        raise InputError(f"This export needs {error.name}. Install raynmt with its `{library}` extra.") from error
    weights = {name: x.detach() for name, x in folder.load(torch.device("cpu"), torch.float32).named_parameters()}
    with tempfile.TemporaryDirectory() as scratch:
        writer.write(folder, weights, Path(scratch), quantization)
        for file in Path(scratch).iterdir():
            (out / file.name).write_bytes(file.read_bytes())
