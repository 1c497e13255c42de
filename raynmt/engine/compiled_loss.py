"""Label-smoothed cross-entropy for the compiled step: one fused pass turns a chunk's logits into their gradient.

As in `loss`, the label is kept out of the log-sum-exp, so that `1 - p` keeps its digits when `p` is near 1.
The uncompiled step uses this too if the logits have a soft cap, under which the shortcuts of `loss` do not hold.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from raynmt.models.base import Compiler
from raynmt.models.packing import with_any_rows

LogitGradient = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
"""From a shard's logits [tokens, padded rows], and the labels and scales [tokens]: each token's term of the loss, and
the logits' gradient. A label counts from the shard's first row, and is -1 if another shard has it."""


def _statistics(logits: Tensor, labels: Tensor, rows: int) -> Tensor:
    """[tokens, 2]: the label's logit or 0, and the log-sum-exp of the other logits."""
    wide = logits.to(torch.promote_types(logits.dtype, torch.float32))
    columns = torch.arange(logits.shape[1], device=logits.device)
    is_label = columns == labels[:, None]
    # Not minus infinity, which would leave a shard of one row with no finite number.
    others = wide.masked_fill(is_label | (columns >= rows), torch.finfo(logits.dtype).min)
    top = others.amax(1, keepdim=True)
    log_sum = (others - top).exp().sum(1, keepdim=True).log() + top
    return torch.cat([wide.masked_fill(~is_label, 0).sum(1, keepdim=True), log_sum], 1)


def _differentiate(
    logits: Tensor, labels: Tensor, scales: Tensor, statistics: Tensor, rows: int, vocabulary: int, smoothing: float
) -> tuple[Tensor, Tensor]:
    """A `LogitGradient`, given all shards' `statistics` [tokens, shards, 2]. The padded rows' logits must be 0."""
    label_logit, log_sum = statistics[:, :, 0].sum(1), statistics[:, :, 1].logsumexp(1)
    log_odds = label_logit - log_sum
    label_term = (labels >= 0) * (smoothing * label_logit - F.logsigmoid(log_odds))
    losses = scales * (label_term - smoothing / vocabulary * logits.sum(1, dtype=statistics.dtype))
    columns = torch.arange(logits.shape[1], device=logits.device)
    probabilities = (logits - torch.logaddexp(label_logit, log_sum)[:, None]).exp()
    errors = torch.where(columns == labels[:, None], smoothing - torch.sigmoid(-log_odds)[:, None], probabilities)
    gradient = (errors - smoothing / vocabulary).masked_fill(columns >= rows, 0) * scales[:, None]
    return losses, gradient.to(logits.dtype)


def _unsharded(logits: Tensor, labels: Tensor, scales: Tensor, rows: int, smoothing: float) -> tuple[Tensor, Tensor]:
    return _differentiate(logits, labels, scales, _statistics(logits, labels, rows)[:, None], rows, rows, smoothing)


def _cap(logits: Tensor, cap: float) -> tuple[Tensor, Tensor]:
    """`soft_capped`, and its slope."""
    ratios = torch.tanh(logits.to(torch.promote_types(logits.dtype, torch.float32)) / cap)
    return (cap * ratios).to(logits.dtype), (1 - ratios.square()).to(logits.dtype)


def _uses_triton(logits: Tensor) -> bool:
    """Inductor's kernels for a GPU take three times as long as raynmt's own."""
    return logits.is_cuda and logits.dtype != torch.float64


def make_logit_gradient(
    compiler: Compiler | None,
    rows: int,
    vocabulary: int,
    smoothing: float,
    all_gather_shards: Callable[[Tensor], Tensor],
    soft_cap: float | None = None,
) -> LogitGradient:
    """For a shard with so many `rows` of the output layer. Shards communicate between two compiled halves."""
    wrap: Compiler = compiler or (lambda function: function)
    unsharded, statistics, differentiate, cap = wrap(_unsharded), wrap(_statistics), wrap(_differentiate), wrap(_cap)

    def argument(tensor: Tensor) -> Tensor:
        """A view would make the compiled code depend on the size of the tensor that it is a view of."""
        return with_any_rows(tensor.detach()) if compiler else tensor

    def logit_gradient(*per_token: Tensor) -> tuple[Tensor, Tensor]:
        if compiler and _uses_triton(per_token[0]):
            from raynmt.models.kernels import cross_entropy_triton  # Only torch's builds for CUDA bring Triton.

            return cross_entropy_triton.logit_gradient(rows, vocabulary, smoothing, all_gather_shards, *per_token)
        logits, labels, scales = map(argument, per_token)
        if rows == vocabulary:
            return unsharded(logits, labels, scales, rows, smoothing)
        gathered = all_gather_shards(statistics(logits, labels, rows)).transpose(0, 1).contiguous()
        return differentiate(logits, labels, scales, argument(gathered), rows, vocabulary, smoothing)

    def through_the_cap(logits: Tensor, labels: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
        capped, slopes = cap(argument(logits), soft_cap)
        losses, gradient = logit_gradient(capped, labels, scales)
        return losses, gradient.mul_(slopes)

    return through_the_cap if soft_cap else logit_gradient
