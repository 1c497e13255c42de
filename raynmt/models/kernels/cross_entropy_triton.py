# mypy: disable-error-code=no-untyped-def
"""The GPU's kernel for `engine.compiled_loss`, which has the formulas. It overwrites the logits with their gradient.

A program takes one token. It passes over the logits twice, and the second time finds most of them in the cache.
"""

from collections.abc import Callable

import torch
import triton
import triton.language as tl
from torch import Tensor

_BLOCK, _WARPS = 4096, 8
_LOWEST = tl.constexpr(-1e30)  # Finite, since a shard may hold nothing but the label.


@triton.jit
def _statistics(row, label, rows, padded_rows, BLOCK: tl.constexpr):
    """The label's logit or 0, the log-sum-exp of the others, and the sum of all."""
    top, exponentials, sums = tl.full([], _LOWEST, tl.float32), 0.0, tl.zeros([BLOCK], tl.float32)
    for start in range(0, padded_rows, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        logits = tl.load(row + columns, columns < padded_rows, other=0.0, eviction_policy="evict_last").to(tl.float32)
        sums += logits
        others = tl.where((columns < rows) & (columns != label), logits, _LOWEST)
        new_top = tl.maximum(top, tl.max(others))
        exponentials = exponentials * tl.exp(top - new_top) + tl.sum(tl.exp(others - new_top))
        top = new_top
    return tl.load(row + label, label >= 0, other=0.0).to(tl.float32), top + tl.log(exponentials), tl.sum(sums)


@triton.jit
def _cross_entropy(
    logits, labels, scales, statistics, losses, rows, padded_rows, vocabulary, smoothing,
    MEASURES: tl.constexpr, DIFFERENTIATES: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    token = tl.program_id(0)
    row, label, own = (
        logits + token.to(tl.int64) * padded_rows,
        tl.load(labels + token).to(tl.int32),
        statistics + 3 * token,
    )
    if MEASURES:
        label_logit, log_sum, total = _statistics(row, label, rows, padded_rows, BLOCK)
    else:
        label_logit, log_sum, total = tl.load(own), tl.load(own + 1), tl.load(own + 2)
    if DIFFERENTIATES:
        scale, log_odds = tl.load(scales + token), label_logit - log_sum
        surprise = tl.maximum(-log_odds, 0.0) + tl.log(1 + tl.exp(-tl.abs(log_odds)))
        label_term = tl.where(label >= 0, surprise + smoothing * label_logit, 0.0)
        tl.store(losses + token, scale * (label_term - smoothing / vocabulary * total))
        log_all, label_error = label_logit + surprise, smoothing - tl.sigmoid(-log_odds)
        tl.debug_barrier()  # Every thread must have read the label's logit before one overwrites it.
        for start in range(0, padded_rows, BLOCK):
            columns = start + tl.arange(0, BLOCK)
            values = tl.load(row + columns, columns < padded_rows, other=0.0, eviction_policy="evict_first")
            errors = tl.where(columns == label, label_error, tl.exp(values.to(tl.float32) - log_all))
            gradient = tl.where(columns < rows, (errors - smoothing / vocabulary) * scale, 0.0)
            tl.store(row + columns, gradient, columns < padded_rows)
    else:
        tl.store(own, label_logit)
        tl.store(own + 1, log_sum)
        tl.store(own + 2, total)


def logit_gradient(
    rows: int,
    vocabulary: int,
    smoothing: float,
    all_gather_shards: Callable[[Tensor], Tensor],
    logits: Tensor,
    labels: Tensor,
    scales: Tensor,
) -> tuple[Tensor, Tensor]:
    """With its first four arguments given, this is a `LogitGradient`."""
    statistics, losses = scales.new_empty(len(logits), 3), torch.empty_like(scales)

    def launch(measures: bool, differentiates: bool) -> None:
        sizes = rows, logits.shape[1], vocabulary
        _cross_entropy[(len(logits),)](
            logits,
            labels,
            scales,
            statistics,
            losses,
            *sizes,
            smoothing,
            measures,
            differentiates,
            _BLOCK,
            num_warps=_WARPS,
        )

    launch(measures=True, differentiates=rows == vocabulary)
    if rows < vocabulary:
        of_all_shards = all_gather_shards(statistics[:, :2])
        statistics[:, 0], statistics[:, 1] = of_all_shards[:, :, 0].sum(0), of_all_shards[:, :, 1].logsumexp(0)
        launch(measures=False, differentiates=True)
    return losses, logits
