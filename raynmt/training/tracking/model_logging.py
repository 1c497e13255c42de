"""Logs a model folder to MLflow as code and safetensors, so that it loads and serves without pickle."""

import contextlib
import shutil
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import mlflow
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from raynmt.storage.full_disk import scratch_folder
from raynmt.storage.location import Location
from raynmt.training.tracking.requirements import PACKAGE, pip_requirements


@dataclass(frozen=True)
class _Defaults:
    beam: int
    length_penalty: float


@dataclass(frozen=True)
class _ModelJsonDefaults:
    """The part of `model.json` that the signature needs. `ModelFolder` would import torch in this process."""

    usage: _Defaults


def log_model(model: Location, uri: str, run_id: str) -> None:
    """raynmt's own code is logged with the model, since no package index has it."""
    defaults = (model / "model.json").read_record(_ModelJsonDefaults).usage
    text = Schema([ColSpec("string")])
    settings = [
        ParamSpec("beam", "long", defaults.beam),
        ParamSpec("length_penalty", "double", float(defaults.length_penalty)),
        *(ParamSpec(name, "string", "") for name in ("tag", "source_lang", "target_lang")),  # Blank is the model's own.
        ParamSpec("raw", "boolean", False),
        ParamSpec("glossary", "string", ""),
    ]
    mlflow.set_tracking_uri(uri)
    with contextlib.ExitStack() as stack:
        folder = Path(model.path)  # MLflow copies it twice, and a third copy of a large model might not fit the disk.
        reads_as_uri = quote(model.path) != model.path  # MLflow would take a `?` or a `%` in it for a URI's.
        if not model.is_local or reads_as_uri or any(file.is_partial for file in model.files_below()):
            folder = stack.enter_context(scratch_folder()) / "model"
            folder.mkdir()
            for file in model.children():
                with file.reading() as path:
                    shutil.copyfile(path, folder / file.name)
        stack.enter_context(mlflow.start_run(run_id))
        mlflow.pyfunc.log_model(
            name="model",
            python_model=str(Path(__file__).with_name("served_model.py")),
            artifacts={"model": str(folder)},
            code_paths=[str(PACKAGE)],
            pip_requirements=pip_requirements(),
            signature=ModelSignature(text, text, ParamSchema(settings)),
        )
