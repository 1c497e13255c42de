"""Estimates the speed-up from several GPUs with only one. It needs only torch and numpy, and no Ray.

It times the step of one replica, with its part of the batch and its optimizer shard, but without any collective. It
then adds an estimate of the communication that the step would not hide. It leaves out the leader's broadcast of the
batch, which is the hosts' work while the GPUs take the step before. It has so far run only on a CPU.
"""

import argparse
import gc
import statistics
import time
from unittest import mock

import torch

from benchmarks.engine.__main__ import RATE, ROUNDS, batches_of, engine_settings, engine_step, run, set_up
from benchmarks.engine.workloads import WORKLOADS, Workload
from raynmt.engine.batching import Batch
from raynmt.engine.buckets import plan_buckets
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.engine.optimizer_sharding import own_shard
from raynmt.engine.parts import build_meta_part
from raynmt.engine.step import Engine
from raynmt.models.base import is_hidden_matrix
from raynmt.training.planning.communication import (
    BACKWARD_FRACTION,
    BETWEEN_NODES,
    WITHIN_NODE,
    Communication,
    estimate_communication,
)

WARM_UP_ROUNDS = 2  # A shape is recorded as a CUDA graph when it comes for the second time.


def slowest_replica(workload: Workload, replicas: int) -> int:
    """The one whose shard has the most shapes of matrices, for each of which Muon launches its kernels."""
    model = build_meta_part(workload.spec, Layout(), 0)
    shapes = {name: x.shape for name, x in model.named_parameters() if is_hidden_matrix(name, x)}
    buckets = plan_buckets(model, replicas)
    return max(range(replicas), key=lambda each: len({shapes.get(name) for name in own_shard(buckets, each)} - {None}))


def lone_replica(workload: Workload, replicas: int, device: torch.device, compiled: bool) -> Engine:
    mesh = Mesh(Layout(), 0, device)  # It has no process groups, so its collectives do nothing.
    mesh.layout, mesh.replica = Layout(replicas), slowest_replica(workload, replicas)
    return Engine(workload.spec, engine_settings(workload, compiled), mesh)


def step_seconds(engine: Engine, batches: list[Batch]) -> float:
    step = engine_step(engine)
    times = [run(step, batches, engine.mesh.device)[0] for _ in range(WARM_UP_ROUNDS + ROUNDS)]
    return statistics.median(times[WARM_UP_ROUNDS:]) / len(batches)


def optimizer_seconds(engine: Engine, batch: Batch) -> tuple[float, float]:
    """The time of the optimizer, and of its part that is Muon's, within a step. On a GPU it is the GPU's own."""
    marks, step, is_gpu = [], engine.optimizer.step, engine.mesh.device.type == "cuda"

    def mark() -> None:
        marks.append(torch.cuda.Event(enable_timing=True) if is_gpu else time.perf_counter())
        if is_gpu:
            marks[-1].record()

    def marked_step(learning_rate: float, updates: int, gate: torch.Tensor | None = None, before_muon=None) -> None:
        mark()
        step(learning_rate, updates, gate, mark)
        mark()

    with mock.patch.object(engine.optimizer, "step", marked_step):
        for _ in range(ROUNDS):  # The host runs ahead only from the second on.
            engine.start_step(batch, 1, RATE)
    *starts, end = marks[-3:]
    if is_gpu:
        end.synchronize()
    whole, muon = (start.elapsed_time(end) / 1000 if is_gpu else end - start for start in starts)
    return whole, muon


def working(communication: Communication) -> str:
    return "\n".join(
        f"    {name}: {each.calls} calls, {each.sent_bytes / 1e6:.0f} MB, {1000 * each.seconds:.2f} ms, "
        f"{1000 * each.unhidden_seconds:.2f} unhidden"
        for name, each in vars(communication).items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", default="base", choices=WORKLOADS)
    parser.add_argument("--device", type=torch.device, default="cuda:0")
    parser.add_argument("--replicas", type=int, nargs="+", default=[2, 4, 8], help="to compare with one")
    parser.add_argument("--steps", type=int, default=8, help="in each round")
    parser.add_argument("--gpus-per-node", type=int, default=8)
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, help="the default on a GPU")
    options = parser.parse_args()
    workload, device = WORKLOADS[options.workload], set_up(parser, options.device)
    compiled = device.type == "cuda" if options.compile is None else options.compile
    batches, alone = batches_of(workload, options.steps, seed=0), None

    for replicas in sorted({1, *options.replicas}):
        engine = lone_replica(workload, replicas, device, compiled)
        with mock.patch.object(torch.compiler, "reset"):  # So that each engine reuses the first one's code.
            seconds = step_seconds(engine, batches)
        optimizer, muon = optimizer_seconds(engine, batches[0])
        alone = alone or seconds
        print(
            f"1 of {replicas}: measured {1000 * seconds:.2f} ms for {workload.batch_tokens // replicas:,} tokens, "
            f"of which the optimizer takes {1000 * optimizer:.2f}, and in it Muon {1000 * muon:.2f}",
            flush=True,
        )
        if replicas > 1:
            link = WITHIN_NODE if replicas <= options.gpus_per_node else BETWEEN_NODES
            backward = BACKWARD_FRACTION * (seconds - optimizer)
            communication = estimate_communication(workload.spec, engine.settings, replicas, link, backward, muon)
            total = seconds + communication.unhidden_seconds
            print(f"  assuming {link.bandwidth / 1e9:g} GB/s, and {1e6 * link.latency:g} us for each call:")
            print(working(communication))
            print(f"  estimated {1000 * total:.2f} ms: {replicas} GPUs are {alone / total:.2f} times as fast as one")
        del engine
        gc.collect()
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
