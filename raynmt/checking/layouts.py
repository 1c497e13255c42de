"""Steps that are sharded over all ranks against whole ones, and the speed of the collectives between the ranks."""

import time

import torch

from raynmt.checking.samples import RATE, TRANSFORMER, random_batch, relative_error
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.engine.optimizers import OptimizerSettings
from raynmt.engine.step import Engine, EngineSettings

_BANDWIDTH_NUMBERS = {"cpu": 2**21, "cuda": 2**24}
_BANDWIDTH_ROUNDS = 3


def layouts_for(ranks: int) -> list[Layout]:
    """Replicas, and a pipeline. From 4 ranks on, it has several stages and several softmax shards."""
    pipelines = [Layout(1, 2, 0), Layout(1, 1, 1)] if ranks == 2 else [Layout(1, 2, ranks - 2)]
    return [Layout(ranks, 1, 0), *pipelines]


def sharded_step_error(mesh: Mesh) -> float:
    """This rank's largest relative error in float64: of the losses, the gradient's norms, and its weights."""
    settings = EngineSettings(OptimizerSettings("muon"), precision="float64", micro_batch_tokens=64)
    sharded, whole = Engine(TRANSFORMER, settings, mesh), Engine(TRANSFORMER, settings, Mesh(Layout(), 0, mesh.device))

    def train(engine: Engine) -> list[torch.Tensor]:
        results = [engine.step(random_batch(12), step, RATE) for step in range(2)]
        return [torch.tensor([each.loss, each.gradient_norm], dtype=torch.float64) for each in results]

    results, expected = train(sharded), train(whole)
    for name, parameter in sharded.parameters.items():
        results.append(parameter)
        expected.append(whole.parameters[name].narrow(0, sharded.model.row_offset(name), len(parameter)))
    return relative_error(results, expected)


def all_reduce_bandwidth(mesh: Mesh) -> tuple[float, bool]:
    """The bytes a second that are summed over all ranks, and whether the sums are right."""
    values = torch.ones(_BANDWIDTH_NUMBERS[mesh.device.type], device=mesh.device)
    mesh.all_reduce_world(values)  # The first use allocates buffers.
    values[0].item()  # Reading waits for a GPU.
    began = time.perf_counter()
    for _ in range(_BANDWIDTH_ROUNDS):
        mesh.all_reduce_world(values)
    values[0].item()
    seconds = (time.perf_counter() - began) / _BANDWIDTH_ROUNDS
    expected = float(mesh.layout.actors ** (_BANDWIDTH_ROUNDS + 1))
    return values.nbytes / seconds, bool((values / expected - 1).abs().max() < 1e-4)
