"""A variable for CTranslate2's converter that stays in the model's file until the converter reads it."""

import math

import numpy as np
import torch
from ctranslate2.specs.model_spec import NumpyVariable, Variable

from raynmt.models.tensor_files import StoredTensor


class StoredVariable(Variable):
    """Always float32. The converter quantizes or writes one variable at a time, and keeps only what it quantized."""

    def __init__(self, tensor: StoredTensor) -> None:
        self._tensor = tensor

    def __getitem__(self, rows: slice) -> "StoredVariable":
        return StoredVariable(self._tensor[rows])

    @property
    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    @property
    def dtype(self) -> str:
        return "float32"

    def numpy(self) -> np.ndarray:
        return self._tensor.read().float().numpy()

    def num_bytes(self) -> int:
        return math.prod(self.shape) * torch.float32.itemsize

    def to_bytes(self) -> memoryview:
        return self.numpy().data

    def _to(self, dtype: str) -> Variable:
        return NumpyVariable(self.numpy()).to(dtype)

    def _equal(self, other: "StoredVariable") -> bool:
        """The converter stores equal variables once. Tied ones are the same rows of the file."""
        return self._tensor == other._tensor
