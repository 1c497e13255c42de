"""The loss: what the engine asks of one, and label-smoothed cross-entropy, which it uses unless it is given another.

Cross-entropy runs over a slice of the vocabulary, in chunks, and writes its gradient directly. The compiled step does
that through `compiled_loss`.
The label is kept out of the softmax. Its probability `p` can be so near 1 that `1 - p`, which is its gradient, would
not survive rounding `p` to bfloat16. So the softmax runs over the *other* tokens, and `1 - p` is worked out in
float32 or wider from two numbers a token: the label's logit, and the log-sum-exp of the others. Those two are also
all that shards exchange.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from raynmt.engine.batching import Batch
from raynmt.engine.compiled_loss import LogitGradient, make_logit_gradient
from raynmt.engine.mesh import Mesh
from raynmt.models.base import Compiler, Model
from raynmt.models.deferred_gradients import add_product
from raynmt.models.frozen_linear import converting_linear, converting_product
from raynmt.models.kernels import softmax as softmax_kernel
from raynmt.models.layers import add_to_rows
from raynmt.models.output_layer import padded_copy
from raynmt.models.packing import decoder_labels, packed_size, pad_tail, to_device
from raynmt.models.precision import Precision

# Logits held at once: on a CPU they should stay in the cache, and on a GPU fill the device with work.
CHUNK_LOGITS = {"cpu": 2**22, "cuda": 2**28}
_CHUNK_TOKENS_MULTIPLE = 256


class Loss(Protocol):
    """Only the ranks with rows of the output layer call this, all with the same micro-batches."""

    def prepare(self, batch: Batch) -> object:
        """The targets of a micro-batch, on the device. `batch.weights` must multiply each sentence's loss."""

    def compute(self, hidden: Tensor, targets: object) -> tuple[Tensor, Tensor]:
        """This rank's terms of the loss and of its gradient by `hidden` [packed tokens, width]. The engine sums them.

        This must also add to the `.grad` of the output layer's parameters.
        """

    def use_compiler(self, compiler: Compiler | None) -> None:
        """From now on, run what gains from it through `compiler`, or with None nothing."""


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
        self.use_compiler(None)

    def use_compiler(self, compiler: Compiler | None) -> None:
        softmax, cap = self.softmax, self._model.spec.logit_soft_cap
        shape = len(softmax.rows), softmax.vocabulary, softmax.smoothing
        function = make_logit_gradient(compiler, *shape, softmax.all_gather_shards, cap) if compiler or cap else None
        self.softmax = replace(softmax, logit_gradient=function)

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
        return self.softmax(hidden, weight, targets.ids, targets.scales, bias)


@dataclass(frozen=True)
class _OutputLayer:
    """A shard's parameters, and their copies for matrix products.

    On a CPU, a narrower `weight` is its own `compute_weight`, and each product converts it on the way.
    """

    weight: Tensor
    bias: Tensor | None
    compute_weight: Tensor
    compute_bias: Tensor | None

    @staticmethod
    def of(weight: Tensor, bias: Tensor | None, compute: torch.dtype) -> "_OutputLayer":
        stays_narrow = weight.is_cpu and weight.itemsize < compute.itemsize
        compute_weight = weight if stays_narrow else padded_copy(weight, compute)
        return _OutputLayer(weight, bias, compute_weight, None if bias is None else padded_copy(bias, compute))


