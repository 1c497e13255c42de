"""One rank's part in the forward and backward passes over a replica's micro-batches."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from raynmt.engine.batching import Batch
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
        self._uses_cuda_graphs = False

    @property
    def _may_defer(self) -> bool:
        """Weight gradients are not deferred in compiled layers, or under activation checkpointing, which saves memory.

        A rank must agree on this with its counterparts in the other replicas, whatever its micro-batches.
        """
        model = self.model
        return bool(self._linears) and not (model.is_first_stage or model.checkpoints_activations or model.is_compiled)

    def use_compiler(self, for_layers: Compiler | None, for_loss: Compiler | None, cuda_graphs: bool) -> None:
        self.model.use_compiler(for_layers)
        self.loss.use_compiler(for_loss)
        self._uses_cuda_graphs = cuda_graphs

    def prepare(self, batch: Batch, dropout_seed: int) -> MicroBatch:
        """Do a micro-batch's work on the host. `batch.weights` multiplies each sentence's loss."""
        model = self.model
        received_shape: tuple[int, ...] = ()
        if not model.layers:  # A softmax shard receives the last stage's hidden states.
            received_shape = packed_size(decoder_labels(batch.target, model.spec)[0]), model.spec.width
        elif not model.is_first_stage:
            received_shape = model.state_shape(batch.source, batch.target)
        inputs = model.pack(batch.source, batch.target, self.mesh.device) if model.layers else None
        targets = self.loss.prepare(batch) if model.output_rows else None
        return MicroBatch(inputs, targets, received_shape, dropout_seed)

    def run(self, micro_batches: Sequence[MicroBatch], gradients: Gradients) -> Tensor:
        """Add to the parameters' gradients, and return this rank's term of the loss. This never waits for a GPU."""
        layout, rank, count = self.mesh.layout, self.mesh.rank_in_replica, len(micro_batches)
        total_loss = torch.zeros((), dtype=self.precision.loss, device=self.mesh.device)
        activations = [_Activations() for _ in micro_batches]
        deferred = DeferredGradients()
        first_deferred = count - deferred_micro_batches(layout, rank, count) if self._may_defer else count
        for action in schedule(layout, rank, count):
            if isinstance(action, Exchange):
                self._exchange(action, activations, micro_batches)
            elif isinstance(action, Forward):
                held, micro_batch = activations[action.micro_batch], micro_batches[action.micro_batch]
                with self._deferring_gradients(deferred if action.micro_batch >= first_deferred else None):
                    held.output = self._forward(micro_batch, held.input)
                if self.model.output_rows:
                    loss, output_gradient = self.loss.compute(held.output.detach(), micro_batch.targets)
                    total_loss += loss
                    held.output_gradients.append(output_gradient)
            elif action.micro_batch < count - 1 or self._may_defer:
                self._backward(activations[action.micro_batch])
            else:
                gradients.begin_last_backward()
                self._backward(activations[action.micro_batch])
                gradients.end_last_backward()
        deferred.accumulate()
        return total_loss

    def run_alone(self, micro_batch: MicroBatch) -> dict[str, Tensor]:
        """One forward and backward pass, with fixed random numbers for all that other stages would send.

        This adds to the parameters' gradients, and returns its other results by name.
        """

        def random(shape: Sequence[int]) -> Tensor:
            numbers = torch.randn(*shape, generator=torch.Generator().manual_seed(len(shape) + shape[0]))
            return numbers.to(self.mesh.device, self.precision.weights)

        held = _Activations(None if self.model.is_first_stage else random(micro_batch.received_shape).requires_grad_())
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

    def _forward(self, micro_batch: MicroBatch, received: Tensor | None) -> Tensor:
        """Run this rank's layers. Returns what the next stage or the loss reads."""
        if not self.model.layers:
            assert received is not None
            return received.to(self.precision.weights)
        if self._uses_cuda_graphs:
            torch.compiler.cudagraph_mark_step_begin()
        device = self.mesh.device
        generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
        generator.manual_seed(micro_batch.dropout_seed)
        with self.precision.autocast(device):
            output = self.model(micro_batch.inputs, None if received is None else received.to(self.precision.weights))
        return output.to(self.precision.weights).contiguous()

    def _backward(self, held: _Activations) -> None:
        assert held.output is not None
        if held.output.requires_grad:  # It does not on a first stage that is all frozen.
            first, *others = (term.to(held.output.dtype) for term in held.output_gradients)
            # This is `output.backward(gradient)`, which would import sympy and so slow every actor's start.
            held.output.flatten().dot(sum(others, start=first).flatten()).backward()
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
