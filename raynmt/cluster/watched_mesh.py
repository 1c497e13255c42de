"""A mesh whose time-outs are kept by a watchdog.

When gloo times out, it raises an error. NCCL's calls return at once and the GPU does the waiting, so torch can only end
the whole process, which looks like a lost actor and would be tried again. One actor alone makes no such calls at all.
"""

from datetime import timedelta
from typing import Literal, TypeVar

import torch

from raynmt.cluster.hangs import Allow
from raynmt.config.schema import ParallelConfig
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.training.commands import TrainStep

T = TypeVar("T")
_MARGIN = timedelta(minutes=5)


class WatchedMesh(Mesh):
    """`allow` is told the time-out of each of the leader's commands. The groups' own time-outs come later."""

    def __init__(
        self, layout: Layout, rank: int, device: torch.device, backend: str, parallel: ParallelConfig, allow: Allow
    ) -> None:
        self._allow = allow
        self._for_a_step = timedelta(minutes=parallel.timeout_minutes)
        self._for_the_rest = timedelta(minutes=parallel.validation_timeout_minutes)
        later = max(self._for_a_step, self._for_the_rest) + _MARGIN
        super().__init__(layout, rank, device, backend, later, later)
        allow(self._for_the_rest)  # To build the model, or to read it.

    def broadcast_object(self, value: T | None, timeout: Literal["step", "long"] = "step") -> T:
        command = super().broadcast_object(value, timeout)
        self._allow(self._for_a_step if isinstance(command, TrainStep) else self._for_the_rest)
        return command
