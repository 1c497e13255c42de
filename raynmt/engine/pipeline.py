"""One rank's share of the forward and backward passes over a replica's micro-batches."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from raynmt.engine.gradients import Gradients
from raynmt.engine.mesh import Mesh
from raynmt.engine.schedule import Exchange, Forward, Transfer, late_micro_batches, schedule
from raynmt.engine.softmax import ShardedSoftmax
from raynmt.models.base import Model
from raynmt.models.deferred_gradients import LateGradients
from raynmt.models.layers import Linear
from raynmt.models.packing import Packed, decoder_input, decoder_labels, encoder_input, packed_size, pad_tail, to_device
from raynmt.models.precision import Precision
from raynmt.models.ragged import Ragged


@dataclass(frozen=True)
class MicroBatch:
    """What one rank needs of a micro-batch, on its device.

    Only a rank with layers has `source` and `target`. Only one with output rows has `labels` and `loss_scales`, which
    are [target tokens]. A token of tail padding, or one that the decoder is forced to write, has a scale of zero.
    """

    source: Packed | None
    target: Packed | None
    labels: Tensor | None
    loss_scales: Tensor | None
    input_rows: int
    """The rows of the activations that this rank receives."""
    dropout_seed: int


@dataclass
class _Activations:
    """What a rank holds of one micro-batch, from receiving it until its gradient is sent back."""

    input: Tensor | None = None
    output: Tensor | None = None
    output_gradients: list[Tensor] = field(default_factory=list)  # Terms to add up: each shard sends one.


class Pipeline:
    """One tensor travels between stages: the source's states, then the target's. Shards get only the target's.

    Every rank sees the micro-batch's tokens, and so knows each tensor's shape without being told.
    """

    def __init__(self, model: Model, mesh: Mesh, precision: Precision, smoothing: float) -> None:
        self.model, self.mesh, self.precision = model, mesh, precision
        vocabulary = model.spec.target_vocab
        chunk_tokens = ShardedSoftmax.chunk_for(mesh.device, vocabulary, len(mesh.layout.output_ranks))
        self.softmax = ShardedSoftmax(
            model.output_rows, vocabulary, smoothing, precision.compute, chunk_tokens, mesh.stack_over_shards
        )
        self._linears = [module for module in model.modules() if isinstance(module, Linear)]
        # Checkpointing says that memory is short. Every replica's rank must agree on this, whatever its micro-batches.
        self._may_be_late = bool(self._linears) and not model.is_first_stage and not model.checkpoints_activations

    def prepare(self, source: Ragged, target: Ragged, sentence_scales: np.ndarray, dropout_seed: int) -> MicroBatch:
        """Do a micro-batch's work on the host. `sentence_scales` [sentences] multiplies each sentence's loss."""
        model, spec, device = self.model, self.model.spec, self.mesh.device
        packed_source = packed_target = labels = loss_scales = None
        target_ids = decoder_input(target, spec)
        input_rows = target_rows = packed_size(target_ids)
        if model.layers:
            packed_source = model.pack_source(encoder_input(source, spec), device)
            packed_target = model.pack_target(target_ids, device)
            input_rows += len(packed_source.tokens)
        if model.output_rows:
            label_ids, is_predicted = decoder_labels(target, spec)
            token_scales = np.repeat(sentence_scales, label_ids.lengths) * is_predicted
            labels = to_device(pad_tail(label_ids.values, target_rows, spec.tokens.pad), device)
            loss_scales = to_device(pad_tail(token_scales, target_rows), device).to(self.precision.weights)
        return MicroBatch(packed_source, packed_target, labels, loss_scales, input_rows, dropout_seed)

    def run(self, micro_batches: Sequence[MicroBatch], gradients: Gradients) -> Tensor:
        """Add to the parameters' gradients, and return this rank's term of the loss. This never waits for a GPU."""
        loss = torch.zeros((), dtype=self.precision.weights, device=self.mesh.device)
        activations = [_Activations() for _ in micro_batches]
        late, first_late = LateGradients(), len(micro_batches)
        if self._may_be_late:
            first_late -= late_micro_batches(self.mesh.layout, self.mesh.rank_in_replica, len(micro_batches))
        for action in schedule(self.mesh.layout, self.mesh.rank_in_replica, len(micro_batches)):
            if isinstance(action, Exchange):
                self._exchange(action, activations, micro_batches)
            elif isinstance(action, Forward):
                held, micro_batch = activations[action.micro_batch], micro_batches[action.micro_batch]
                with self._leaving_gradients(late if action.micro_batch >= first_late else None):
                    held.output = self._forward(micro_batch, held.input)
                if self.model.output_rows:
                    loss += self._loss(micro_batch, held)
            elif action.micro_batch < len(micro_batches) - 1 or self._may_be_late:
                self._backward(activations[action.micro_batch])
            else:
                gradients.begin_last_backward()
                self._backward(activations[action.micro_batch])
                gradients.end_last_backward()
        late.add_all()
        return loss

    @contextlib.contextmanager
    def _leaving_gradients(self, late: LateGradients | None) -> Iterator[None]:
        linears = self._linears if late else []
        for module in linears:
            module.late_gradients = late
        try:
            yield
        finally:
            for module in linears:
                module.late_gradients = None

    def _forward(self, micro_batch: MicroBatch, received: Tensor | None) -> Tensor:
        """Run this rank's layers. Returns what the next stage or the output layer reads, [tokens, width]."""
        source, target, device = micro_batch.source, micro_batch.target, self.mesh.device
        if source is None or target is None:  # A softmax shard has no layers.
            assert received is not None
            return received
        states = None if received is None else received.split([len(source.tokens), len(target.tokens)])
        generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
        generator.manual_seed(micro_batch.dropout_seed)
        with self.precision.autocast(device):
            source_states, target_states = self.model(source, target, states)
        output = target_states if self.model.is_last_stage else torch.cat([source_states, target_states])
        return output.to(self.precision.weights).contiguous()

    def _loss(self, micro_batch: MicroBatch, held: _Activations) -> Tensor:
        labels, scales, model = micro_batch.labels, micro_batch.loss_scales, self.model
        assert held.output is not None and labels is not None and scales is not None
        loss, gradient = self.softmax(held.output, model.output_weight, labels, scales, model.output_bias)
        held.output_gradients.append(gradient)
        return loss

    def _backward(self, held: _Activations) -> None:
        assert held.output is not None
        if held.output.requires_grad:  # It does not on a first stage that is all frozen.
            gradient = sum(held.output_gradients[1:], start=held.output_gradients[0])
            # This is `output.backward(gradient)`, which would import sympy and so slow every actor's start.
            held.output.flatten().dot(gradient.flatten()).backward()
        held.output, held.output_gradients = None, []

    def _exchange(
        self, exchange: Exchange, activations: list[_Activations], micro_batches: Sequence[MicroBatch]
    ) -> None:
        sends, receives = [], []
        for transfer in exchange.transfers:
            held = activations[transfer.micro_batch]
            if transfer.is_send:
                sends.append((self._tensor_to_send(transfer, held), transfer.peer))
            else:
                buffer = self._receive_buffer(transfer, held, micro_batches[transfer.micro_batch])
                receives.append((buffer, transfer.peer))
        self.mesh.exchange(sends, receives)

    def _tensor_to_send(self, transfer: Transfer, held: _Activations) -> Tensor:
        if not transfer.is_gradient:
            assert held.output is not None
            return held.output.detach()
        assert held.input is not None and held.input.grad is not None
        gradient, held.input = held.input.grad, None
        return gradient

    def _receive_buffer(self, transfer: Transfer, held: _Activations, micro_batch: MicroBatch) -> Tensor:
        if transfer.is_gradient:
            assert held.output is not None
            held.output_gradients.append(torch.empty_like(held.output))
            return held.output_gradients[-1]
        shape = micro_batch.input_rows, self.model.spec.width
        held.input = torch.empty(shape, dtype=self.precision.weights, device=self.mesh.device, requires_grad=True)
        return held.input.detach()
