"""The deep LSTM of Sutskever, Vinyals and Le (2014): each encoder layer's last state starts its decoder layer."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from raynmt.models.base import Model
from raynmt.models.packing import Packed
from raynmt.models.spec import ModelSpec

State = tuple[Tensor, Tensor]  # Hidden and cell, each [1, sentences, width].
_SHUT = -1e4  # Its sigmoid is exactly 0, in float64 too.


def read_packed(lstm: nn.LSTM, x: Tensor, source: Packed) -> tuple[Tensor, State]:
    """Read [tokens, width] as a packed sequence, which cuDNN's fused kernel takes."""
    lengths = torch.from_numpy(source.ids.lengths)
    outputs, state = lstm(pack_padded_sequence(source.pad(x), lengths, batch_first=True, enforce_sorted=False))
    return source.unpad(pad_packed_sequence(outputs, batch_first=True)[0]), state


def read_gated(lstm: nn.LSTM, x: Tensor, source: Packed) -> tuple[Tensor, State]:
    """The same as `read_packed`, for the CPU's fused kernel, which takes only rectangles.

    The padding goes before each sentence, and one more input channel shuts the input gate on it.
    So the state is still exactly zero when the first real token comes.
    """
    source, width = replace(source, pads_in_front=True), lstm.hidden_size
    is_padding = (~source.mask[:, 0].mT).to(x.dtype)
    input_weight, *others = lstm.parameters()
    gate = input_weight.new_zeros(4 * width, 1)
    gate[:width] = _SHUT
    zero = x.new_zeros(1, len(source.ids), width)
    outputs, hidden, cell = torch.lstm(
        torch.cat([source.pad(x), is_padding], dim=2),
        (zero, zero),
        [torch.cat([input_weight, gate], dim=1), *others],
        has_biases=True,
        num_layers=1,
        dropout=0.0,
        train=lstm.training,
        bidirectional=False,
        batch_first=True,
    )
    return source.unpad(outputs), (hidden, cell)


@dataclass
class States:
    summary: Tensor
    layers: list[State]

    def select(self, sentences: Tensor | None, beams: Tensor) -> States:
        summary = self.summary if sentences is None else self.summary[sentences]
        return States(summary, [(hidden[:, beams], cell[:, beams]) for hidden, cell in self.layers])


class Lstm(Model):
    def __init__(self, spec: ModelSpec, layers: range, output_rows: range) -> None:
        super().__init__(spec, layers, output_rows)
        self.encoder: Any = nn.ModuleDict({str(i): nn.LSTM(spec.width, spec.width, batch_first=True) for i in layers})
        self.decoder: Any = nn.ModuleDict({str(i): nn.LSTM(spec.width, spec.width, batch_first=True) for i in layers})

    def _run_encoder(self, x: Tensor, source: Packed) -> tuple[Tensor, list[State]]:
        finals = []
        for lstm in self.encoder.values():
            x, final = (read_packed if x.is_cuda else read_gated)(lstm, self.dropout(x), source)
            finals.append(final)
        return x, finals

    def _run_decoder(self, y: Tensor, target: Packed, finals: list[State]) -> Tensor:
        for lstm, final in zip(self.decoder.values(), finals, strict=True):
            y = target.unpad(lstm(target.pad(self.dropout(y)), final)[0])
        return self.dropout(y) if self.spec.layers - 1 in self.layers else y

    def forward(self, source: Packed, target: Packed, states: tuple[Tensor, Tensor] | None) -> tuple[Tensor, Tensor]:
        x, y = states or (self.look_up_source(source.tokens), self.look_up_target(target.tokens))
        x, finals = self._run_encoder(x, source)
        return x, self._run_decoder(y, target, finals)

    def encode(self, source: Packed) -> States:
        _, finals = self._run_encoder(self.look_up_source(source.tokens), source)
        return States(torch.cat([part[0] for final in finals for part in final], dim=1), finals)

    def decode(self, target: Packed, memory: Any) -> Tensor:
        return self._run_decoder(self.look_up_target(target.tokens), target, memory.layers)

    def decode_step(self, tokens: Tensor, memory: Any) -> Tensor:
        y = self.look_up_target(tokens)
        for index, lstm in enumerate(self.decoder.values()):
            hidden, cell = memory.layers[index]
            y, cell = torch.lstm_cell(y, (hidden[0], cell[0]), *lstm.parameters())
            memory.layers[index] = y[None], cell[None]
        return y
