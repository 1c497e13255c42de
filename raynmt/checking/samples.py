"""The small models and the random sentences that the checks run on. Every process makes the same ones."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from raynmt.engine.batching import Batch
from raynmt.models.ragged import UNK, Ragged
from raynmt.models.spec import ModelSpec

VOCABULARY = 509  # A prime, so that shards are uneven.
# Heads as wide as those of real models, since a GPU chooses its attention kernel by that.
TRANSFORMER = ModelSpec("transformer", VOCABULARY, VOCABULARY, 1, 1, width=128, inner=256, heads=2, tie="all")
LSTM = ModelSpec("lstm", VOCABULARY, VOCABULARY, 1, 1, width=32, inner=0, heads=0, tie="all", init_range=0.3)
CPU = torch.device("cpu")
RATE = 0.003
_LONGEST = 20


def random_batch(sentences: int) -> Batch:
    """As in text, a few ids are very frequent, so that many tokens add to one row of a gradient."""
    rng = np.random.default_rng(0)

    def side() -> Ragged:
        lengths = rng.integers(1, _LONGEST + 1, sentences)
        return Ragged(UNK + rng.zipf(1.3, lengths.sum()) % (VOCABULARY - UNK), lengths)

    return Batch(side(), side(), rng.uniform(0.5, 1, sentences))


def random_matrix(rows: int, columns: int, seed: int) -> Tensor:
    return torch.randn(rows, columns, generator=torch.Generator().manual_seed(seed))


def relative_error(results: Iterable[Tensor | None], references: Iterable[Tensor | None]) -> float:
    """The largest error of any result, by its norm over its reference's. It is NaN if any is."""
    errors = []
    for result, reference in zip(results, references, strict=True):
        assert result is not None and reference is not None
        exact = reference.detach().cpu().double()
        errors.append((result.detach().cpu().double() - exact).norm() / exact.norm())
    return float(torch.stack(errors).max())
