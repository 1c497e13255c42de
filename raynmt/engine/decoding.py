"""Translating with a model that stays spread over a replica's ranks.

Stage 0 runs the ordinary search on a `PipelinedModel`. Each call of that is broadcast, and every rank does its part of
it. So only one rank makes decisions, and a sentence's keys and values stay with the layers that made them.
"""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from raynmt.engine.mesh import Mesh
from raynmt.models.base import DecoderState, InferenceModel, Model
from raynmt.models.output_layer import OutputLayer, soft_capped
from raynmt.models.packing import packed_size, to_device
from raynmt.models.precision import Precision
from raynmt.models.ragged import Ragged


@dataclass(frozen=True)
class _Encode:
    """In this and the other calls, a `DecoderState` is a number, under which each stage keeps its part of it."""

    source: Ragged
    result: int


@dataclass(frozen=True)
class _Select:
    state: int
    sentences: np.ndarray | None
    beams: np.ndarray
    result: int


@dataclass(frozen=True)
class _Decode:
    state: int
    target: Ragged


@dataclass(frozen=True)
class _DecodeStep:
    state: int
    tokens: np.ndarray


@dataclass(frozen=True)
class _Logits:
    tokens: int


_Call = _Encode | _Decode | _DecodeStep | _Logits


@dataclass(frozen=True)
class _Announcement:
    """A call, or None at the end, and what stage 0 has done to its states since the last one."""

    call: _Call | None
    selections: list[_Select]
    released: list[int]


class _DecodingRank:
    """One rank's side of the calls. Activations go from each stage to the next, and from the last to stage 0."""

    def __init__(self, part: Model, mesh: Mesh) -> None:
        self.part, self.mesh = part, mesh
        self.states: dict[int, DecoderState] = {}

    def select(self, selection: _Select) -> None:
        device = self.mesh.device
        kept = None if selection.sentences is None else to_device(selection.sentences, device)
        self.states[selection.result] = self.states[selection.state].select(kept, to_device(selection.beams, device))

    def _next_call(self) -> _Call | None:
        message: _Announcement = self.mesh.broadcast_object_in_replica(None)
        if self.part.layers:
            for selection in message.selections:
                self.select(selection)
            for state in message.released:
                del self.states[state]
        return message.call

    def serve(self) -> None:
        """What the ranks after stage 0 do."""
        while call := self._next_call():
            if isinstance(call, _Logits):
                if self.part.output_rows:
                    self._send(self.part.logits(self._receive(call.tokens, self.part.spec.width, 0)), 0)
            elif self.part.layers:
                self.run_layers(call)

    def run_layers(self, call: _Encode | _Decode | _DecodeStep) -> Tensor | None:
        """Returns, on stage 0, the last stage's output of a `_Decode` or a `_DecodeStep`."""
        part, device = self.part, self.mesh.device
        match call:
            case _Encode(source, result):
                output, self.states[result] = part.encode_part(source, self._input(part.encoded_rows(source)))
                if not part.is_last_stage:
                    self._send(output, self.mesh.rank_in_replica + 1)
                return None
            case _Decode(state, target):
                output = part.decode(target, self.states[state], self._input(packed_size(target)))
            case _DecodeStep(state, tokens):
                output = part.decode_step(to_device(tokens, device), self.states[state], self._input(len(tokens)))
        stages = self.mesh.layout.stages
        if stages == 1:
            return output
        self._send(output, (self.mesh.rank_in_replica + 1) % stages)
        return self._receive(len(output), part.spec.width, stages - 1) if part.is_first_stage else None

    def gather_logits(self, hidden: Tensor) -> Tensor:
        """On stage 0: [tokens, width] -> [tokens, vocabulary], from the ranks of the output layer."""
        layout, vocabulary = self.mesh.layout, self.part.spec.target_vocab
        for rank in layout.output_ranks:
            self._send(hidden, rank)
        logits = hidden.new_empty(len(hidden), vocabulary, dtype=self.part.dtype)
        for rank in layout.output_ranks:
            rows = layout.output_rows(rank, vocabulary)
            logits[:, rows.start : rows.stop] = self._receive(len(hidden), len(rows), rank)
        return logits

    def _input(self, tokens: int) -> Tensor | None:
        if self.part.is_first_stage:
            return None
        return self._receive(tokens, self.part.spec.width, self.mesh.rank_in_replica - 1)

    def _send(self, tensor: Tensor, peer: int) -> None:
        self.mesh.exchange([(tensor.to(self.part.dtype).contiguous(), peer)], [])

    def _receive(self, rows: int, columns: int, peer: int) -> Tensor:
        received = torch.empty(rows, columns, dtype=self.part.dtype, device=self.mesh.device)
        self.mesh.exchange([], [(received, peer)])
        return received


