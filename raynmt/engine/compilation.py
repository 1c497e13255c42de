"""Compiling the layers and the loss with `torch.compile`, and checking the result against the uncompiled step.

Each kind of layer is compiled once, for any number of tokens. So is the loss, except that a GPU has a kernel for it.
The code between the layers stays as it is, so gradients still reach their buckets layer by layer. Inductor caches what
it compiles between runs.

What a compiler does depends on the GPU and on the versions of torch and Triton. So every run checks the compiled step
on its first batch, and goes on without it if it fails.
"""

import functools
import logging
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raynmt.devices.selection import first_line
from raynmt.engine.batching import Batch
from raynmt.engine.gradients import Gradients
from raynmt.engine.optimizers import Optimizer
from raynmt.engine.pipeline import Pipeline

log = logging.getLogger(__name__)

# By the bytes of the dtype that is computed in. Rounding stays well below these, and a wrong kernel is off by about 1.
_TOLERANCES = {2: 0.2, 4: 0.01, 8: 1e-7}
_NEGLIGIBLE = 0.01  # Of the whole gradient's norm. A key's bias, for one, has a gradient of nothing but rounding.
_REPLAY_TOLERANCE = 1e-4  # A replay runs the same kernels as a call.
_MEMORY_MARGIN = 3  # A graph is recorded only while so many times a micro-batch's activations are free.
# Combo kernels join the casts of a layer's weights.
_OPTIONS: dict[str, Any] = {"deterministic": True, "combo_kernels": True}


class Disagreement(Exception):
    """The compiled step's results differ from the uncompiled one's."""


def inductor(function: Callable[..., Any]) -> Callable[..., Any]:
    """`fullgraph` makes a graph break an error."""
    warnings.filterwarnings("ignore", "TensorFloat32")  # Whoever asks for float32 wants its digits.
    return torch.compile(function, fullgraph=True, dynamic=False, options=_OPTIONS)


class _Compiler:
    """Once the step `is_checked`, a region that must be compiled anew for some batch, and cannot be, runs as it is."""

    def __init__(self) -> None:
        self.is_checked = False

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        from torch._dynamo.exc import FailOnRecompileLimitHit, TorchDynamoException  # This takes a second.

        chosen = inductor(function)

        def call(*arguments: object) -> Any:
            nonlocal chosen
            try:
                return chosen(*arguments)
            except (TorchDynamoException, FailOnRecompileLimitHit) as error:
                if not self.is_checked:
                    raise
                log.warning("A part of the step failed to compile (%s), and goes on uncompiled.", first_line(error))
                chosen = function
            return function(*arguments)

        return call


def _on_host(results: dict[str, Tensor], pipeline: Pipeline) -> dict[str, Tensor]:
    """The `results` and this rank's gradients, copied to the host to spare a GPU's memory."""
    named = pipeline.model.named_parameters()
    gradients = {f"the gradient of {name}": each.grad for name, each in named if each.grad is not None}
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in (results | gradients).items()}


def _results(pipeline: Pipeline, gradients: Gradients, batch: Batch) -> dict[str, Tensor]:
    gradients.zero()
    with pipeline.model.without_dropout():
        return _on_host(pipeline.run_alone(pipeline.prepare(batch, dropout_seed=0)), pipeline)


def _compare(found: dict[str, Tensor], expected: dict[str, Tensor], tolerance: float) -> None:
    norms = {name: float(tensor.double().norm()) for name, tensor in expected.items()}
    floor = _NEGLIGIBLE * sum(norm**2 for name, norm in norms.items() if name.startswith("the gradient")) ** 0.5
    for name, tensor in expected.items():
        scale = max(norms[name], floor if name.startswith("the gradient") else 0, torch.finfo(torch.float32).tiny)
        error = float((found[name] - tensor).double().norm()) / scale
        if not error <= tolerance:
            raise Disagreement(f"{name} is off by {error:.1%}")


def _failure(attempt: Callable[[], None]) -> str | None:
    """Why the attempt failed, or None."""
    try:
        attempt()
    except Disagreement as error:
        return str(error)
    except Exception as error:  # A compiler can fail in any way.
        return f"{type(error).__name__}: {first_line(error)}"
    return None


def _compile_on_this_rank(pipeline: Pipeline, gradients: Gradients, batch: Batch) -> str | None:
    if not pipeline.model.can_compile(pipeline.model.spec):
        return "LSTMs and relative position biases have no compiled form"
    expected = _results(pipeline, gradients, batch)

    def attempt() -> None:
        torch.compiler.reset()  # Code for earlier engines would count against torch's limit on recompiling.
        pipeline.use_compiler(compiler := _Compiler())
        _compare(_results(pipeline, gradients, batch), expected, _TOLERANCES[pipeline.precision.compute.itemsize])
        compiler.is_checked = True

    return _failure(attempt)