@dataclass(frozen=True)
class ShardedSoftmax:
    """Megatron's vocabulary-parallel cross-entropy, fused with the output layer, of which this shard has `rows`."""

    rows: range
    vocabulary: int
    smoothing: float
    compute: torch.dtype
    chunk_tokens: int
    all_gather_shards: Callable[[Tensor], Tensor]
    logit_gradient: LogitGradient | None = None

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
        has_label = (labels >= self.rows.start) & (labels < self.rows.stop)
        own_labels = (labels - self.rows.start).masked_fill(~has_label, -1)
        run = self._through_logit_gradient if self.logit_gradient else self._through_softmax
        return run(hidden, _OutputLayer.of(weight, bias, self.compute), own_labels, scales)

    def _chunks(self, *per_token: Tensor) -> Iterator[tuple[Tensor, ...]]:
        return zip(*(each.split(self.chunk_tokens) for each in per_token), strict=True)

    def _through_logit_gradient(
        self, hidden: Tensor, layer: _OutputLayer, labels: Tensor, scales: Tensor
    ) -> tuple[Tensor, Tensor]:
        assert self.logit_gradient
        losses, gradient = [], torch.empty_like(hidden)
        for states, label, scale, states_gradient in self._chunks(hidden.to(self.compute), labels, scales, gradient):
            chunk_losses, logit_gradient = self.logit_gradient(
                converting_linear(states, layer.compute_weight, layer.compute_bias), label, scale
            )
            losses.append(chunk_losses)
            if layer.compute_weight.dtype == self.compute:
                add_product(states_gradient, logit_gradient, layer.compute_weight, keep=0)
            else:
                states_gradient.copy_(converting_product(logit_gradient, layer.compute_weight))
            if layer.weight.grad is not None:
                add_product(layer.weight.grad, logit_gradient.T, states)
            if layer.bias is not None and layer.bias.grad is not None:
                layer.bias.grad.add_(logit_gradient.sum(0, dtype=scales.dtype)[: len(self.rows)])
        return torch.cat(losses).sum(), gradient

    def _through_softmax(
        self, hidden: Tensor, layer: _OutputLayer, labels: Tensor, scales: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The logits' gradient is `others * others_scale`, and `label_gradient` at the label.

        It is never written out: scaling the small side of each product saves a pass over the logits.
        """
        hidden, weight, bias, rows = hidden.to(scales.dtype), layer.weight, layer.bias, len(self.rows)
        weight_grad, bias_grad = weight.grad, None if bias is None else bias.grad
        loss, gradient = self._mean_logit_term(hidden, weight, bias, scales)
        # Fresh memory for each chunk would cost a CPU more in page faults than the softmax does in arithmetic.
        buffer = hidden.new_empty(min(len(hidden), self.chunk_tokens), len(layer.compute_weight), dtype=self.compute)
        label_gradients = []
        for states, label, scale, states_gradient in self._chunks(hidden, labels, scales, gradient):
            others, own_statistics = _softmax_of_others(
                buffer, states, label, layer.compute_weight, layer.compute_bias, rows
            )
            statistics = self.all_gather_shards(own_statistics).transpose(0, 1)
            label_logit, log_sum = statistics[:, :, 0].sum(1), statistics[:, :, 1].logsumexp(1)
            log_odds = label_logit - log_sum
            one_minus_p, label_scale = torch.sigmoid(-log_odds), scale * (label >= 0)
            loss += (label_scale * (self.smoothing * label_logit - F.logsigmoid(log_odds))).sum()
            label_gradients.append(label_scale * (self.smoothing - one_minus_p))
            others_scale = scale * (one_minus_p * (own_statistics[:, 1] - log_sum).exp())
            states_gradient += converting_product(others, layer.compute_weight) * others_scale[:, None]
            if weight_grad is not None:
                add_product(weight_grad, others.T, (states * others_scale[:, None]).to(self.compute))
            if bias_grad is not None:
                bias_grad.add_((others_scale.to(self.compute) @ others)[:rows])

        label_rows, label_gradient = labels.clamp(min=0), torch.cat(label_gradients)
        gradient.addcmul_(weight.index_select(0, label_rows), label_gradient[:, None])
        if weight_grad is not None:
            add_to_rows(weight_grad, label_rows, hidden * label_gradient[:, None])
        if bias_grad is not None:
            add_to_rows(bias_grad, label_rows, label_gradient)
        return loss, gradient

    def _mean_logit_term(
        self, hidden: Tensor, weight: Tensor, bias: Tensor | None, scales: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The term `-smoothing * mean(z)` and its gradients. It is linear in the weights, so it needs no logits."""
        if not self.smoothing:
            return scales.new_zeros(()), torch.zeros_like(hidden)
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


def _softmax_of_others(
    buffer: Tensor, states: Tensor, labels: Tensor, weight: Tensor, bias: Tensor | None, rows: int
) -> tuple[Tensor, Tensor]:
    """Write into `buffer` the softmax [tokens, padded rows] of all logits but the label's, and return it.

    A label is -1 if another shard has it. The second result has the statistics [tokens, 2]: the label's logit or 0, and
    the log-sum-exp of the others.
    """
    logits, lowest = buffer[: len(states)], torch.finfo(buffer.dtype).min
    converting_linear(states.to(buffer.dtype), weight, bias, out=logits)
    if rows < len(weight):
        logits[:, rows:].fill_(lowest)
    if softmax_kernel.supports(logits):
        return logits, torch.stack(softmax_kernel.softmax_without_labels(logits, labels), 1).to(states.dtype)
    has_label, label_rows = labels >= 0, labels.clamp(min=0)[:, None]
    found = logits.gather(1, label_rows)
    logits.scatter_(1, label_rows, found.masked_fill(has_label[:, None], lowest))
    top_logit = logits.amax(1)
    # In bfloat16 torch still sums in float32, and rounding its result loses less than the logits already have.
    torch.softmax(logits, 1, out=logits)
    label_logit = found[:, 0].masked_fill(~has_label, 0).to(states.dtype)
    return logits, torch.stack([label_logit, top_logit - logits.amax(1).to(states.dtype).log()], 1)
