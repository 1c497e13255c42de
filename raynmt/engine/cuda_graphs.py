"""CUDA graphs, with which the host launches a whole forward and backward pass in a few calls.

Without them, Python takes longer to launch a small micro-batch's kernels than a GPU takes to run them.
"""

import logging
import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
from torch import Tensor

from raynmt.devices.selection import first_line
from raynmt.models.packing import leaves

log = logging.getLogger(__name__)

_MAX_SHAPES = 256
Inputs = TypeVar("Inputs")
Pause = Callable[[int], None]
"""What the host does at a point within the work, such as starting an all-reduce. The number says which point."""


@dataclass(frozen=True)
class _Recording:
    """The graphs read `inputs` and write `result`. Between each two of them lies one of the `pauses`."""

    inputs: list[Tensor]
    graphs: list["torch.cuda.CUDAGraph"]
    pauses: list[int]
    result: Tensor

    def replay(self, inputs: list[Tensor], pause: Pause) -> Tensor:
        for recorded, given in zip(self.inputs, inputs, strict=True):
            recorded.copy_(given)
        self.graphs[0].replay()
        for point, graph in zip(self.pauses, self.graphs[1:], strict=True):
            pause(point)
            graph.replay()
        return self.result


class CudaGraphs(Generic[Inputs]):
    """Runs `work(inputs, pause)`, and replays it for inputs whose shapes have come before.

    The inputs are dataclasses and tuples of tensors and hashable values. `work` must launch the same kernels whenever
    those shapes and values are the same, and must never wait for the GPU. A replay gives the same numbers as a call,
    random ones included, so it does not matter to a run which of its steps are replayed.

    The graphs share their memory, but the calls that are not replayed need as much again. So nothing more is recorded
    once the GPU has less than `needed_bytes` free.
    """

    def __init__(self, work: Callable[[Inputs, Pause], Tensor], device: torch.device, needed_bytes: int) -> None:
        self._work, self._device, self._needed_bytes = work, device, needed_bytes
        self._stream, self._pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self._met: set[Hashable] = set()
        self._has_failed = False
        self.recordings: dict[Hashable, _Recording] = {}

    def __call__(self, inputs: Inputs, pause: Pause) -> Tensor:
        """The result is valid until the next call."""
        parts = list(leaves(inputs))
        tensors = [leaf for leaf in parts if isinstance(leaf, Tensor)]
        shapes = tuple(leaf.shape if isinstance(leaf, Tensor) else leaf for leaf in parts)
        # The first call with these shapes may compile a kernel or fill a cache, which a recording must not do.
        if shapes in self._met and shapes not in self.recordings and self._may_record():
            try:
                self.recordings[shapes] = self._record(inputs, tensors)
            except Exception as error:  # Recording has run nothing, so the work can still be done without it.
                self._has_failed = True
                log.warning("A CUDA graph could not be recorded (%s). Training goes on without.", first_line(error))
        if recording := self.recordings.get(shapes):
            return recording.replay(tensors, pause)
        if len(self._met) < _MAX_SHAPES:
            self._met.add(shapes)
        return self._work(inputs, pause)

    def _may_record(self) -> bool:
        return not self._has_failed and torch.cuda.mem_get_info(self._device)[0] >= self._needed_bytes

    def _record(self, inputs: Inputs, tensors: list[Tensor]) -> _Recording:
        graphs: list[torch.cuda.CUDAGraph] = []
        pauses: list[int] = []

        def begin_graph() -> None:
            graphs.append(torch.cuda.CUDAGraph())
            graphs[-1].capture_begin(self._pool, capture_error_mode="thread_local")  # NCCL has threads of its own.

        def pause(point: int) -> None:
            graphs[-1].capture_end()
            pauses.append(point)
            begin_graph()

        usual_stream = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(usual_stream)
        with (
            torch.cuda.stream(self._stream),
            torch.autograd.set_multithreading_enabled(False),  # The thread that began a graph must end it.
            warnings.catch_warnings(action="ignore"),  # A graph between two pauses may be empty.
        ):
            begin_graph()
            try:
                result = self._work(inputs, pause)
            finally:
                graphs[-1].capture_end()
        usual_stream.wait_stream(self._stream)
        return _Recording(tensors, graphs, pauses, result)
