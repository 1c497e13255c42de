"""The opponent of `benchmarks.engine`: torch's stock modules and optimizers on padded batches, in mixed precision."""

import warnings
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from raynmt.engine.batching import Batch
from raynmt.models.packing import to_device
from raynmt.models.precision import Precision
from raynmt.models.ragged import BOS, EOS, PAD, Ragged
from raynmt.models.spec import ModelSpec

# On an H100 torch would choose cuDNN, and the loop would spend most of its time planning attention for new shapes.
_ATTENTION_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

Step = Callable[[Batch], Callable[[], float]]
"""Begins to train on a batch, and returns the function that waits for the loss."""


class PlainLstm(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.source = nn.Embedding(spec.source_vocab, spec.width)
        self.target = nn.Embedding(spec.target_vocab, spec.width)
        self.encoder = nn.LSTM(spec.width, spec.width, spec.layers, batch_first=True)
        self.decoder = nn.LSTM(spec.width, spec.width, spec.layers, batch_first=True)
        self.output = nn.Linear(spec.width, spec.target_vocab, bias=False)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        _, final = self.encoder(self.source(source))
        hidden, _ = self.decoder(self.target(target), final)
        return hidden


class PlainTransformer(nn.Module):
    """It does no work that raynmt's model does not: it has no biases, and drops out only the sublayers' outputs."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.output = nn.Linear(spec.width, spec.target_vocab, bias=False)
        self.positions = nn.Parameter(torch.zeros(256, spec.width))
        shape = spec.width, spec.heads, spec.encoder_layers, spec.decoder_layers, spec.inner
        with warnings.catch_warnings(action="ignore"):  # It warns of a fast path for inference, which is not timed.
            self.transformer = nn.Transformer(*shape, spec.dropout, batch_first=True, norm_first=True, bias=False)
        for module in self.transformer.modules():
            if isinstance(module, nn.MultiheadAttention):
                module.dropout = 0.0
            elif isinstance(module, nn.TransformerEncoderLayer | nn.TransformerDecoderLayer):
                module.dropout.p = 0.0

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        x, y = (F.embedding(ids, self.output.weight) + self.positions[: ids.shape[1]] for ids in (source, target))
        causal = nn.Transformer.generate_square_subsequent_mask(target.shape[1], target.device)
        padding = source == PAD
        return self.transformer(
            x, y, tgt_mask=causal, tgt_is_causal=True, src_key_padding_mask=padding, memory_key_padding_mask=padding
        )


def _optimizers(model: nn.Module, kind: str, rate: float) -> list[torch.optim.Optimizer]:
    if kind == "sgd":
        return [torch.optim.SGD(model.parameters(), rate)]
    if kind == "adam":
        return [torch.optim.Adam(model.parameters(), rate, fused=True)]
    hidden, others = [], []
    for name, parameter in model.named_parameters():
        (hidden if "coder." in name and parameter.dim() == 2 else others).append(parameter)
    return [torch.optim.Muon(hidden, rate), torch.optim.Adam(others, rate, fused=True)]


def plain_step(
    spec: ModelSpec, optimizer: str, smoothing: float, rate: float, device: torch.device, compiled: bool
) -> Step:
    """A new model's training step. If it is `compiled`, so are a Transformer's layers and the loss, for any shape."""
    with device:
        model = PlainLstm(spec) if spec.arch == "lstm" else PlainTransformer(spec)
    model.to(device)  # This lays out an LSTM's weights for cuDNN.
    optimizers, precision = _optimizers(model, optimizer, rate), Precision.named("auto", device)

    def loss_of(hidden: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(model.output(hidden), labels, ignore_index=PAD, label_smoothing=smoothing)

    if compiled:
        loss_of = torch.compile(loss_of, dynamic=True)
        for module in model.modules():
            if isinstance(module, nn.TransformerEncoderLayer | nn.TransformerDecoderLayer):
                module.compile(dynamic=True)

    def padded(ids: Ragged) -> Tensor:
        grid = np.full((len(ids), ids.lengths.max()), PAD)
        grid[ids.rows(), ids.positions()] = ids.values
        return to_device(grid, device)

    def step(batch: Batch) -> Callable[[], float]:
        source, target = padded(batch.source.append(EOS)), padded(batch.target.prepend(BOS))
        labels = padded(batch.target.append(EOS)).flatten()
        with precision.autocast(device), sdpa_kernel(_ATTENTION_BACKENDS):
            loss = loss_of(model(source, target).flatten(0, 1), labels)
        model.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for each in optimizers:
            each.step()
        return loss.item

    return step
