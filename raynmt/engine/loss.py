"""The loss: what the engine asks of one, and label-smoothed cross-entropy, which it uses unless it is given another.

Cross-entropy runs over a slice of the vocabulary, in chunks, and writes its gradient directly.
The label is kept out of the softmax. Its probability `p` can be so near 1 that `1 - p`, which is its gradient, would
not survive rounding `p` to bfloat16. So the softmax runs over the *other* tokens, and `1 - p` is worked out in
float32 or wider from two numbers a token: the label's logit, and the log-sum-exp of the others. Those two are also
all that shards exchange.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from raynmt.engine.batching import Batch
from raynmt.engine.mesh import Mesh
from raynmt.models.base import Compiler, Model
from raynmt.models.deferred_gradients import add_product
from raynmt.models.kernels import softmax as softmax_kernel
from raynmt.models.layers import add_to_rows
from raynmt.models.output_layer import padded_copy
from raynmt.models.packing import decoder_labels, packed_size, pad_tail, to_device, with_any_rows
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

    def use_compiler(self, compiler: Compiler | None) -> None:
        halves = compiler and (_for_any_tokens(compiler(_softmax), 2), _for_any_tokens(compiler(_differentiate), 6))
        self.softmax = replace(self.softmax, compiled=halves or None)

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
    compiled: tuple[Callable[..., Any], Callable[..., Any]] | None = None
    """`_softmax` and `_differentiate`, between which the shards communicate."""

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
        weight_grad, bias_grad, rows = weight.grad, None if bias is None else bias.grad, len(self.rows)
        compute_weight = padded_copy(weight, self.compute)
        compute_bias = None if bias is None else padded_copy(bias, self.compute)
        has_label = (labels >= self.rows.start) & (labels < self.rows.stop)
        label_rows = (labels - self.rows.start).clamp(0, rows - 1)
        own_labels = label_rows.masked_fill(~has_label, -1)
        loss, gradient = self._mean_logit_term(hidden, weight, bias, scales)

        softmax, differentiate = self.compiled or (self._softmax_in_place(compute_weight, len(hidden)), _differentiate)
        label_gradients = []
        for chunk in zip(*(x.split(self.chunk_tokens) for x in (hidden, own_labels, scales, gradient)), strict=True):
            states, own_label, scale, states_gradient = chunk
            others, statistics = softmax(states, own_label, compute_weight, compute_bias, rows)
            all_statistics = self.all_gather_shards(statistics).transpose(0, 1)
            chunk_loss, others_term, scaled_states, others_scale, label_gradient = differentiate(
                states, own_label, scale, others, statistics, all_statistics, compute_weight, self.smoothing
            )
            loss += chunk_loss
            states_gradient += others_term
            label_gradients.append(label_gradient)
            if weight_grad is not None:
                add_product(weight_grad, others.T, scaled_states)
            if bias_grad is not None:
                bias_grad.add_((others_scale @ others)[:rows])

        label_gradient = torch.cat(label_gradients)
        gradient.addcmul_(weight.index_select(0, label_rows), label_gradient[:, None])
        if weight_grad is not None:
            add_to_rows(weight_grad, label_rows, hidden * label_gradient[:, None])
        if bias_grad is not None:
            add_to_rows(bias_grad, label_rows, label_gradient)
        return loss, gradient

    def _softmax_in_place(self, weight: Tensor, tokens: int) -> Callable[..., tuple[Tensor, Tensor]]:
        """Fresh memory for each chunk would cost a CPU more in page faults than the softmax does in arithmetic."""
        return functools.partial(_softmax_into, weight.new_empty(min(tokens, self.chunk_tokens), len(weight)))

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


def _softmax(states: Tensor, labels: Tensor, weight: Tensor, bias: Tensor | None, rows: int) -> tuple[Tensor, Tensor]:
    """The softmax [tokens, padded rows] of all logits but the label's, which is -1 if another shard has it.

    Also the statistics [tokens, 2]: the label's logit or 0, and the log-sum-exp of the others. This form is for
    compiling, which fuses its passes over the logits.
    """
    logits = F.linear(states.to(weight.dtype), weight, bias).to(states.dtype)
    columns = torch.arange(len(weight), device=weight.device)
    label_logit = logits.gather(1, labels.clamp(min=0)[:, None])[:, 0] * (labels >= 0)
    # Not minus infinity, which would make the softmax of a shard with one row undefined.
    logits = logits.masked_fill((columns == labels[:, None]) | (columns >= rows), torch.finfo(weight.dtype).min)
    log_sum = logits.logsumexp(1)
    return (logits - log_sum[:, None]).exp().to(weight.dtype), torch.stack([label_logit, log_sum], 1)


def _softmax_into(
    buffer: Tensor, states: Tensor, labels: Tensor, weight: Tensor, bias: Tensor | None, rows: int
) -> tuple[Tensor, Tensor]:
    """`_softmax` without a compiler. It writes the logits into `buffer`, and then their softmax over them."""
    logits, lowest = buffer[: len(states)], torch.finfo(buffer.dtype).min
    if bias is None:
        torch.mm(states.to(weight.dtype), weight.T, out=logits)
    else:
        torch.addmm(bias, states.to(weight.dtype), weight.T, out=logits)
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


def _differentiate(
    states: Tensor,
    labels: Tensor,
    scales: Tensor,
    others: Tensor,
    own_statistics: Tensor,
    statistics: Tensor,
    weight: Tensor,
    smoothing: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """A chunk's loss without its mean term, from `_softmax` and from all shards' `statistics` [tokens, shards, 2].

    The logits' gradient is `others * others_scale`, and `label_gradient` at the label. It is never written out: scaling
    the small side of each product saves a pass over the logits. Returns the loss, the term of the states' gradient
    that comes through `others`, the states times `others_scale`, `others_scale` and `label_gradient`.
    """
    label_logit, log_sum = statistics[:, :, 0].sum(1), statistics[:, :, 1].logsumexp(1)
    log_odds = label_logit - log_sum
    one_minus_p = torch.sigmoid(-log_odds)
    label_scale = scales * (labels >= 0)
    loss = (label_scale * (smoothing * label_logit - F.logsigmoid(log_odds))).sum()
    others_scale = scales * (one_minus_p * (own_statistics[:, 1] - log_sum).exp())
    others_term = (others @ weight) * others_scale[:, None]
    scaled_states = (states * others_scale[:, None]).to(weight.dtype)
    return loss, others_term, scaled_states, others_scale.to(weight.dtype), label_scale * (smoothing - one_minus_p)


def _for_any_tokens(function: Callable[..., Any], per_token_arguments: int) -> Callable[..., Any]:
    """A compiled `function`, of which so many first arguments have a row for each token."""

    def call(*arguments: Any) -> Any:
        # A view would make the compiled code depend on the size of the tensor that it is a view of.
        per_token = (with_any_rows(each.detach()) for each in arguments[:per_token_arguments])
        return function(*per_token, *arguments[per_token_arguments:])

    return call
