"""The loss: what the engine asks of one, and label-smoothed cross-entropy, which it uses unless it is given another.

Cross-entropy runs over a slice of the vocabulary, in chunks, and writes its gradient directly.
The label is kept out of the softmax. Its probability `p` can be so near 1 that `1 - p`, which is its gradient, would
not survive rounding `p` to bfloat16. So the softmax runs over the *other* tokens, and `1 - p` is worked out in
float32 or wider from two numbers a token: the label's logit, and the log-sum-exp of the others. Those two are also
all that shards exchange.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from raynmt.engine.batching import Batch
from raynmt.engine.mesh import Mesh
from raynmt.models.base import Model
from raynmt.models.deferred_gradients import add_product
from raynmt.models.kernels import softmax as softmax_kernel
from raynmt.models.layers import add_to_rows
from raynmt.models.packing import decoder_labels, packed_size, pad_tail, to_device
from raynmt.models.precision import Precision

# Logits held at once: on a CPU they should stay in the cache, and on a GPU fill the device with work.
CHUNK_LOGITS = {"cpu": 2**22, "cuda": 2**27}
_CHUNK_TOKENS_MULTIPLE = 256


class Loss(Protocol):
    """Only the ranks with rows of the output layer call this, all with the same micro-batches."""

    def prepare(self, batch: Batch) -> object:
        """The targets of a micro-batch, on the device. `batch.weights` must multiply each sentence's loss."""

    def compute(self, hidden: Tensor, targets: object) -> tuple[Tensor, Tensor]:
        """This rank's terms of the loss and of its gradient by `hidden` [packed tokens, width]. The engine sums them.

        This must also add to the `.grad` of the output layer's parameters.
        """


LossFactory = Callable[[Model, Mesh, Precision], Loss]


@dataclass(frozen=True)
class _Labels:
    """Both are [packed tokens]. Tail padding, and a token that the decoder is forced to write, have a scale of zero."""

    ids: Tensor
    scales: Tensor


class CrossEntropy:
    def __init__(self, model: Model, mesh: Mesh, precision: Precision, smoothing: float) -> None:
        self._model, self._device, self._dtype = model, mesh.device, precision.loss
        vocabulary = model.spec.target_vocab
        chunk_tokens = ShardedSoftmax.chunk_for(mesh.device, vocabulary, len(mesh.layout.output_ranks))
        self.softmax = ShardedSoftmax(
            model.output_rows, vocabulary, smoothing, precision.compute, chunk_tokens, mesh.all_gather_shards
        )

    def prepare(self, batch: Batch) -> _Labels:
        spec = self._model.spec
        ids, is_predicted = decoder_labels(batch.target, spec)
        scales, size = np.repeat(batch.weights, ids.lengths) * is_predicted, packed_size(ids)
        return _Labels(
            to_device(pad_tail(ids.values, size, spec.tokens.pad), self._device),
            to_device(pad_tail(scales, size), self._device).to(self._dtype),
        )

    def compute(self, hidden: Tensor, targets: object) -> tuple[Tensor, Tensor]:
        assert isinstance(targets, _Labels)
        weight, bias = self._model.output_weight, self._model.output_bias
        return self.softmax(hidden.to(self._dtype), weight, targets.ids, targets.scales, bias)


