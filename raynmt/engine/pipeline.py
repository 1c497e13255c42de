"""One rank's part in the forward and backward passes over a replica's micro-batches."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from raynmt.engine.batching import Batch
from raynmt.engine.cuda_graphs import CudaGraphs, Pause
from raynmt.engine.gradients import Gradients
from raynmt.engine.loss import Loss
from raynmt.engine.mesh import Mesh
from raynmt.engine.schedule import Exchange, Forward, Transfer, deferred_micro_batches, schedule
from raynmt.models.base import Compiler, Model
from raynmt.models.deferred_gradients import DeferredGradients
from raynmt.models.layers import Linear
from raynmt.models.packing import decoder_labels, packed_size
from raynmt.models.precision import Precision


@dataclass(frozen=True)
class MicroBatch:
    """What one rank needs of a micro-batch, on its device."""

    inputs: object
    """From `Model.pack`, on a rank with layers."""
    targets: object
    """From `Loss.prepare`, on a rank with rows of the output layer."""
    received_shape: tuple[int, ...]
    """The shape of the activations that this rank receives. It is empty on the first stage."""
    dropout_seed: int


@dataclass
class _Activations:
    """What a rank holds of one micro-batch, from receiving it until its gradient is sent back."""

    input: Tensor | None = None
    output: Tensor | None = None
    output_gradients: list[Tensor] = field(default_factory=list)  # Terms to add up: each softmax shard sends one.


class Pipeline:
    """One tensor travels from each stage to the next, and only the model knows what is in it.

    Every rank sees the micro-batch's tokens, and so knows each tensor's shape without being told.
    """

    def __init__(self, model: Model, loss: Loss, mesh: Mesh, precision: Precision) -> None:
        self.model, self.loss, self.mesh, self.precision = model, loss, mesh, precision
        self._linears = [module for module in model.modules() if isinstance(module, Linear)]
        self.cuda_graphs: CudaGraphs[MicroBatch] | None = None

    @property
    def _may_defer(self) -> bool:
        """Weight gradients are not deferred in compiled layers, or under activation checkpointing, which saves memory.

        A rank must agree on this with its counterparts in the other replicas, whatever its micro-batches.
        """
        model = self.model
        return bool(self._linears) and not (model.is_first_stage or model.checkpoints_activations or model.is_compiled)

    def use_compiler(self, compiler: Compiler | None) -> None:
        self.model.use_compiler(compiler)
        self.loss.use_compiler(compiler)
        self.cuda_graphs = None

    def use_cuda_graphs(self, gradients: Gradients, needed_bytes: int) -> None:
        """From now on, replay micro-batches. This is for a compiled model that has all layers and all output rows."""
        work = functools.partial(self._forward_and_backward, gradients)
        self.cuda_graphs = CudaGraphs(work, self.mesh.device, needed_bytes)

    def prepare(self, batch: Batch, dropout_seed: int) -> MicroBatch:
        """Do a micro-batch's work on the host. `batch.weights` multiplies each sentence's loss."""
        model = self.model
        received_shape: tuple[int, ...] = ()
        if not model.layers:  # A softmax shard receives the last stage's hidden states.
            received_shape = packed_size(decoder_labels(batch.target, model.spec)[0]), model.spec.width
        elif not model.is_first_stage:
            received_shape = model.state_shape(batch.source, batch.target)
        inputs = None
        if model.layers:
            inputs = model.pack(batch.source, batch.target, self.mesh.device, batch.decoder_prefixes)
        if batch.alignment and model.layers:
            inputs = model.with_alignment(inputs, batch.alignment.scaled(batch.weights), batch.source)
        targets = self.loss.prepare(batch) if model.output_rows else None
        return MicroBatch(inputs, targets, received_shape, dropout_seed)

    def run(self, micro_batches: Sequence[MicroBatch], gradients: Gradients) -> Tensor:
        """Add to the parameters' gradients, and return this rank's term of the loss. This never waits for a GPU."""
        layout, rank, count = self.mesh.layout, self.mesh.rank_in_replica, len(micro_batches)
        total_loss = torch.zeros((), dtype=self.precision.loss, device=self.mesh.device)
        if self.cuda_graphs:
            for micro_batch in micro_batches:
                total_loss += self.replay(
                    micro_batch, gradients.start_buckets if micro_batch is micro_batches[-1] else None
                )
            return total_loss
        activations = [_Activations() for _ in micro_batches]
        deferred = DeferredGradients()
        first_deferred = count - deferred_micro_batches(layout, rank, count) if self._may_defer else count
        for action in schedule(layout, rank, count):
            if isinstance(action, Exchange):
                self._exchange(action, activations, micro_batches)
            elif isinstance(action, Forward):
                held, micro_batch = activations[action.micro_batch], micro_batches[action.micro_batch]
                self._seed_dropout(micro_batch)
                with self._deferring_gradients(deferred if action.micro_batch >= first_deferred else None):
                    held.output = self._forward(micro_batch, held.input)
                if self.model.output_rows:
                    loss, output_gradient = self.loss.compute(held.output.detach(), micro_batch.targets)
                    total_loss += loss
                    held.output_gradients.append(output_gradient)
            elif action.micro_batch < count - 1 or self._may_defer:
                self._backward(activations[action.micro_batch])
            else:
                with gradients.watching_buckets(gradients.start_buckets):
                    self._backward(activations[action.micro_batch])
                gradients.start_buckets()
        deferred.accumulate()
        return total_loss

    def replay(self, micro_batch: MicroBatch, on_complete_buckets: Pause | None = None) -> Tensor:
        """One forward and backward pass through `cuda_graphs`. Returns the loss."""
        assert self.cuda_graphs
        self._seed_dropout(micro_batch)  # A graph reads the generator's state each time that it is replayed.
        return self.cuda_graphs(replace(micro_batch, dropout_seed=0), on_complete_buckets or (lambda count: None))

    def _forward_and_backward(
        self, gradients: Gradients, micro_batch: MicroBatch, on_complete_buckets: Pause
    ) -> Tensor:
        output = self._forward(micro_batch, None)
        loss, output_gradient = self.loss.compute(output.detach(), micro_batch.targets)
        with gradients.watching_buckets(on_complete_buckets):
            self._backward(_Activations(None, output, [output_gradient]))
        return loss

    def run_alone(self, micro_batch: MicroBatch) -> dict[str, Tensor]:
        """One forward and backward pass, with fixed random numbers for all that other stages would send.

        This adds to the parameters' gradients, and returns its other results by name.
        """

        def random(shape: Sequence[int]) -> Tensor:
            numbers = torch.randn(*shape, generator=torch.Generator().manual_seed(len(shape) + shape[0]))
            return numbers.to(self.mesh.device, self.precision.weights)

        held = _Activations(None if self.model.is_first_stage else random(micro_batch.received_shape).requires_grad_())
        self._seed_dropout(micro_batch)
        held.output = self._forward(micro_batch, held.input)
        results = {"the output": held.output.detach().clone()}
        if self.model.output_rows:
            results["the loss"], output_gradient = self.loss.compute(held.output.detach(), micro_batch.targets)
        else:
            output_gradient = random(held.output.shape) / len(held.output)
        held.output_gradients.append(output_gradient)
        self._backward(held)
        if held.input is not None and held.input.grad is not None:
            results["the gradient of the input"] = held.input.grad
        return results

    @contextlib.contextmanager
    def _deferring_gradients(self, deferred: DeferredGradients | None) -> Iterator[None]:
        linears = self._linears if deferred else []
        for module in linears:
            module.deferred_gradients = deferred
        try:
            yield
        finally:
            for module in linears:
                module.deferred_gradients = None

    def _seed_dropout(self, micro_batch: MicroBatch) -> None:
        device = self.mesh.device
        generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
        generator.manual_seed(micro_batch.dropout_seed)

    def _forward(self, micro_batch: MicroBatch, received: Tensor | None) -> Tensor:
        """Run this rank's layers. Returns what the next stage or the loss reads."""
        if not self.model.layers:
            assert received is not None
            return received.to(self.precision.weights)
        with self.precision.autocast(self.mesh.device):
            output = self.model(micro_batch.inputs, None if received is None else received.to(self.precision.weights))
        # The loss takes any dtype, and would only cast it back.
        return (output if self.model.output_rows else output.to(self.precision.weights)).contiguous()

    def _backward(self, held: _Activations) -> None:
        assert held.output is not None
        if held.output.requires_grad:  # It does not on a first stage that is all frozen.
            first, *others = (term.to(held.output.dtype) for term in held.output_gradients)
            gradient = sum(others, start=first)
            if held.output.is_cuda:
                held.output.backward(gradient)
            else:  # The same, without importing sympy, which would slow every actor's start.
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
            return held.output.detach().to(self.precision.traffic)
        assert held.input is not None and held.input.grad is not None
        gradient, held.input = held.input.grad, None
        return gradient

    def _receive_buffer(self, transfer: Transfer, held: _Activations, micro_batch: MicroBatch) -> Tensor:
        dtype = self.precision.traffic
        if transfer.is_gradient:
            assert held.output is not None
            held.output_gradients.append(torch.empty_like(held.output, dtype=dtype))
            return held.output_gradients[-1]
        held.input = torch.empty(micro_batch.received_shape, dtype=dtype, device=self.mesh.device, requires_grad=True)
        return held.input.detach()
