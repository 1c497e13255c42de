"""Executes a seat's schedule: the forward and backward passes of one replica's micro-batches."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from raynmt.models.base import Model
from raynmt.models.packing import Packed, labels, packed_size, to_device, with_slack
from raynmt.models.precision import Precision
from raynmt.parallel.mesh import Mesh
from raynmt.parallel.schedule import Exchange, Forward, Transfer, schedule
from raynmt.parallel.softmax import ShardedSoftmax
from raynmt.ragged import Ragged


@dataclass(frozen=True)
class MicroBatch:
    """`scales` [sentences] multiplies each sentence's loss, and `seed` fixes its dropout."""

    source: Ragged
    target: Ragged
    scales: np.ndarray
    seed: int


@dataclass
class _InFlight:
    """What a seat holds of a micro-batch between its arrival and its gradient's leaving."""

    inputs: Tensor | None = None
    outputs: Tensor | None = None
    gradients: list[Tensor] = field(default_factory=list)


class Pipeline:
    """Between stages travels one tensor: the source's states, then the target's. Shards get only the target's.

    Every seat sees the micro-batch's tokens, and so knows each tensor's shape without being told.
    """

    def __init__(self, model: Model, mesh: Mesh, precision: Precision, smoothing: float) -> None:
        self.model, self.mesh, self.precision = model, mesh, precision
        vocabulary = model.spec.target_vocab
        chunk = ShardedSoftmax.chunk_for(mesh.device, vocabulary, len(mesh.layout.output_ranks))
        self.softmax = ShardedSoftmax(
            model.output_rows, vocabulary, smoothing, precision.compute, chunk, mesh.stack_over_shards
        )

    def run(self, micro_batches: Sequence[MicroBatch]) -> Tensor:
        """Add to the parameters' gradients, and return this seat's term of the loss."""
        loss = torch.zeros((), dtype=self.precision.weights, device=self.mesh.device)
        flights = [_InFlight() for _ in micro_batches]
        for action in schedule(self.mesh.layout, self.mesh.rank_in_replica, len(micro_batches)):
            if isinstance(action, Exchange):
                self.mesh.exchange(
                    [(self._outgoing(t, flights[t.micro]), t.peer) for t in action.transfers if t.sending],
                    [
                        (self._landing(t, flights[t.micro], micro_batches[t.micro]), t.peer)
                        for t in action.transfers
                        if not t.sending
                    ],
                )
            elif isinstance(action, Forward):
                self._forward(flights[action.micro], micro_batches[action.micro])
                if self.model.output_rows:
                    loss += self._loss(flights[action.micro], micro_batches[action.micro])
            else:
                flight = flights[action.micro]
                assert flight.outputs is not None
                # Handing `backward` the gradient itself would import sympy, which slows every actor's start.
                flight.outputs.flatten().dot(sum(flight.gradients[1:], flight.gradients[0]).flatten()).backward()
                flight.outputs, flight.gradients = None, []
        return loss

    def _outgoing(self, transfer: Transfer, flight: _InFlight) -> Tensor:
        if not transfer.gradient:
            assert flight.outputs is not None
            return flight.outputs.detach()
        inputs, flight.inputs = flight.inputs, None
        assert inputs is not None and inputs.grad is not None
        return inputs.grad

    def _landing(self, transfer: Transfer, flight: _InFlight, micro: MicroBatch) -> Tensor:
        if transfer.gradient:
            assert flight.outputs is not None
            flight.gradients.append(torch.empty_like(flight.outputs))
            return flight.gradients[-1]
        sides = [micro.source, micro.target] if self.model.layers else [micro.target]
        tokens = sum(map(packed_size, sides))
        flight.inputs = torch.empty(
            tokens, self.model.spec.width, dtype=self.precision.weights, device=self.mesh.device, requires_grad=True
        )
        return flight.inputs.detach()

    def _forward(self, flight: _InFlight, micro: MicroBatch) -> None:
        model, device = self.model, self.mesh.device
        if not model.layers:
            flight.outputs = flight.inputs
            return
        source = Packed.source(micro.source, model.spec.reverse_source, device)
        target = Packed.target(micro.target, device)
        states = None if flight.inputs is None else flight.inputs.split([len(source.tokens), len(target.tokens)])
        generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
        generator.manual_seed(micro.seed)
        with self.precision.autocast(device):
            x, y = model(source, target, states)
        is_last = model.layers.stop == model.spec.layers
        flight.outputs = (y if is_last else torch.cat([x, y])).to(self.precision.weights).contiguous()

    def _loss(self, flight: _InFlight, micro: MicroBatch) -> Tensor:
        assert flight.outputs is not None
        device = self.mesh.device
        per_token = with_slack(np.repeat(micro.scales, micro.target.lengths + 1), len(flight.outputs))
        scales = to_device(per_token, device).to(self.precision.weights)
        loss, gradient = self.softmax(flight.outputs, self.model.output_weight, labels(micro.target, device), scales)
        flight.gradients.append(gradient)
        return loss
