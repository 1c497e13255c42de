"""The model folder: weights, vocabularies and one JSON file, with no trace of the layout. See `docs/formats.md`."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import safetensors
import safetensors.torch
import torch

from raynmt.corpus.vocabulary import Vocabularies
from raynmt.errors import InputError
from raynmt.models.base import Model
from raynmt.models.initialization import build
from raynmt.models.spec import ModelSpec
from raynmt.storage import Location, PathLike, read_versioned

FORMAT_VERSION = 1
_DESCRIPTION, _WEIGHTS = "model.json", "model.safetensors"


@dataclass(frozen=True)
class DecodingDefaults:
    """How the model was meant to be used."""

    source_lang: str | None = None
    target_lang: str | None = None
    tag: str | None = None
    max_length: int = 200
    beam: int = 5
    length_penalty: float = 1.0


@dataclass(frozen=True)
class ModelFolder:
    """`trained` holds the step that the weights are from, and their validation scores."""

    folder: Location
    spec: ModelSpec
    vocabularies: Vocabularies
    defaults: DecodingDefaults
    trained: dict[str, Any]

    @staticmethod
    def exists(folder: Location) -> bool:
        return (folder / _DESCRIPTION).exists()

    @classmethod
    def open(cls, where: PathLike | Location) -> ModelFolder:
        """Open a model folder, or the one inside a run folder. The weights are not read yet."""
        given = Location.of(where)
        folder = given if cls.exists(given) else given / "model"
        if not cls.exists(folder):
            state = f"holds no {_DESCRIPTION}" if given.exists() else "does not exist"
            raise InputError(f"{given} {state}. Name a model folder, or a run that has been validated once.")
        stored = read_versioned(folder / _DESCRIPTION, FORMAT_VERSION)
        vocabularies = Vocabularies.load(folder, stored["vocabularies"])
        return cls(
            folder, ModelSpec(**stored["spec"]), vocabularies, DecodingDefaults(**stored["usage"]), stored["trained"]
        )

    def write(self, model: Model) -> None:
        with (self.folder / _WEIGHTS).writing() as path:
            weights = {name: x.detach().cpu().contiguous() for name, x in model.named_parameters()}
            safetensors.torch.save_file(weights, path)
            path.chmod(0o644)
        description = {
            "format_version": FORMAT_VERSION,
            "spec": dataclasses.asdict(self.spec),
            "vocabularies": self.vocabularies.save(self.folder),
            "usage": dataclasses.asdict(self.defaults),
            "trained": self.trained,
        }
        (self.folder / _DESCRIPTION).write_json(description)

    @contextlib.contextmanager
    def _weights(self) -> Iterator[Any]:
        file = self.folder / _WEIGHTS
        try:
            with file.reading() as path, safetensors.safe_open(path, "pt") as weights:
                yield weights
        except (OSError, safetensors.SafetensorError) as error:
            raise InputError(f"{file} is missing or damaged: {error}. Copy the whole folder again.") from error

    @torch.no_grad()
    def fill(self, model: Model) -> None:
        """Give a model, or a part of one, these weights."""
        with self._weights() as weights:
            for name, parameter in model.owned_parameters().items():
                first = model.row_offset(name)
                parameter.copy_(weights.get_slice(name)[first : first + len(parameter)])

    def load(self, device: torch.device, dtype: torch.dtype) -> Model:
        model = build(self.spec).to(device, dtype).eval().requires_grad_(False)
        self.fill(model)
        return model
