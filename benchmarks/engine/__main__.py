"""Times the engine against a plain PyTorch loop on made-up batches. It needs only torch and numpy, and no Ray."""

import argparse
import dataclasses
import itertools
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from benchmarks.engine.plain_loop import plain_step
from raynmt.engine.batching import Batch
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.engine.optimizers import OptimizerSettings
from raynmt.engine.step import Engine, EngineSettings
from raynmt.models.base import is_hidden_matrix
from raynmt.models.initialization import build
from raynmt.models.ragged import Ragged
from raynmt.models.spec import ModelSpec

H100_TFLOPS = 989  # Dense bfloat16, SXM. An H200 has the same.
RATE = 1e-4
LENGTHS = range(12, 45)
WARM_UP_LENGTHS = (44, 12, 20, 28, 36)  # Enough to compile every kernel, and to reserve the memory.

Step = Callable[[Batch], float]


@dataclass(frozen=True)
class Workload:
    spec: ModelSpec
    optimizer: str
    label_smoothing: float
    batch_tokens: int
    micro_batch_tokens: int = 65_536


_BASE = ModelSpec("transformer", 32_000, 32_000, 6, 6, 512, 2048, 8, "all", dropout=0.1)
_SUTSKEVER = ModelSpec("lstm", 160_000, 80_000, 4, 4, 1000, 0, 0, "none", init_range=0.08)
_SMALL = ModelSpec("transformer", 8000, 8000, 3, 3, 256, 1024, 4, "all", dropout=0.1)
WORKLOADS = {
    "base": Workload(_BASE, "muon", 0.1, 32_768),
    "base-adam": Workload(_BASE, "adam", 0.1, 32_768),
    "sutskever2014": Workload(_SUTSKEVER, "sgd", 0.0, 3584),
    "small": Workload(_SMALL, "adam", 0.1, 2048),
}


@dataclass(frozen=True)
class Timing:
    """The speeds are on batches that the loop has not met, as in training. `repeated` is on the same ones again."""

    tokens_per_second: float
    tflops: float
    repeated_tokens_per_second: float
    loss: float


def make_batches(spec: ModelSpec, tokens: int, longest_lengths: Sequence[int], seed: int = 0) -> list[Batch]:
    """A batch for each length. As after bucketing, its sentences have 80% to 100% of that length."""
    rng = np.random.default_rng(seed)

    def side(vocabulary: int, longest: int) -> Ragged:
        sentences = max(1, round(tokens / (0.9 * longest + 1)))
        lengths = np.rint(longest * rng.uniform(0.8, 1, sentences)).astype(int)
        return Ragged(rng.integers(4, vocabulary, lengths.sum()), lengths)

    batches = []
    for longest in longest_lengths:
        source, target = side(spec.source_vocab, longest), side(spec.target_vocab, longest)
        batches.append(Batch(source, target, np.ones(len(target))))
    return batches


def operations(spec: ModelSpec, batch: Batch) -> int:
    """Six for each weight of a matrix that a real token meets. Attention's own products and Muon's are left out."""
    with torch.device("meta"):
        matrices = {name: x.numel() for name, x in build(spec).named_parameters() if is_hidden_matrix(name, x)}
    source_weights = sum(size for name, size in matrices.items() if name.startswith("encoder") or ".key_value" in name)
    target_weights = sum(matrices.values()) - source_weights + spec.target_vocab * spec.width
    return 6 * (source_weights * (len(batch.source.values) + len(batch)) + target_weights * batch.tokens)


def engine_step(workload: Workload, device: torch.device) -> Step:
    settings = EngineSettings(
        OptimizerSettings(workload.optimizer),
        micro_batch_tokens=workload.micro_batch_tokens,
        label_smoothing=workload.label_smoothing,
    )
    engine, steps = Engine(workload.spec, settings, Mesh(Layout(), 0, device)), itertools.count()
    return lambda batch: engine.step(batch, next(steps), RATE).loss


def _run(step: Step, batches: list[Batch], device: torch.device) -> tuple[float, float]:
    """Return the seconds, and the last loss."""
    began = time.perf_counter()
    losses = [step(batch) for batch in batches]
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - began, losses[-1]


def measure(workload: Workload, device: torch.device, steps: int) -> dict[str, Timing]:
    spec = workload.spec
    lengths = np.random.default_rng(0).permutation(np.linspace(LENGTHS[0], LENGTHS[-1], steps).round().astype(int))
    batches = make_batches(spec, workload.batch_tokens, lengths.tolist())
    tokens = sum(batch.tokens for batch in batches)
    teraflop = sum(operations(spec, batch) for batch in batches) / 1e12

    def timed(step: Step) -> Timing:
        _run(step, make_batches(spec, workload.batch_tokens, WARM_UP_LENGTHS, seed=1), device)
        seconds, _ = _run(step, batches, device)
        repeated_seconds, loss = _run(step, batches, device)
        return Timing(tokens / seconds, teraflop / seconds, tokens / repeated_seconds, loss)

    return {
        "raynmt": timed(engine_step(workload, device)),
        "plain": timed(plain_step(spec, workload.optimizer, workload.label_smoothing, RATE, device)),
    }


def profile(workload: Workload, device: torch.device) -> str:
    """torch's table of where the engine spends five steps."""
    step, batches = engine_step(workload, device), make_batches(workload.spec, workload.batch_tokens, WARM_UP_LENGTHS)
    _run(step, batches, device)
    with torch.profiler.profile() as profiler:
        _run(step, batches, device)
    order = "self_device_time_total" if device.type == "cuda" else "self_cpu_time_total"
    return profiler.key_averages().table(sort_by=order, row_limit=40)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", default=["base", "base-adam", "sutskever2014"], help=", ".join(WORKLOADS)
    )
    parser.add_argument("--device", type=torch.device, default="cuda:0")
    parser.add_argument("--steps", type=int, default=len(LENGTHS))
    parser.add_argument("--micro-batch-tokens", type=int, default=Workload.micro_batch_tokens)
    parser.add_argument("--peak-tflops", type=float, default=H100_TFLOPS, help="the device's; the default is an H100's")
    parser.add_argument("--profile", action="store_true", help="show where the engine's time goes instead")
    options = parser.parse_args()
    device = options.device
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"There is no workload {min(unknown)}. Use {', '.join(WORKLOADS)}.")
    if device.type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count():
            parser.error(f"torch sees {torch.cuda.device_count()} GPUs. Try: small --device cpu")
        device = torch.device("cuda", device.index or 0)
        torch.cuda.set_device(device)
    print(torch.cuda.get_device_name() if device.type == "cuda" else "CPU", "with torch", torch.__version__)

    for name in options.workloads:
        workload = dataclasses.replace(WORKLOADS[name], micro_batch_tokens=options.micro_batch_tokens)
        if options.profile:
            print(name, profile(workload, device), sep="\n")
            continue
        timings = measure(workload, device, options.steps)
        figures = {loop: dataclasses.asdict(timing) for loop, timing in timings.items()}
        ratio = timings["raynmt"].tokens_per_second / timings["plain"].tokens_per_second
        share = timings["raynmt"].tflops / options.peak_tflops
        print(name, json.dumps(figures | {"ratio": ratio, "share_of_peak": share}), flush=True)


if __name__ == "__main__":
    main()