def compile_step(pipeline: Pipeline, gradients: Gradients, batch: Batch) -> None:
    """Compile the step if it then gives the same results for the micro-batch `batch`. Every rank must call this.

    Each rank checks its own part without communicating, so that one that fails leaves no other waiting.
    """
    mesh = pipeline.mesh
    with mesh.without_peers():
        own_failure = _compile_on_this_rank(pipeline, gradients, batch)
    failures = {rank: failure for rank, failure in enumerate(mesh.all_gather_object(own_failure)) if failure}
    if not failures:
        if mesh.is_leader:
            log.info("The step is compiled, and agrees with the uncompiled one.")
        return
    pipeline.use_compiler(None)
    if mesh.is_leader:
        rank, failure = min(failures.items())
        log.warning(
            "The step could not be compiled on %s (%s). Training goes on uncompiled, which is slower.",
            mesh.layout.role(rank),
            failure,
        )


def _start_cuda_graphs(pipeline: Pipeline, gradients: Gradients, batch: Batch) -> None:
    """Compare a replay with a call, with dropout. The graph is recorded with other tokens and another seed."""
    device, backwards = pipeline.mesh.device, batch.take(np.arange(len(batch))[::-1])
    gradients.zero()
    before = torch.cuda.memory_allocated(device)
    torch.cuda.reset_peak_memory_stats(device)
    expected = _on_host({"the loss": pipeline.run_alone(pipeline.prepare(batch, 1))["the loss"]}, pipeline)
    pipeline.use_cuda_graphs(gradients, _MEMORY_MARGIN * (torch.cuda.max_memory_allocated(device) - before))
    torch.cuda.empty_cache()  # What the uncompiled step has left there would count as used.
    for _ in range(2):
        pipeline.replay(pipeline.prepare(backwards, 0))
    gradients.zero()
    _compare(_on_host({"the loss": pipeline.replay(pipeline.prepare(batch, 1))}, pipeline), expected, _REPLAY_TOLERANCE)


def _can_replay(pipeline: Pipeline) -> bool:
    """A graph holds a whole forward and backward pass. It cannot rewind the generator to recompute a layer."""
    mesh = pipeline.mesh
    return mesh.device.type == "cuda" and mesh.layout.depth == 1 and not pipeline.model.checkpoints_activations


def _check_fused_muon(like: Optimizer, compute: torch.dtype, device: torch.device) -> None:
    """Compare both forms of Muon on a tall and a wide random matrix, over three steps of which one is skipped."""

    def moves(is_fused: bool) -> dict[str, Tensor]:
        random = functools.partial(torch.randn, generator=torch.Generator().manual_seed(0))
        first = {"Muon's tall matrix": random(96, 48).to(device), "Muon's wide matrix": random(48, 96).to(device)}
        parameters = {name: torch.nn.Parameter(weights.clone()) for name, weights in first.items()}
        optimizer = Optimizer(parameters, like.settings, compute)
        optimizer.fuses_muon = is_fused
        for step, gate in enumerate((1.0, 0.0, 1.0)):
            for parameter in parameters.values():
                parameter.grad = gate * random(parameter.shape).to(device)
            optimizer.step(0.01, step, torch.tensor(gate, device=device))
        return {name: (parameters[name].detach() - first[name]).cpu() for name in first}

    _compare(moves(is_fused=True), moves(is_fused=False), _TOLERANCES[compute.itemsize])


def speed_up_on_a_gpu(pipeline: Pipeline, gradients: Gradients, optimizer: Optimizer, batch: Batch) -> None:
    """Add CUDA graphs and the fused Muon to a compiled step, if they pass their checks. Every rank must call this."""
    if _can_replay(pipeline) and (failure := _failure(lambda: _start_cuda_graphs(pipeline, gradients, batch))):
        pipeline.cuda_graphs = None
        log.warning("The step is compiled, but runs without CUDA graphs, since with them %s.", failure)
    compute, failure = pipeline.precision.compute, None
    can_fuse = optimizer.can_fuse_muon and compute != torch.float16  # There the host decides whether to skip a step.
    if can_fuse and (failure := _failure(lambda: _check_fused_muon(optimizer, compute, pipeline.mesh.device))):
        log.warning("The step is compiled, but Muon is not fused (%s).", failure)
    # All ranks agree, since replicas that each compute Muon's whole update must round alike.
    optimizer.fuses_muon = not any(pipeline.mesh.all_gather_object(failure)) and can_fuse
