"""Reading a published model's tensors, and writing them under raynmt's names, with one file open at a time."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import logging
import math
import pickle
import struct
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from raynmt.errors import InputError
from raynmt.model_io.repository import Repository
from raynmt.models.blocks import row_blocks
from raynmt.models.tensor_files import header_bytes, open_tensors

log = logging.getLogger(__name__)
_FLOAT_TYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def _load(path: Path) -> object:
    if path.suffix == ".safetensors":
        return safetensors.torch.load_file(path)
    # Files from before torch 1.6, as many of OPUS-MT's are, cannot be memory-mapped.
    return torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))


class WeightFiles:
    """A repository's checkpoint, which may be sharded. `file_of` maps each tensor's name to its file.

    `usual_name` renames a stored tensor, or leaves it out by returning None.
    """

    def __init__(self, repository: Repository, usual_name: Callable[[str], str | None]) -> None:
        self.repository, self.files = repository, repository.weight_files()
        self._open_file = ""
        self._open_tensors: dict[str, Tensor] = {}
        self.file_of: dict[str, str] = {}
        self._stored_names: dict[str, str] = {}
        self._dtypes: dict[str, torch.dtype] = {}
        for file in self.files:
            for stored, dtype in [(stored, tensor.dtype) for stored, tensor in self._tensors(file).items()]:
                if name := usual_name(stored):
                    self.file_of[name], self._stored_names[name], self._dtypes[name] = file, stored, dtype

    def _tensors(self, file: str) -> dict[str, Tensor]:
        if file != self._open_file:
            self._open_file, self._open_tensors = "", {}  # Free one shard before reading the next.
            try:
                content = _load(self.repository.folder / file)
            except pickle.UnpicklingError as error:
                problem = "it is damaged, or holds more than tensors, and raynmt runs no code from a model"
                raise self.repository.damaged(file, problem) from error
            except (safetensors.SafetensorError, RuntimeError, OSError, EOFError, struct.error, LookupError) as error:
                raise self.repository.damaged(file, "it is cut short or damaged") from error
            if not isinstance(content, dict) or not all(isinstance(value, Tensor) for value in content.values()):
                raise self.repository.damaged(file, "it is not a state dict of tensors")
            self._open_file, self._open_tensors = file, content
        return self._open_tensors

    def _mismatch(self, problem: str) -> InputError:
        return InputError(
            f"The weights of {self.repository.name} do not fit its config.json: {problem}. "
            "Name a whole translation model, with any adapter merged into it."
        )

    def first_of(self, *names: str) -> str:
        """The first of these names that the checkpoint has. It may store tied tensors under any of their names."""
        for name in names:
            if name in self.file_of:
                return name
        raise self._mismatch(f"they lack {names[0]}")

    def _dtype(self, name: str) -> torch.dtype:
        dtype = self._dtypes[self.first_of(name)]
        if dtype not in _FLOAT_TYPES:
            raise InputError(f"{self.repository.name} is quantized: {name} is {dtype}. Import the original.")
        return dtype

    def common_dtype(self, names: Iterable[str]) -> torch.dtype:
        """The narrowest type that holds all these tensors exactly."""
        return functools.reduce(torch.promote_types, map(self._dtype, names))

    def read(self, name: str) -> Tensor:
        self._dtype(name)
        tensor = self._tensors(self.file_of[name])[self._stored_names[name]]
        if tensor.dim() == 0:
            raise self._mismatch(f"{name} is a single number")
        return tensor

    def _blocks(self, name: str, dtype: torch.dtype) -> Iterator[memoryview]:
        """A safetensors file is read past its memory map, whose pages would add up to the whole file."""
        tensor, path = self.read(name).detach(), self.repository.folder / self.file_of[name]
        with open_tensors(path) if path.suffix == ".safetensors" else contextlib.nullcontext(None) as stored:
            for rows in row_blocks(tuple(tensor.shape)):
                block = stored[self._stored_names[name]][rows].read() if stored else tensor[rows]
                yield block.to(dtype).contiguous().view(torch.uint8).numpy().data

    def _digest(self, name: str) -> bytes:
        digest = hashlib.sha256()
        for block in self._blocks(name, torch.float32):
            digest.update(block)
        return digest.digest()

    def are_equal(self, first: str, second: str) -> bool:
        return first == second or self._digest(first) == self._digest(second)

    def convert(
        self,
        shapes: Mapping[str, tuple[int, ...]],
        parts: Mapping[str, Mapping[str, range]],
        dtype: torch.dtype,
        out: Path,
    ) -> None:
        """Write a safetensors file. `parts` has the checkpoint's tensors that fill each of `shapes`, with their rows.

        safetensors' own writer needs all tensors in memory. Here each part goes straight to its offset in the file.
        """
        places: dict[str, list[tuple[str, tuple[int, ...], int]]] = {file: [] for file in self.files}
        end = 0
        for name, shape in shapes.items():
            for part, rows in parts[name].items():
                part_shape = (len(rows), *shape[1:])
                places[self.file_of[self.first_of(part)]].append((part, part_shape, end))
                end += math.prod(part_shape) * dtype.itemsize

        with out.open("wb") as stream:
            stream.write(header_bytes(shapes, dtype))
            data_start = stream.tell()
            for number, file in enumerate(self.files, 1):
                log.info("Converting %s (%d of %d)", file, number, len(self.files))
                for part, shape, offset in places[file]:
                    self._check_shape(part, shape)
                    stream.seek(data_start + offset)
                    stream.writelines(self._blocks(part, dtype))

    def _check_shape(self, name: str, shape: tuple[int, ...]) -> None:
        stored = tuple(self.read(name).shape)
        if stored not in (shape, (1, *shape)):  # Marian's output bias is a matrix of one row.
            raise self._mismatch(f"{name} has the shape {list(stored)}, not {list(shape)}")

    def check_used(self, used: set[str], ignored: tuple[str, ...]) -> None:
        """Refuse a tensor that the model has no place for, unless its name ends with one of `ignored`."""
        for name in self.file_of:
            if name not in used and not name.endswith(ignored):
                raise self._mismatch(f"such a model has no {name}")
