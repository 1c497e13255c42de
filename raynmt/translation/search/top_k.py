"""A fast top-k over long rows. On a CPU, `torch.topk` takes longer than the output layer's matrix product."""

import math

import torch
from torch import Tensor

from raynmt.models.kernels import next_token

_GROUPS_MULTIPLE = 128  # torch finds the maxima of so many adjacent columns at once.


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The `k` largest of each row of `scores` [rows, columns], and their columns, in no order.

    Without the C kernel, the columns are split into interleaved groups. The `k` largest numbers lie in the `k` groups
    with the largest maxima, so only those groups are searched.
    """
    if k <= next_token.MOST_KEPT and next_token.supports(scores):
        return next_token.top_k(scores, k)
    rows, columns = scores.shape
    groups = _GROUPS_MULTIPLE * math.ceil(math.sqrt(columns * k) / _GROUPS_MULTIPLE / 2)
    depth = columns // groups
    if not scores.is_cpu or 4 * k > groups or depth < 4:
        return scores.topk(k, sorted=False)
    grouped, remainder = scores[:, : depth * groups].unflatten(1, (depth, groups)), scores[:, depth * groups :]
    best_groups = grouped.amax(1).topk(k, sorted=False).indices
    members = grouped.gather(2, best_groups[:, None].expand(rows, depth, k)).flatten(1)
    best, picks = torch.cat([members, remainder], dim=1).topk(k, sorted=False)
    of_member = picks // k * groups + best_groups.gather(1, picks % k)
    return best, torch.where(picks < depth * k, of_member, picks + depth * (groups - k))
