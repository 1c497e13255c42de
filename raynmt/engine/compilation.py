"""Compiling the layers and the loss with `torch.compile`, and checking the result against the uncompiled step.

Each kind of layer is compiled once, for any number of tokens, and so is each half of the loss. The code between them
stays as it is, so gradients still reach their buckets layer by layer. Inductor caches what it compiles between runs.

This has run through Inductor's CPU back end, but never on a GPU, and so never with CUDA graphs. That is why every run
checks it on its first batch, and goes on without it if it fails.
"""

import functools
import logging
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from raynmt.devices.selection import first_line
from raynmt.engine.batching import Batch
from raynmt.engine.gradients import Gradients
from raynmt.engine.pipeline import Pipeline
from raynmt.models.base import Compiler

log = logging.getLogger(__name__)

# By the bytes of the dtype that is computed in. Rounding stays well below these, and a wrong kernel is off by about 1.
_TOLERANCES = {2: 0.2, 4: 0.01, 8: 1e-7}
_NEGLIGIBLE = 0.01  # Of the whole gradient's norm. A key's bias, for one, has a gradient of nothing but rounding.
_GRAPH_RUNS = 3  # Inductor warms a CUDA graph up in its first run, records it in the second, and then replays it.


class Disagreement(Exception):
    """The compiled step's results differ from the uncompiled one's."""


def inductor(cuda_graphs: bool) -> Compiler:
    """A function that compiles a region. `fullgraph` makes a graph break an error."""
    options: dict[str, Any] = {"deterministic": True, "triton.cudagraphs": cuda_graphs}
    return functools.partial(torch.compile, fullgraph=True, dynamic=False, options=options)


def _results(pipeline: Pipeline, gradients: Gradients, batch: Batch) -> dict[str, Tensor]:
    """This rank's outputs and gradients for one micro-batch, copied to the host to spare a GPU's memory."""
    gradients.zero()
    results = pipeline.run_alone(pipeline.prepare(batch, dropout_seed=0))
    for name, parameter in pipeline.model.named_parameters():
        if parameter.grad is not None:
            results[f"the gradient of {name}"] = parameter.grad
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in results.items()}


def _compare(found: dict[str, Tensor], expected: dict[str, Tensor], tolerance: float) -> None:
    norms = {name: float(tensor.double().norm()) for name, tensor in expected.items()}
    floor = _NEGLIGIBLE * sum(norm**2 for name, norm in norms.items() if name.startswith("the gradient")) ** 0.5
    for name, tensor in expected.items():
        scale = max(norms[name], floor if name.startswith("the gradient") else 0, torch.finfo(torch.float32).tiny)
        error = float((found[name] - tensor).double().norm()) / scale
        if not error <= tolerance:
            raise Disagreement(f"{name} is off by {error:.1%}")


def _attempts(pipeline: Pipeline) -> Iterator[bool]:
    """Whether each attempt uses CUDA graphs.

    A replay overwrites the activations of the one before, so graphs need a micro-batch to end before the next begins.
    """
    mesh = pipeline.mesh
    if mesh.device.type == "cuda" and mesh.layout.depth == 1 and not pipeline.model.checkpoints_activations:
        yield True
    yield False


def _compile_on_this_rank(pipeline: Pipeline, gradients: Gradients, batch: Batch) -> str | None:
    """Returns why no attempt worked, or None."""
    model, failure = pipeline.model, None
    if not model.can_compile(model.spec):
        return "LSTMs and relative position biases have no compiled form"
    with model.without_dropout():
        expected = _results(pipeline, gradients, batch)
    for cuda_graphs in _attempts(pipeline):
        try:
            torch.compiler.reset()  # Code for earlier engines would count against torch's limit on recompiling.
            pipeline.use_compiler(inductor(cuda_graphs), inductor(cuda_graphs=False), cuda_graphs)
            with model.without_dropout():
                for _ in range(_GRAPH_RUNS if cuda_graphs else 1):
                    found = _results(pipeline, gradients, batch)
            _compare(found, expected, _TOLERANCES[pipeline.precision.compute.itemsize])
            if failure:
                log.warning("The step is compiled, but runs without CUDA graphs, since with them %s.", failure)
            return None
        except Disagreement as error:
            failure = str(error)
        except Exception as error:  # A compiler can fail in any way.
            failure = f"{type(error).__name__}: {first_line(error)}"
    return failure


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
    pipeline.use_compiler(None, None, cuda_graphs=False)
    torch.compiler.reset()  # This frees the memory of any CUDA graphs.
    if mesh.is_leader:
        rank, failure = min(failures.items())
        log.warning(
            "The step could not be compiled on %s (%s). Training goes on uncompiled, which is slower.",
            mesh.layout.role(rank),
            failure,
        )
