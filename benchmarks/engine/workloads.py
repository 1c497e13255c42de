"""The models and the made-up batches of `benchmarks.engine`, and the operations that count as useful."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from raynmt.engine.batching import Batch
from raynmt.models.base import is_hidden_matrix
from raynmt.models.initialization import build
from raynmt.models.ragged import Ragged
from raynmt.models.spec import ModelSpec

H100_TFLOPS = 989  # Dense bfloat16, SXM. An H200 has the same.
LENGTHS = range(12, 45)


@dataclass(frozen=True)
class Workload:
    spec: ModelSpec
    optimizer: str
    label_smoothing: float
    batch_tokens: int
    micro_batch_tokens: int = 65_536


_BASE = ModelSpec("transformer", 32_000, 32_000, 6, 6, 512, 2048, 8, "all", dropout=0.1)
_BIG = ModelSpec("transformer", 32_000, 32_000, 6, 6, 1024, 4096, 16, "all", dropout=0.1)
_SUTSKEVER = ModelSpec("lstm", 160_000, 80_000, 4, 4, 1000, 0, 0, "none", init_range=0.08)
_SMALL = ModelSpec("transformer", 8000, 8000, 3, 3, 256, 1024, 4, "all", dropout=0.1)
WORKLOADS = {
    "base": Workload(_BASE, "muon", 0.1, 32_768),
    "base-adam": Workload(_BASE, "adam", 0.1, 32_768),
    "big": Workload(_BIG, "muon", 0.1, 32_768),
    "sutskever2014": Workload(_SUTSKEVER, "sgd", 0.0, 3584),
    "small": Workload(_SMALL, "adam", 0.1, 2048),
}


def make_batches(spec: ModelSpec, tokens: int, longest_lengths: Sequence[int], seed: int = 0) -> list[Batch]:
    """A batch of up to so many target `tokens` for each length.

    As after bucketing, its sentences have 80% to 100% of that length. Words follow Zipf's law.
    """
    rng = np.random.default_rng(seed)

    def lengths(longest: int, sentences: int) -> np.ndarray:
        return np.rint(longest * rng.uniform(0.8, 1, sentences)).astype(int)

    def words(vocabulary: int, lengths: np.ndarray) -> Ragged:
        return Ragged(3 + ((vocabulary - 4) ** rng.random(lengths.sum())).astype(int), lengths)

    batches = []
    for longest in longest_lengths:
        target = lengths(longest, tokens)
        target = target[: max(1, np.searchsorted(np.cumsum(target + 1), tokens, "right"))]
        source = lengths(longest, len(target))
        batches.append(Batch(words(spec.source_vocab, source), words(spec.target_vocab, target), np.ones(len(target))))
    return batches


def operations(spec: ModelSpec, batches: Sequence[Batch]) -> int:
    """Six for each weight of a matrix that a real token meets. Attention's own products and Muon's are left out."""
    with torch.device("meta"):
        matrices = {name: x.numel() for name, x in build(spec).named_parameters() if is_hidden_matrix(name, x)}
    source_weights = sum(size for name, size in matrices.items() if name.startswith("encoder") or ".key_value" in name)
    target_weights = sum(matrices.values()) - source_weights + spec.target_vocab * spec.width
    return 6 * sum(source_weights * (len(x.source.values) + len(x)) + target_weights * x.tokens for x in batches)