@dataclass(frozen=True)
class ShardedSoftmax:
    """Megatron's vocabulary-parallel cross-entropy, fused with the output layer, of which this shard has `rows`."""

    rows: range
    vocabulary: int
    smoothing: float
    compute: torch.dtype
    chunk_tokens: int
    all_gather_shards: Callable[[Tensor], Tensor]

    @staticmethod
    def chunk_for(device: torch.device, vocabulary: int, shards: int) -> int:
        """How many tokens a chunk has. It is the same on every shard."""
        tokens = CHUNK_LOGITS[device.type] * shards // vocabulary
        return _CHUNK_TOKENS_MULTIPLE * max(1, tokens // _CHUNK_TOKENS_MULTIPLE)

    @torch.no_grad()
    def __call__(
        self, hidden: Tensor, weight: Tensor, labels: Tensor, scales: Tensor, bias: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return this shard's terms of `sum(scales * loss)`, and of its gradient by `hidden`.

        `hidden` is [tokens, width], `weight` [rows, width], `bias` [rows], and `labels` and `scales` [tokens].
        The gradients of `weight` and `bias` are added to their `.grad`, unless they are frozen and have none.
        The loss is `-log p + smoothing * (z[label] - mean(z))`, for logits z.
        """
        weight_grad, bias_grad = weight.grad, None if bias is None else bias.grad
        compute_weight = weight.to(self.compute)
        compute_bias = None if bias is None else bias.to(self.compute)
        has_label = (labels >= self.rows.start) & (labels < self.rows.stop)
        label_rows = (labels - self.rows.start).clamp(0, len(self.rows) - 1)
        loss, gradient = self._mean_logit_term(hidden, weight, bias, scales)

        # Fresh memory for each chunk would cost more in page faults than the softmax does in arithmetic.
        buffer = compute_weight.new_empty(min(len(hidden), self.chunk_tokens), len(self.rows))
        for start in range(0, len(hidden), self.chunk_tokens):
            chunk = slice(start, start + self.chunk_tokens)
            states, scale, label_row = hidden[chunk], scales[chunk], label_rows[chunk]
            logits = buffer[: len(states)]
            if compute_bias is None:
                torch.mm(states.to(self.compute), compute_weight.T, out=logits)
            else:
                torch.addmm(compute_bias, states.to(self.compute), compute_weight.T, out=logits)
            label_logit, others_log_sum = _softmax_without_labels(logits, label_row, has_label[chunk], hidden.dtype)
            others = logits
            token_loss, label_gradient, others_mass = self._combine_shards(label_logit, others_log_sum)

            label_scale = scale * has_label[chunk]
            loss += label_scale @ token_loss

            # The logits' gradient is `others * others_scale`, and `label_gradient` at the label. Scaling the small
            # side of each product saves a pass over the logits.
            others_scale, label_gradient = scale * others_mass, label_scale * label_gradient
            gradient[chunk].addcmul_(others @ compute_weight, others_scale[:, None])
            gradient[chunk].addcmul_(weight.index_select(0, label_row), label_gradient[:, None])
            if weight_grad is not None:
                add_product(weight_grad, others.T, (states * others_scale[:, None]).to(self.compute))
                add_to_rows(weight_grad, label_row, states * label_gradient[:, None])
            if bias_grad is not None:
                bias_grad.add_(others_scale.to(self.compute) @ others)
                add_to_rows(bias_grad, label_row, label_gradient)
        return loss, gradient

    def _mean_logit_term(
        self, hidden: Tensor, weight: Tensor, bias: Tensor | None, scales: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The term `-smoothing * mean(z)` and its gradients. It is linear in the weights, so it needs no logits."""
        factor = -self.smoothing / self.vocabulary
        row_sum, state_sum = weight.sum(0, dtype=hidden.dtype) * factor, scales @ hidden
        loss = state_sum @ row_sum
        if weight.grad is not None:
            weight.grad.add_(state_sum, alpha=factor)
        if bias is not None:
            loss += factor * scales.sum() * bias.sum()
            if bias.grad is not None:
                bias.grad.add_(scales.sum(), alpha=factor)
        return loss, torch.outer(scales, row_sum)

    def _combine_shards(self, own_label_logit: Tensor, own_log_sum: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the loss without its mean term, its gradient by the label's logit, and this shard's remaining mass.

        That mass is the probability of all its rows but the label's. Arguments and results are [tokens].
        """
        label_logits, log_sums = self.all_gather_shards(torch.cat([own_label_logit, own_log_sum])).chunk(2, dim=1)
        label_logit, log_sum = label_logits.sum(0), log_sums.logsumexp(0)
        log_odds = label_logit - log_sum
        one_minus_p = torch.sigmoid(-log_odds)
        loss = self.smoothing * label_logit - F.logsigmoid(log_odds)
        return loss, self.smoothing - one_minus_p, one_minus_p * (own_log_sum - log_sum).exp()


def _softmax_without_labels(
    logits: Tensor, label_rows: Tensor, has_label: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Turn `logits` [tokens, rows] into the softmax of all but the labels.

    Returns each label's logit, or 0 if another shard has it, and the log-sum-exp of the others: [tokens], in `dtype`.
    """
    if softmax_kernel.supports(logits):
        return softmax_kernel.softmax_without_labels(logits, label_rows.masked_fill(~has_label, -1))
    found = logits.gather(1, label_rows[:, None])
    # Not minus infinity, which would make the softmax of a shard with one row undefined.
    logits.scatter_(1, label_rows[:, None], found.masked_fill(has_label[:, None], torch.finfo(logits.dtype).min))
    top_logit = logits.amax(1)
    # In bfloat16 torch still sums in float32, and rounding its result loses less than the logits already have.
    torch.softmax(logits, 1, out=logits)
    return found[:, 0].masked_fill(~has_label, 0).to(dtype), top_logit - logits.amax(1).to(dtype).log()