@dataclass(frozen=True, eq=False)
class _PipelinedState:
    """`summary` is that of stage 0's layers alone. A search reads only its length."""

    model: PipelinedModel
    number: int
    summary: Tensor

    def select(self, sentences: Tensor | None, beams: Tensor) -> _PipelinedState:
        return self.model.select(self.number, sentences, beams)


class PipelinedModel:
    """The whole model as stage 0 sees it: an `InferenceModel`, with no weights of its own."""

    is_local = False

    def __init__(self, part: Model, mesh: Mesh, compute: torch.dtype) -> None:
        self.spec, self.device, self.dtype = part.spec, part.device, part.dtype
        self.part, self._rank = part, _DecodingRank(part, mesh)
        self._state_numbers = itertools.count()
        self._selections: list[_Select] = []
        self._released: list[int] = []
        # Stage 0 has a tied matrix as its embedding, which spares sending the logits, the largest tensor of a step.
        self._tied_output: OutputLayer | None = None
        if self.spec.ties_output and not self.spec.output_bias:
            self._tied_output = OutputLayer.of(part.get_parameter(self.spec.output_name), None, compute)

    def announce(self, call: _Call | None) -> None:
        released = [self._released.pop() for _ in range(len(self._released))]
        self._rank.mesh.broadcast_object_in_replica(_Announcement(call, self._selections, released))
        self._selections = []
        for state in released:
            del self._rank.states[state]

    def _state(self, number: int) -> _PipelinedState:
        """When the search lets go of this, every stage frees its part."""
        state = _PipelinedState(self, number, self._rank.states[number].summary)
        weakref.finalize(state, self._released.append, number)
        return state

    def select(self, state: int, sentences: Tensor | None, beams: Tensor) -> _PipelinedState:
        """The other stages hear of this with the next call, so that a step of a search takes one message."""
        kept = None if sentences is None else sentences.cpu().numpy()
        selection = _Select(state, kept, beams.cpu().numpy(), next(self._state_numbers))
        self._selections.append(selection)
        self._rank.select(selection)
        return self._state(selection.result)

    def _run_decoder(self, call: _Decode | _DecodeStep) -> Tensor:
        self.announce(call)
        hidden = self._rank.run_layers(call)
        assert hidden is not None
        return hidden

    def encode(self, source: Ragged) -> DecoderState:
        call = _Encode(source, next(self._state_numbers))
        self.announce(call)
        self._rank.run_layers(call)
        return self._state(call.result)

    def decode(self, target: Ragged, state: DecoderState) -> Tensor:
        assert isinstance(state, _PipelinedState)
        return self._run_decoder(_Decode(state.number, target))

    def decode_step(self, tokens: Tensor, state: DecoderState) -> Tensor:
        assert isinstance(state, _PipelinedState)
        return self._run_decoder(_DecodeStep(state.number, tokens.cpu().numpy()))

    def logits(self, hidden: Tensor) -> Tensor:
        if self._tied_output:
            return soft_capped(self._tied_output.logits(hidden), self.spec.logit_soft_cap)
        self.announce(_Logits(len(hidden)))
        return self._rank.gather_logits(hidden)


@contextlib.contextmanager
def whole_model(part: Model, mesh: Mesh, precision: Precision) -> Iterator[InferenceModel | None]:
    """Every rank of a replica enters this with its `part`. Stage 0 gets a model to decode with.

    The others get None, once they have served stage 0 until it left the block.
    """
    frozen = [parameter for parameter in part.parameters() if not parameter.requires_grad]
    part.eval().requires_grad_()  # Autocast would cast a frozen weight again at every step of a search.
    if part.output_rows:
        part.decoding_output = OutputLayer.of(part.output_weight, part.output_bias, precision.compute)
    if mesh.layout.ranks_per_replica == 1:
        yield part
    elif mesh.rank_in_replica == 0:
        model = PipelinedModel(part, mesh, precision.compute)
        yield model
        model.announce(None)
    else:
        with torch.no_grad(), precision.autocast(mesh.device):
            _DecodingRank(part, mesh).serve()
        yield None
    part.decoding_output = None
    part.train()
    for parameter in frozen:
        parameter.requires_grad_(False)
