"""Times the engine against a plain PyTorch loop on made-up batches. It needs only torch and numpy, and no Ray."""

import argparse
import json
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raynmt.curriculum.batching import Batch
from raynmt.models.initialization import build
from raynmt.models.precision import Precision
from raynmt.models.spec import ModelSpec
from raynmt.parallel.layout import Layout
from raynmt.parallel.mesh import Mesh
from raynmt.ragged import BOS, EOS, PAD, Ragged
from raynmt.training.engine import Engine, EngineSettings
from raynmt.training.optimizers import OptimizerSettings

# Each has a model, an optimizer, label smoothing, and the target tokens of a batch.
WORKLOADS = {
    "base": (ModelSpec("transformer", 32_000, 32_000, 6, 6, 512, 2048, 8, "all", dropout=0.1), "adam", 0.1, 32_768),
    "sutskever2014": (ModelSpec("lstm", 160_000, 80_000, 4, 4, 1000, 0, 0, "none", init_range=0.08), "sgd", 0.0, 3584),
    "small": (ModelSpec("transformer", 8000, 8000, 3, 3, 256, 1024, 4, "all", dropout=0.1), "adam", 0.1, 2048),
}
H100_TFLOPS = 989  # Dense bfloat16, SXM.
RATE = 1e-4


def make_batches(spec: ModelSpec, tokens: int, count: int) -> list[Batch]:
    """As after bucketing: a batch's sentences are of about one length, which is 12 to 44 tokens."""
    rng, batches = np.random.default_rng(0), []
    for longest in rng.integers(12, 45, count):
        lengths = np.rint(longest * rng.uniform(0.8, 1, (2, max(1, round(tokens / (0.9 * longest + 1)))))).astype(int)
        sizes = spec.source_vocab, spec.target_vocab
        source, target = (Ragged(rng.integers(4, v, n.sum()), n) for v, n in zip(sizes, lengths, strict=True))
        batches.append(Batch(source, target, np.ones(len(target))))
    return batches


def operations(spec: ModelSpec, batch: Batch) -> int:
    """Six for each weight of a matrix that a real token meets. Attention's own products are left out."""
    with torch.device("meta"):
        matrices = {name: p.numel() for name, p in build(spec).named_parameters() if p.dim() == 2 and "." in name}
    reading = sum(size for name, size in matrices.items() if name.startswith("encoder") or ".key_value" in name)
    writing = sum(matrices.values()) - reading + spec.target_vocab * spec.width
    return 6 * (reading * (len(batch.source.values) + len(batch)) + writing * batch.tokens)


class Plain(nn.Module):
    """torch's stock modules on padded batches. The Transformer's positions are learnt, which costs the same."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec, self.source = spec, nn.Embedding(spec.source_vocab, spec.width)
        self.output = nn.Linear(spec.width, spec.target_vocab, bias=False)
        if spec.arch == "lstm":
            self.target = nn.Embedding(spec.target_vocab, spec.width)
            self.encoder, self.decoder = (nn.LSTM(spec.width, spec.width, spec.layers, batch_first=True) for _ in "ed")
            return
        self.source.weight, self.positions = self.output.weight, nn.Parameter(torch.zeros(256, spec.width))
        shape = spec.width, spec.heads, spec.encoder_layers, spec.decoder_layers, spec.inner, spec.dropout
        self.transformer = nn.Transformer(*shape, batch_first=True)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        if self.spec.arch == "lstm":
            return self.output(self.decoder(self.target(target), self.encoder(self.source(source))[1])[0])
        x, y = (self.source(ids) + self.positions[: ids.shape[1]] for ids in (source, target))
        causal = nn.Transformer.generate_square_subsequent_mask(target.shape[1], target.device)
        masks = {"src_key_padding_mask": source == PAD, "memory_key_padding_mask": source == PAD}
        return self.output(self.transformer(x, y, tgt_mask=causal, tgt_is_causal=True, **masks))


def plain_step(spec: ModelSpec, kind: str, smoothing: float, device: torch.device) -> Callable[[Batch], float]:
    model = Plain(spec).to(device)
    optimizer = (torch.optim.SGD if kind == "sgd" else torch.optim.Adam)(model.parameters(), RATE)

    def padded(ids: Ragged) -> Tensor:
        grid = np.full((len(ids), ids.lengths.max()), PAD)
        grid[ids.rows(), ids.positions()] = ids.values
        return torch.from_numpy(grid).to(device)

    def step(batch: Batch) -> float:
        with Precision.named("auto", device).autocast(device):
            logits = model(padded(batch.source.append(EOS)), padded(batch.target.prepend(BOS))).flatten(0, 1)
            labels = padded(batch.target.append(EOS)).flatten()
            loss = F.cross_entropy(logits, labels, ignore_index=PAD, label_smoothing=smoothing)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.item()

    return step


def engine_step(spec: ModelSpec, kind: str, smoothing: float, device: torch.device) -> Callable[[Batch], float]:
    settings = EngineSettings(OptimizerSettings(kind), micro_batch_tokens=2**16, label_smoothing=smoothing)
    engine, steps = Engine(spec, settings, Mesh(Layout(), 0, device)), iter(range(10**9))
    return lambda batch: engine.step(batch, next(steps), RATE).loss


def measure(workload: tuple[ModelSpec, str, float, int], device: torch.device, steps: int) -> dict[str, Any]:
    """Each loop goes through the batches twice, and the second time counts."""
    spec, kind, smoothing, tokens = workload
    batches, found = make_batches(spec, tokens, steps), {}
    total = sum(operations(spec, batch) for batch in batches)
    for name, make in {"raynmt": engine_step, "plain": plain_step}.items():
        step = make(spec, kind, smoothing, device)
        for _ in range(2):
            began, losses = time.perf_counter(), [step(batch) for batch in batches]
            seconds = time.perf_counter() - began
        speed = sum(batch.tokens for batch in batches) / seconds
        found[name] = {"tokens_per_second": speed, "tflops": total / seconds / 1e12, "loss": losses[-1]}
    return found | {"ratio": found["raynmt"]["tokens_per_second"] / found["plain"]["tokens_per_second"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["base", "sutskever2014"], help=", ".join(WORKLOADS))
    parser.add_argument("--device", type=torch.device, default="cuda:0")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--peak-tflops", type=float, default=H100_TFLOPS, help="the device's; the default is an H100's")
    options = parser.parse_args()
    for name in options.workloads:
        found = measure(WORKLOADS[name], options.device, options.steps)
        print(name, json.dumps(found | {"share_of_peak": found["raynmt"]["tflops"] / options.peak_tflops}), flush=True)


if __name__ == "__main__":
    main()
