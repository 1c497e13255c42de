"""Log-softmax and top-k over a search step's logits. torch's take longer than the output layer's product."""

import torch
from torch import Tensor

from raynmt.models.kernels import compiler

MOST_KEPT = 32  # The kernel sorts by insertion, which is slow for more.


def supports(scores: Tensor) -> bool:
    is_suited = scores.is_contiguous() and compiler.suits_search(scores)
    return is_suited and compiler.load("next_token", torch.float32) is not None


def _call(function: str, *arguments: Tensor | int) -> None:
    library = compiler.load("next_token", torch.float32)
    assert library
    library.call(function, *arguments, torch.get_num_threads())


def log_softmax_(logits: Tensor) -> Tensor:
    """Of each row of [rows, columns], in place."""
    _call("log_softmax", logits, *logits.shape)
    return logits


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The `k` largest of each row of `scores` [rows, columns], largest first, and their columns."""
    assert 0 < k <= scores.shape[1]
    best, found = scores.new_empty(len(scores), k), torch.empty(len(scores), k, dtype=torch.int64)
    _call("top_k", scores, best, found, *scores.shape, k)
    return best, found


def likeliest(logits: Tensor, suppressed: Tensor, eos_id: int, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """The log-probabilities [rows, k] of each row's likeliest tokens but EOS, their ids, and that of EOS [rows].

    `logits` [rows, columns] is overwritten. The `suppressed` ids get minus infinity.
    """
    rows, columns = logits.shape
    assert 0 < k <= columns and all(0 <= token < columns for token in (eos_id, *suppressed.tolist()))
    results = logits.new_empty(rows, k), torch.empty(rows, k, dtype=torch.int64), logits.new_empty(rows)
    _call("likeliest", logits, suppressed, len(suppressed), eos_id, *results, rows, columns, k)
    return results
