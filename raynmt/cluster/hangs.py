"""Noticing a hang under NCCL.

When gloo times out, it raises an error. NCCL's calls return at once and the GPU does the waiting, so torch can only end
the whole process, which looks like a lost actor and would be tried again. A thread here keeps the time instead.
"""

import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Literal, TypeVar

import torch

from raynmt.errors import TrainingError
from raynmt.parallel.layout import Layout
from raynmt.parallel.mesh import Mesh
from raynmt.training.commands import TrainStep

T = TypeVar("T")
_POLL_SECONDS = 0.2
_MARGIN = timedelta(minutes=5)


def hang_error(role: str) -> TrainingError:
    return TrainingError(
        f"An actor hangs: {role} timed out waiting for it. If it is only slow, raise parallel.timeout_minutes "
        "or parallel.validation_timeout_minutes. The same command goes on from the last checkpoint."
    )


class Watchdog:
    """Calls `on_hang`, in a thread of its own, if the time that was last allowed runs out inside the `with` block."""

    def __init__(self, allowed: timedelta, on_hang: Callable[[], object]) -> None:
        self._on_hang, self._ended = on_hang, threading.Event()
        self.allow(allowed)

    def allow(self, allowed: timedelta) -> None:
        self._deadline = time.monotonic() + allowed.total_seconds()

    def _watch(self) -> None:
        while not self._ended.wait(_POLL_SECONDS):
            if time.monotonic() > self._deadline:
                self._on_hang()
                return

    def __enter__(self) -> "Watchdog":
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._ended.set()


class WatchedMesh(Mesh):
    """Each of the leader's commands gets its time-out from the `watchdog`. The groups' own time-outs come later."""

    def __init__(
        self,
        layout: Layout,
        rank: int,
        device: torch.device,
        backend: str,
        timeout: timedelta,
        long_timeout: timedelta,
        watchdog: Watchdog,
    ) -> None:
        self._watchdog, self._for_a_step, self._for_the_rest = watchdog, timeout, long_timeout
        later = max(timeout, long_timeout) + _MARGIN
        super().__init__(layout, rank, device, backend, later, later)
        watchdog.allow(long_timeout)  # To build the model, or to read it.

    def broadcast_object(self, value: T | None, timeout: Literal["step", "long"] = "step") -> T:
        command = super().broadcast_object(value, timeout)
        self._watchdog.allow(self._for_a_step if isinstance(command, TrainStep) else self._for_the_rest)
        return command
