"""Sampled softmax (Bengio and Senécal 2008; Jean et al. 2015): cross-entropy over a part of the vocabulary.

A small model spends nearly half its step on the output layer, and mostly on tokens that are not in the batch.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from raynmt.engine.batching import Batch, Candidates
from raynmt.engine.loss import CrossEntropy
from raynmt.models.packing import decoder_labels, packed_size, pad_tail, to_device

_CANDIDATES_MULTIPLE = 64  # Kernels and CUDA graphs are kept for each shape, so there must be few.
_NEVER = -1e4  # A logit whose exponential is 0, in float64 too.


def sample_candidates(labels: np.ndarray, counts: np.ndarray, negatives: int, offset: float) -> Candidates | None:
    """The `labels`, and at least so many other tokens. None if that would be the whole vocabulary.

    A token's chance grows with the square root of its entry in `counts` [vocabulary]. The sample is systematic, so its
    size is exact, and `offset` in [0, 1) is all that is random.
    """
    is_certain = np.zeros(len(counts), bool)
    is_certain[labels] = True
    size = int(is_certain.sum()) + negatives
    size += -size % _CANDIDATES_MULTIPLE
    if size >= len(counts):
        return None
    weights = np.sqrt(counts + 1.0)
    while True:
        chances = np.where(is_certain, 0, weights)
        chances *= (size - is_certain.sum()) / chances.sum()
        if chances.max() < 1:
            break
        is_certain |= chances >= 1
    is_drawn = np.diff(np.floor(np.cumsum(chances) + offset), prepend=0) > 0
    ids = np.flatnonzero(is_certain | is_drawn)
    return Candidates(ids, -np.log(np.where(is_certain, 1, chances)[ids]))


@dataclass(frozen=True)
class _SampledLabels:
    """`rows` of this shard's output layer are the candidates from the `first` on, of `count` in all.

    `corrections` is [rows]. `places` [packed tokens] are the labels' among all candidates, and `scales` their weights.
    """

    rows: Tensor
    corrections: Tensor
    first: int
    count: int
    places: Tensor
    scales: Tensor


class SampledCrossEntropy(CrossEntropy):
    """The softmax and the label smoothing run over a batch's `candidates`, if it has them. That is never compiled."""

    def prepare(self, batch: Batch) -> object:  # type: ignore[override]
        if batch.candidates is None or self._model.spec.logit_soft_cap:  # The corrections would come under the cap.
            return super().prepare(batch)
        ids, own = batch.candidates.ids, self._model.output_rows
        first, stop = np.searchsorted(ids, [own.start, own.stop]).tolist()
        labels, is_predicted = decoder_labels(batch.target, self._model.spec)
        places = np.where(is_predicted, np.searchsorted(ids, labels.values), 0)
        scales, size = np.repeat(batch.weights, labels.lengths) * is_predicted, packed_size(labels)
        return _SampledLabels(
            to_device(ids[first:stop] - own.start, self._device),
            to_device(batch.candidates.corrections[first:stop], self._device).to(self._dtype),
            first,
            len(ids),
            to_device(pad_tail(places, size), self._device),
            to_device(pad_tail(scales, size), self._device).to(self._dtype),
        )

    @torch.no_grad()
    def compute(self, hidden: Tensor, targets: object) -> tuple[Tensor, Tensor]:
        if not isinstance(targets, _SampledLabels):
            return super().compute(hidden, targets)
        whole_weight, whole_bias, rows = self._model.output_weight, self._model.output_bias, targets.rows
        weight, corrections, first = whole_weight.index_select(0, rows), targets.corrections, targets.first
        bias = corrections.clone() if whole_bias is None else corrections + whole_bias[rows]
        if not len(rows):  # A shard without candidates must still join in the exchange, with a row that is no label.
            weight, first = weight.new_zeros(1, weight.shape[1]), targets.count
            bias = corrections = bias.new_full((1,), _NEVER)
        trained = [
            pair for pair in ((whole_weight, weight), (whole_bias, bias)) if getattr(pair[0], "grad", None) is not None
        ]
        for _, part in trained:
            part.grad = torch.zeros_like(part)

        own_rows = range(first, first + len(weight))
        softmax = replace(self.softmax, rows=own_rows, vocabulary=targets.count, logit_gradient=None)
        loss, gradient = softmax(hidden.to(self._dtype), weight, targets.places, targets.scales, bias)
        for whole, part in trained:
            assert whole is not None and whole.grad is not None and part.grad is not None
            whole.grad.index_add_(0, rows, part.grad[: len(rows)].to(whole.grad.dtype))
        # The corrections are for the softmax's sum alone, and not for the mean logit of label smoothing.
        return loss + softmax.smoothing / targets.count * targets.scales.sum() * corrections.sum(), gradient
