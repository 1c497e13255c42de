"""Times the engine against a plain PyTorch loop on made-up batches. It needs only torch and numpy, and no Ray."""

import argparse
import dataclasses
import gc
import itertools
import json
import logging
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch.autograd import DeviceType

from benchmarks.engine.plain_loop import Step, plain_step
from benchmarks.engine.workloads import H100_TFLOPS, LENGTHS, WORKLOADS, Workload, make_batches, operations
from raynmt.engine.batching import Batch
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.engine.optimizers import OptimizerSettings
from raynmt.engine.step import Engine, EngineSettings

RATE = 1e-4
ROUNDS, PROFILED_STEPS = 3, 4
LOOPS = ("compiled", "uncompiled", "plain-compiled", "plain")


@dataclass(frozen=True)
class Timing:
    """The medians of a few rounds, each on new batches. `warm_up_seconds` includes any compiling."""

    step_milliseconds: float
    tokens_per_second: float
    tflops: float
    slowest_over_quickest: float
    warm_up_seconds: float
    peak_mib: int | None
    loss: float


def engine_settings(workload: Workload, compiled: bool) -> EngineSettings:
    return EngineSettings(
        OptimizerSettings(workload.optimizer, weight_decay=0.1 if workload.optimizer == "muon" else 0),
        micro_batch_tokens=workload.micro_batch_tokens,
        label_smoothing=workload.label_smoothing,
        compile=compiled,
    )


def engine_step(engine: Engine) -> Step:
    steps = itertools.count()

    def step(batch: Batch) -> Callable[[], float]:
        wait = engine.start_step(batch, next(steps), RATE)
        return lambda: wait().loss

    return step


def make_step(loop: str, workload: Workload, device: torch.device) -> Step:
    if loop.startswith("plain"):
        return plain_step(workload.spec, workload.optimizer, workload.label_smoothing, RATE, device, loop != "plain")
    return engine_step(Engine(workload.spec, engine_settings(workload, loop == "compiled"), Mesh(Layout(), 0, device)))


def batches_of(workload: Workload, steps: int, seed: int) -> list[Batch]:
    lengths = np.random.default_rng(seed).permutation(np.linspace(LENGTHS[0], LENGTHS[-1], steps).round().astype(int))
    return make_batches(workload.spec, workload.batch_tokens, lengths.tolist(), seed)


def run(step: Step, batches: list[Batch], device: torch.device) -> tuple[float, float]:
    """Return the seconds, and the last loss. As in training, a step is queued before the last one's loss is read."""
    began, wait = time.perf_counter(), step(batches[0])
    for batch in batches[1:]:
        wait, previous = step(batch), wait
        previous()
    loss = wait()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - began, loss


def measure(step: Step, workload: Workload, device: torch.device, steps: int) -> Timing:
    warm_up_seconds, _ = run(step, batches_of(workload, steps, seed=0), device)
    rounds = [batches_of(workload, steps, seed) for seed in range(1, ROUNDS + 1)]
    if is_gpu := device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    times, losses = zip(*(run(step, batches, device) for batches in rounds), strict=True)
    seconds, all_batches = statistics.median(times), list(itertools.chain(*rounds))
    return Timing(
        step_milliseconds=round(1000 * seconds / steps, 2),
        tokens_per_second=round(sum(batch.tokens for batch in all_batches) / ROUNDS / seconds),
        tflops=round(operations(workload.spec, all_batches) / ROUNDS / seconds / 1e12, 3),
        slowest_over_quickest=round(max(times) / min(times), 3),
        warm_up_seconds=round(warm_up_seconds, 1),
        peak_mib=torch.cuda.max_memory_reserved(device) >> 20 if is_gpu else None,
        loss=losses[-1],
    )


def profile(step: Step, workload: Workload, device: torch.device) -> str:
    """The milliseconds and the calls in one step, for each of a GPU's kernels or of a CPU's operators."""
    batches = batches_of(workload, PROFILED_STEPS, seed=0)
    with torch.profiler.profile() as profiler:
        run(step, batches, device)
    if device.type == "cuda":
        kernels = [each for each in profiler.key_averages() if each.device_type == DeviceType.CUDA]
        rows = [(each.self_device_time_total, each.count, each.key) for each in kernels if not each.is_user_annotation]
    else:
        rows = [(each.self_cpu_time_total, each.count, each.key) for each in profiler.key_averages()]
    rows.append((sum(row[0] for row in rows), sum(row[1] for row in rows), "All"))
    return "\n".join(
        f"{microseconds / 1000 / PROFILED_STEPS:8.3f} {calls / PROFILED_STEPS:7.1f}  {name[:140]}"
        for microseconds, calls, name in sorted(rows, reverse=True)[:80]
    )


def set_up(parser: argparse.ArgumentParser, device: torch.device) -> torch.device:
    """Select the device, and print its name."""
    if device.type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count():
            parser.error(f"torch sees {torch.cuda.device_count()} GPUs. Try: small --device cpu")
        device = torch.device("cuda", device.index or 0)
        torch.cuda.set_device(device)
    logging.basicConfig(format="%(message)s")  # The engine says if it could not compile.
    print(torch.cuda.get_device_name() if device.type == "cuda" else "CPU", "with torch", torch.__version__)
    return device


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["base"], help=", ".join(WORKLOADS))
    parser.add_argument("--loop", action="append", choices=LOOPS, help="only this one; may be repeated")
    parser.add_argument("--device", type=torch.device, default="cuda:0")
    parser.add_argument("--steps", type=int, default=len(LENGTHS), help="in each round")
    parser.add_argument("--batch-tokens", type=int, help="in place of the workload's")
    parser.add_argument("--micro-batch-tokens", type=int, default=Workload.micro_batch_tokens)
    parser.add_argument("--peak-tflops", type=float, default=H100_TFLOPS, help="the device's; the default is an H100's")
    parser.add_argument("--profile", action="store_true", help="also show where each loop's time goes")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"There is no workload {min(unknown)}. Use {', '.join(WORKLOADS)}.")
    device = set_up(parser, options.device)
    for name, loop in itertools.product(options.workloads, options.loop or LOOPS):
        workload = dataclasses.replace(
            WORKLOADS[name],
            batch_tokens=options.batch_tokens or WORKLOADS[name].batch_tokens,
            micro_batch_tokens=options.micro_batch_tokens,
        )
        step = make_step(loop, workload, device)
        timing = measure(step, workload, device, options.steps)
        fraction = round(timing.tflops / options.peak_tflops, 4)
        print(name, loop, json.dumps(dataclasses.asdict(timing) | {"fraction_of_peak": fraction}), flush=True)
        if options.profile:
            print(profile(step, workload, device), flush=True)
        del step
        gc.collect()
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
