"""The deep LSTM of Sutskever, Vinyals and Le (2014): each encoder layer's last state starts its decoder layer."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from raynmt.models.base import DecoderState
from raynmt.models.encoder_decoder import EncoderDecoder
from raynmt.models.guided_alignment import Guide
from raynmt.models.kernels import recurrence
from raynmt.models.packing import AnyPacked, LengthSorted, Packed, Rearrangement, to_device
from raynmt.models.ragged import Ragged
from raynmt.models.spec import ModelSpec

HiddenAndCell = tuple[Tensor, Tensor]  # Each [1, sentences, width].
_CLOSED_GATE = -1e4  # Its sigmoid is exactly 0, in float64 too.


@dataclass(frozen=True)
class TimeMajor(LengthSorted):
    """Sentences with the indices of a `PackedSequence`. Left to itself, torch would wait for the GPU to find them."""

    by_time: Rearrangement
    sorted_indices: Tensor
    unsorted_indices: Tensor


def pack_time_major(ids: Ragged, pad_id: int, device: torch.device) -> TimeMajor:
    packed = LengthSorted.of(ids, pad_id, device)
    ranks, batch_sizes = np.argsort(packed.order), packed.batch_sizes
    destinations = (batch_sizes.cumsum() - batch_sizes)[ids.positions()] + ranks[ids.rows()]
    return TimeMajor(
        **vars(packed),
        by_time=Rearrangement.of(ids, destinations, len(destinations), device),
        sorted_indices=to_device(packed.order, device),
        unsorted_indices=to_device(ranks, device),
    )


def _in_weights_precision() -> torch.autocast:
    """Autocast runs cuDNN's LSTM in float16, even when it was asked for bfloat16, and small gradients then vanish.

    Most CPUs have no LSTM in float16 at all.
    """
    is_float16_on_cpu = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.float16
    return torch.autocast("cpu" if is_float16_on_cpu else "cuda", enabled=False)


def run_time_major(lstm: nn.Module, x: Tensor, source: TimeMajor) -> tuple[Tensor, HiddenAndCell]:
    """Run `lstm` over `x` [tokens, width] with cuDNN's fused kernel. Returns its outputs and its final state."""
    batch_sizes = torch.from_numpy(source.batch_sizes)  # cuDNN wants these on the host.
    inputs = PackedSequence(source.by_time.apply(x), batch_sizes, source.sorted_indices, source.unsorted_indices)
    outputs, final = lstm(inputs)
    return source.by_time.undo(outputs.data), final


def run_left_padded(lstm: nn.Module, x: Tensor, source: Packed) -> tuple[Tensor, HiddenAndCell]:
    """The same with the CPU's fused kernel, which takes only padded batches.

    The padding goes before each sentence, and one more input channel closes the input gate on it.
    So the state is still exactly zero when the first real token comes.
    """
    width = x.shape[1]
    is_padding = (~source.mask[:, 0].mT).to(x.dtype)
    input_weight, *other_weights = lstm.parameters()
    padding_weight = input_weight.new_zeros(4 * width, 1)
    padding_weight[:width] = _CLOSED_GATE
    zero = x.new_zeros(1, source.sentences, width)
    outputs, hidden, cell = torch.lstm(
        torch.cat([source.pad(x), is_padding], dim=2),
        (zero, zero),
        [torch.cat([input_weight, padding_weight], dim=1), *other_weights],
        has_biases=True,
        num_layers=1,
        dropout=0.0,
        train=lstm.training,
        bidirectional=False,
        batch_first=True,
    )
    return source.unpad(outputs), (hidden, cell)


def run_right_padded(lstm: nn.Module, y: Tensor, target: Packed, first: HiddenAndCell) -> tuple[Tensor, None]:
    """For a decoder, whose final state is not needed. So the padding may follow each sentence."""
    outputs, _ = lstm(target.pad(y), first)
    return target.unpad(outputs), None


@dataclass
class LstmState:
    summary: Tensor
    layers: list[HiddenAndCell]

    def select(self, sentences: Tensor | None, beams: Tensor) -> LstmState:
        summary = self.summary if sentences is None else self.summary[sentences]
        return LstmState(summary, [(hidden[:, beams], cell[:, beams]) for hidden, cell in self.layers])


class Lstm(EncoderDecoder):
    def __init__(self, spec: ModelSpec, layers: range, output_rows: range) -> None:
        super().__init__(spec, layers, output_rows)
        self.encoder = nn.ModuleDict({str(i): nn.LSTM(spec.width, spec.width, batch_first=True) for i in layers})
        self.decoder = nn.ModuleDict({str(i): nn.LSTM(spec.width, spec.width, batch_first=True) for i in layers})

    def pack_source(self, ids: Ragged, device: torch.device) -> Packed:
        if device.type == "cuda":
            return pack_time_major(ids, self.spec.tokens.pad, device)
        return LengthSorted.of(ids, self.spec.tokens.pad, device, left_pad=True)

    def pack_target(self, ids: Ragged, device: torch.device) -> Packed:
        return LengthSorted.of(ids, self.spec.tokens.pad, device)

    def _run_encoder(self, x: Tensor, source: Packed) -> tuple[Tensor, list[HiddenAndCell]]:
        finals = []
        with_torch = run_time_major if isinstance(source, TimeMajor) else run_left_padded
        for lstm in self.encoder.values():
            with _in_weights_precision():
                run = recurrence.run_packed if recurrence.supports(x) else with_torch
                x, final = self.run_layer(run, lstm, self.dropout(x), source)
            finals.append(final)
        return x, finals

    def _run_decoder(self, y: Tensor, target: Packed, finals: list[HiddenAndCell]) -> Tensor:
        for lstm, final in zip(self.decoder.values(), finals, strict=True):
            with _in_weights_precision():
                run = recurrence.run_packed if recurrence.supports(y) else run_right_padded
                y, _ = self.run_layer(run, lstm, self.dropout(y), target, final)
        return self.dropout(y) if self.is_last_stage else y

    def run_layers(
        self, source: AnyPacked, target: AnyPacked, states: tuple[Tensor, Tensor] | None, guide: Guide | None = None
    ) -> tuple[Tensor, Tensor]:
        assert isinstance(source, Packed) and isinstance(target, Packed)
        x, y = states or (self.look_up_source(source.tokens), self.look_up_target(target.tokens))
        x, finals = self._run_encoder(x, source)
        return x, self._run_decoder(y, target, finals)

    def encode_part(self, source: Ragged, received: Tensor | None) -> tuple[Tensor, LstmState]:
        packed = self.pack_source(source, self.device)
        x, finals = self._run_encoder(self.look_up_source(packed.tokens) if received is None else received, packed)
        summary = torch.cat([hidden_or_cell[0] for final in finals for hidden_or_cell in final], dim=1)
        return x, LstmState(summary, finals)

    def decode(self, target: Ragged, state: DecoderState, received: Tensor | None = None) -> Tensor:
        assert isinstance(state, LstmState)
        packed = self.pack_target(target, self.device)
        y = self.look_up_target(packed.tokens) if received is None else received
        return self._run_decoder(y, packed, state.layers)

    def decode_step(self, tokens: Tensor, state: DecoderState, received: Tensor | None = None) -> Tensor:
        assert isinstance(state, LstmState)
        y = self.look_up_target(tokens) if received is None else received
        for index, lstm in enumerate(self.decoder.values()):
            hidden, cell = state.layers[index]
            y, cell = torch.lstm_cell(y, (hidden[0], cell[0]), *lstm.parameters())
            state.layers[index] = y[None], cell[None]
        return y
