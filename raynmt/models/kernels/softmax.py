"""The softmax of the loss, in one pass over the logits where torch takes three."""

import torch
from torch import Tensor

from raynmt.models.kernels import compiler


def supports(logits: Tensor) -> bool:
    return compiler.can_take(logits, logits.dtype) and compiler.load("softmax", logits.dtype) is not None


def softmax_without_labels(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Turn `logits` [tokens, rows] into the softmax of all but each token's label, which is -1 if it has none here.

    Returns the labels' logits, or 0 for none, and the log-sum-exp of the others. Both are float32 [tokens].
    """
    library, (tokens, rows), threads = compiler.load("softmax", logits.dtype), logits.shape, torch.get_num_threads()
    assert library and logits.is_contiguous() and labels.is_contiguous() and labels.dtype == torch.int64
    label_logits, log_sums = torch.empty(2, tokens, dtype=torch.float32)
    scratch = torch.empty(threads * library.call("scratch_size", rows), dtype=torch.float32)
    library.call("softmax_without_labels", logits, labels, label_logits, log_sums, tokens, rows, scratch, threads)
    return label_logits, log_sums
