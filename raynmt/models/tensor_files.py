"""Reading and writing safetensors files a block of rows at a time.

The library's writer needs all tensors at once. Its reader maps the file, and every page that has been read then counts
as the process's memory until the file is closed.
"""

from __future__ import annotations

import bisect
import contextlib
import dataclasses
import io
import itertools
import json
import math
import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import safetensors
import torch
from torch import Tensor

from raynmt.models.blocks import row_blocks

_FLOAT_TYPES = {"F16": torch.float16, "BF16": torch.bfloat16, "F32": torch.float32, "F64": torch.float64}
_HEADER_LENGTH = struct.Struct("<Q")

Dtypes = torch.dtype | Mapping[str, torch.dtype]
"""One dtype for all of a file's tensors, or each one's by its name."""


@dataclass(frozen=True)
class StoredTensor:
    """A tensor in an open file. `dtype` is None unless it holds floating-point numbers."""

    stream: io.BufferedReader
    offset: int
    shape: tuple[int, ...]
    dtype: torch.dtype | None

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> StoredTensor:
        """Some consecutive rows, which are not read yet."""
        assert self.dtype is not None
        start, stop, _ = rows.indices(len(self))
        offset = self.offset + start * math.prod(self.shape[1:]) * self.dtype.itemsize
        return dataclasses.replace(self, offset=offset, shape=(max(0, stop - start), *self.shape[1:]))

    def chunk(self, parts: int) -> list[StoredTensor]:
        """Equal runs of rows."""
        rows = len(self) // parts
        return [self[index * rows : (index + 1) * rows] for index in range(parts)]

    def read(self) -> Tensor:
        tensor = torch.empty(self.shape, dtype=self.dtype, device="cpu")
        self.stream.seek(self.offset)
        if self.stream.readinto(_bytes_of(tensor)) != tensor.nbytes:
            raise safetensors.SafetensorError("the file was cut short while it was read")
        return tensor

    @torch.no_grad()
    def copy_to(self, destination: Tensor) -> None:
        for rows in row_blocks(self.shape):
            destination[rows].copy_(self[rows].read())


def _bytes_of(tensor: Tensor) -> memoryview:
    return tensor.view(-1).view(torch.uint8).numpy().data


@contextlib.contextmanager
def open_tensors(path: Path) -> Iterator[dict[str, StoredTensor]]:
    """Raises a SafetensorError if the file is damaged. It stays open, so a writer may replace it in the meantime."""
    with path.open("rb") as stream:
        with safetensors.safe_open(path, "pt", backend="pread"):  # This checks the header against the file's size.
            (length,) = _HEADER_LENGTH.unpack(stream.read(_HEADER_LENGTH.size))
            header = json.loads(stream.read(length))
        header.pop("__metadata__", None)
        start = stream.tell()
        yield {
            name: StoredTensor(
                stream, start + entry["data_offsets"][0], tuple(entry["shape"]), _FLOAT_TYPES.get(entry["dtype"])
            )
            for name, entry in header.items()
        }


def _dtype_of(name: str, dtypes: Dtypes) -> torch.dtype:
    return dtypes if isinstance(dtypes, torch.dtype) else dtypes[name]


def header_bytes(shapes: Mapping[str, tuple[int, ...]], dtypes: Dtypes) -> bytes:
    """How a file begins whose tensors follow in this order."""
    type_names = {dtype: name for name, dtype in _FLOAT_TYPES.items()}
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, shape in shapes.items():
        dtype = _dtype_of(name, dtypes)
        start, end = end, end + math.prod(shape) * dtype.itemsize
        header[name] = {"dtype": type_names[dtype], "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)  # So that the tensors are aligned.
    return _HEADER_LENGTH.pack(len(text)) + text


def write_blocks(path: Path, shapes: Mapping[str, tuple[int, ...]], dtypes: Dtypes, blocks: Iterable[Tensor]) -> None:
    """`blocks` has the rows of each tensor in turn, on any device."""
    with path.open("wb") as stream:
        stream.write(header_bytes(shapes, dtypes))
        ends = list(itertools.accumulate(map(math.prod, shapes.values())))
        names, written = list(shapes), 0
        for block in blocks:
            dtype = _dtype_of(names[bisect.bisect(ends, written)], dtypes)
            stream.write(_bytes_of(block.detach().to("cpu", dtype).contiguous()))
            written += block.numel()


def write_tensors(path: Path, tensors: Mapping[str, Tensor | StoredTensor], dtypes: Dtypes) -> None:
    shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    blocks = (tensor[rows] for name, tensor in tensors.items() for rows in row_blocks(shapes[name]))
    write_blocks(path, shapes, dtypes, (each.read() if isinstance(each, StoredTensor) else each for each in blocks))
