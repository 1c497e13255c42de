"""A short benchmark of a device: a few real training steps on random tokens."""

import dataclasses
import functools
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from raynmt.devices.allocator import keep_freed_memory
from raynmt.engine.batching import Batch
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.engine.step import Engine
from raynmt.models.initialization import whole_shapes
from raynmt.models.lora_spec import is_factor
from raynmt.models.ragged import Ragged
from raynmt.models.spec import DEFAULT_TOKENS, ModelSpec
from raynmt.training.planning.fitting import Devices
from raynmt.training.planning.memory import Workload

_SECONDS, _MIN_STEPS = 0.6, 3
_COMPILED_SPEED_UP = 2.2  # That of `base` on an H100. Smaller models and batches gain more.
# On a CPU, time is in proportion to work beyond these sizes, so a larger model is scaled down for the benchmark.
_CPU_LAYERS, _CPU_WIDTH, _CPU_VOCABULARY, _CPU_TOKENS = 2, 384, 8000, 1024


def token_work(spec: ModelSpec) -> int:
    """The multiply-adds of a forward pass over one source token and one target token."""
    return sum(spec.layer_work) + spec.width * spec.target_vocab


def update_work(spec: ModelSpec, optimizer: str) -> int:
    """Muon's time goes into products of each matrix with itself. The other optimizers pass over the weights."""
    if optimizer == "muon":
        return sum(spec.layer_work) * spec.width
    return _trained_weights(spec)


@functools.cache
def _trained_weights(spec: ModelSpec) -> int:
    return sum(math.prod(shape) for name, shape in whole_shapes(spec).items() if is_factor(name) or not spec.lora)


def optimizer_kind(work: Workload) -> str:
    """Muon leaves LoRA's factors to Adam."""
    kind = work.settings.optimizer.kind
    return "adam" if kind == "muon" and work.spec.lora else kind


@dataclass(frozen=True)
class Speed:
    """The seconds that `spec` took on one device: forward and backward for a target token, and one optimizer step."""

    spec: ModelSpec
    optimizer: str
    token_seconds: float
    update_seconds: float

    def scaled_to(self, spec: ModelSpec) -> "Speed":
        """The estimate for another model."""
        token_seconds = self.token_seconds * token_work(spec) / token_work(self.spec)
        updates = update_work(spec, self.optimizer) / update_work(self.spec, self.optimizer)
        return Speed(spec, self.optimizer, token_seconds, updates * self.update_seconds)

    def step_seconds(self, spec: ModelSpec, batch_tokens: float) -> float:
        """The estimated time of a step, for the benchmarked model or another."""
        scaled = self.scaled_to(spec)
        return batch_tokens * scaled.token_seconds + scaled.update_seconds


@dataclass(frozen=True)
class Hardware:
    """`devices.count` GPUs, or machines that train on their CPUs. `measure` times one of them."""

    devices: Devices
    measure: Callable[[Workload], Speed]


def _with_few_layers(spec: ModelSpec) -> ModelSpec:
    return dataclasses.replace(
        spec, encoder_layers=min(spec.encoder_layers, _CPU_LAYERS), decoder_layers=min(spec.decoder_layers, _CPU_LAYERS)
    )


def _scaled_down(spec: ModelSpec) -> ModelSpec:
    divisor = math.ceil(spec.width / _CPU_WIDTH)
    heads, width = max(1, spec.heads // divisor), spec.width // divisor // 2 * 2
    tokens = DEFAULT_TOKENS
    if spec.arch == "decoder_only":  # The length of its prompt counts.
        prefix, suffix = ((tokens.eos,) * len(ids) for ids in (spec.tokens.source_prefix, spec.tokens.source_suffix))
        tokens = dataclasses.replace(tokens, source_prefix=prefix, source_suffix=suffix)
    return dataclasses.replace(
        _with_few_layers(spec),
        width=width,
        inner=math.ceil(spec.inner / divisor),
        heads=heads,
        key_value_heads=spec.key_value_heads and math.gcd(heads, spec.key_value_heads),
        head_width=None if spec.arch == "lstm" else spec.attention_width // spec.heads,
        source_vocab=min(spec.source_vocab, _CPU_VOCABULARY),
        target_vocab=min(spec.target_vocab, _CPU_VOCABULARY),
        tokens=tokens,
    )


def _random_batch(spec: ModelSpec, tokens: int, sentence_tokens: int) -> Batch:
    rng, sentences = np.random.default_rng(0), max(1, tokens // sentence_tokens)
    lengths = np.full(sentences, max(1, sentence_tokens - 1))
    sides = (Ragged(rng.integers(size, size=lengths.sum()), lengths) for size in (spec.source_vocab, spec.target_vocab))
    return Batch(next(sides), next(sides), np.ones(sentences))


def _time_step(engine: Engine, batch: Batch) -> tuple[float, float]:
    """The seconds of the forward and backward passes, and of the optimizer step."""
    began = time.perf_counter()
    result = engine.compute_gradients(batch, 0)
    computed = time.perf_counter()
    engine.update(result.gradient_norm, 0, learning_rate=0.0)
    engine.embedding_norm()  # This waits for a GPU.
    return computed - began, time.perf_counter() - computed


def measure(work: Workload, threads: int) -> Speed:
    """Take steps on one device for about a second. `train.freeze` is ignored, and nothing is compiled."""
    spec, tokens = dataclasses.replace(work.spec, frozen=()), min(work.batch_tokens, work.settings.micro_batch_tokens)
    if work.device.type == "cpu":
        spec, tokens = _scaled_down(spec), min(tokens, _CPU_TOKENS)
    elif spec.arch == "decoder_only":  # Drawing all its weights would take minutes.
        spec = _with_few_layers(spec)
    threads_before, times = torch.get_num_threads(), list[tuple[float, float]]()
    keep_freed_memory()
    torch.set_num_threads(threads)
    try:
        with torch.random.fork_rng([work.device] if work.device.type == "cuda" else []):
            engine = Engine(spec, dataclasses.replace(work.settings, compile=False), Mesh(Layout(), 0, work.device))
            batch = _random_batch(spec, tokens, work.sentence_tokens)
            _time_step(engine, batch)  # The first compiles kernels.
            while len(times) < _MIN_STEPS or sum(map(sum, times)) < _SECONDS:
                times.append(_time_step(engine, batch))
    finally:
        torch.set_num_threads(threads_before)
    gradients, update = map(statistics.median, zip(*times, strict=True))
    speed_up = _COMPILED_SPEED_UP if work.settings.compile and work.device.type == "cuda" else 1
    speed = Speed(spec, optimizer_kind(work), gradients / speed_up / batch.tokens, update / speed_up)
    return speed.scaled_to(work.spec) if work.device.type == "cuda" else speed
