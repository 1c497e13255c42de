"""The fast kernels on one device, each against a plain reference that runs in float64 on the CPU.

Each function returns the largest relative error of the results and the gradients.
"""

import dataclasses
import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from raynmt.checking.samples import (
    CPU,
    LSTM,
    RATE,
    TRANSFORMER,
    VOCABULARY,
    random_batch,
    random_matrix,
    relative_error,
)
from raynmt.engine.layout import Layout
from raynmt.engine.loss import ShardedSoftmax
from raynmt.engine.mesh import Mesh
from raynmt.engine.optimizers import OptimizerSettings
from raynmt.engine.step import Engine, EngineSettings
from raynmt.models.attention import CrossAttention, SelfAttention
from raynmt.models.base import Model
from raynmt.models.initialization import build, initialize
from raynmt.models.lstm import Lstm
from raynmt.models.packing import Packed
from raynmt.models.precision import Precision
from raynmt.models.ragged import Ragged
from raynmt.models.spec import ModelSpec
from raynmt.translation.search.beam import beam_search
from raynmt.translation.search.ensemble import Ensemble

_SMOOTHING = 0.1


def _with_gradients(output: Tensor, inputs: list[Tensor]) -> list[Tensor]:
    """`output` [tokens, width], and the gradients by `inputs` of a fixed random sum of its elements."""
    weighted = output * random_matrix(len(output), output.shape[1], seed=0).to(output.device, output.dtype)
    return [output, *torch.autograd.grad(weighted.sum(), inputs)]


def _model(spec: ModelSpec, device: torch.device, dtype: torch.dtype) -> Model:
    model = build(spec)
    initialize(model, seed=1)
    return model.to(device, dtype)


def _sentences(rows: Tensor, ids: Ragged) -> tuple[Tensor, ...]:
    """[tokens, width] -> [length, width] for each sentence."""
    return rows[: len(ids.values)].split(ids.lengths.tolist())


def _plain_attention(query: Tensor, key: Tensor, value: Tensor, causal: bool) -> Tensor:
    """One sentence, [length, width] (Vaswani et al. 2017, equation 1)."""
    query, key, value = (x.unflatten(1, (TRANSFORMER.heads, -1)).transpose(0, 1) for x in (query, key, value))
    scores = query @ key.mT / math.sqrt(query.shape[2])
    if causal:
        scores = scores + torch.full_like(scores, -math.inf).triu(1)
    return (scores.softmax(2) @ value).transpose(0, 1).flatten(1)


def attention(device: torch.device, precision: Precision) -> float:
    """The encoder's self-attention, the decoder's, and then the decoder's attention to the encoder."""
    batch, width = random_batch(12), TRANSFORMER.width
    source, target = (Packed.of(ids, TRANSFORMER.tokens.pad, device) for ids in (batch.source, batch.target))
    states = [random_matrix(len(packed.tokens), width, seed) for seed, packed in enumerate((source, target), 1)]
    layers = SelfAttention(TRANSFORMER, False), SelfAttention(TRANSFORMER, True), CrossAttention(TRANSFORMER)
    encoder, decoder, cross = layers
    modules = torch.nn.ModuleList(layers)
    for seed, weight in enumerate(modules.parameters(), 3):
        weight.data = random_matrix(len(weight), width, seed) / math.sqrt(width)

    modules.double()
    x, y = (each.double().requires_grad_() for each in states)
    outputs = []
    for own_x, own_y in zip(_sentences(x, batch.source), _sentences(y, batch.target), strict=True):
        query, key, value = encoder.query_key_value(own_x).chunk(3, 1)
        encoded = encoder.out(_plain_attention(query, key, value, causal=False))
        query, key, value = decoder.query_key_value(own_y).chunk(3, 1)
        decoded = own_y + decoder.out(_plain_attention(query, key, value, causal=True))
        key, value = cross.key_value(encoded).chunk(2, 1)
        outputs.append(cross.out(_plain_attention(cross.query(decoded), key, value, causal=False)))
    expected = _with_gradients(torch.cat(outputs), [x, y, *modules.parameters()])

    modules.to(device, precision.weights)
    x, y = (each.to(device, precision.weights).requires_grad_() for each in states)
    with precision.autocast(device):
        output = cross(y + decoder(y, target, None), target, encoder(x, source, None), source)
    return relative_error(_with_gradients(output[: len(batch.target.values)], [x, y, *modules.parameters()]), expected)


def softmax(device: torch.device, precision: Precision) -> float:
    labels, width = torch.from_numpy(random_batch(12).target.values), TRANSFORMER.width
    hidden, weight = random_matrix(len(labels), width, 1), random_matrix(VOCABULARY, width, 2) / math.sqrt(width)
    inputs = [x.double().requires_grad_() for x in (hidden, weight)]
    loss = F.cross_entropy(inputs[0] @ inputs[1].T, labels, reduction="sum", label_smoothing=_SMOOTHING)
    expected = [loss, *torch.autograd.grad(loss, inputs)]

    hidden, weight, scales = (x.to(device, precision.weights) for x in (hidden, weight, torch.ones(len(labels))))
    weight.grad = torch.zeros_like(weight)
    chunked = ShardedSoftmax(range(VOCABULARY), VOCABULARY, _SMOOTHING, precision.compute, 64, lambda row: row[None])
    return relative_error([*chunked(hidden, weight, labels.to(device), scales), weight.grad], expected)


def _plain_lstm(layer: torch.nn.Module, inputs: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """One sentence, [length, width]. Returns the outputs and the last cell (Hochreiter and Schmidhuber 1997)."""
    input_weight, hidden_weight, input_bias, hidden_bias = layer.parameters()
    outputs = []
    for row in inputs:
        gates = input_weight @ row + hidden_weight @ hidden + input_bias + hidden_bias
        input_gate, forget_gate, candidate, output_gate = gates.chunk(4)
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
        hidden = output_gate.sigmoid() * cell.tanh()
        outputs.append(hidden)
    return torch.stack(outputs), cell


def lstm(device: torch.device, precision: Precision) -> float:
    batch, model, plain = random_batch(6), _model(LSTM, device, precision.weights), _model(LSTM, CPU, torch.float64)
    assert isinstance(model, Lstm)
    source, target = model.pack_source(batch.source, device), model.pack_target(batch.target, device)
    states = [random_matrix(len(packed.tokens), LSTM.width, seed) for seed, packed in enumerate((source, target), 1)]

    def layer_weights(model: Model) -> list[Tensor]:
        return [weight for name, weight in model.named_parameters() if name != "source_embedding"]

    x, y = (each.double().requires_grad_() for each in states)
    zero, outputs = x.new_zeros(LSTM.width), []
    for own_x, own_y in zip(_sentences(x, batch.source), _sentences(y, batch.target), strict=True):
        encoded, cell = _plain_lstm(plain.get_submodule("encoder.0"), own_x, zero, zero)
        outputs.append(_plain_lstm(plain.get_submodule("decoder.0"), own_y, encoded[-1], cell)[0])
    expected = _with_gradients(torch.cat(outputs), [x, y, *layer_weights(plain)])

    x, y = (each.to(device, precision.weights).requires_grad_() for each in states)
    with precision.autocast(device):
        _, output = model.run_layers(source, target, (x, y))
        with torch.no_grad():  # A CPU may validate and translate with another kernel than it trains with.
            _, unrecorded = model.run_layers(source, target, (x, y))
    tokens = len(batch.target.values)
    found = _with_gradients(output[:tokens], [x, y, *layer_weights(model)])
    return relative_error([unrecorded[:tokens], *found], [expected[0], *expected])


def search(device: torch.device, precision: Precision) -> float:
    """A beam search's scores, which come through the cache, against those of reading its translations whole."""
    sources = Ragged.of([[5, 6, 7], [8], [9, 10, 11, 12, 13]])
    fast = Ensemble([_model(TRANSFORMER, device, precision.weights).eval()])
    with torch.no_grad(), precision.autocast(device):
        found = [hypotheses[-1] for hypotheses in beam_search(fast, [sources], 4, 1.0, [])]
    plain = Ensemble([_model(TRANSFORMER, CPU, torch.float64).eval()])
    expected = plain.score(plain.encode([sources]), Ragged.of([each.tokens for each in found]))
    return relative_error(torch.tensor([each.log_probability for each in found]), torch.from_numpy(expected))


def _train(spec: ModelSpec, device: torch.device, precision: Precision) -> tuple[Engine, list[Tensor]]:
    """The engine after two steps on one batch. Also the first loss and gradient norm, and how far the loss fell."""
    engine = Engine(spec, EngineSettings(OptimizerSettings("muon"), precision=precision), Mesh(Layout(), 0, device))
    first, last = (engine.step(random_batch(8), step, RATE) for step in range(2))
    return engine, list(torch.tensor([first.loss, first.gradient_norm, first.loss - last.loss], dtype=torch.float64))


def training(device: torch.device, precision: Precision) -> float:
    """Whole steps, with Muon and Adam. The reference is the same engine, which uses no fast kernel in float64."""
    exact = Precision.named("float64", CPU)
    return relative_error(_train(TRANSFORMER, device, precision)[1], _train(TRANSFORMER, CPU, exact)[1])


def repetition(device: torch.device, precision: Precision) -> float:
    """The difference between the weights of two equal runs with dropout, of which there should be none."""
    first, second = (_train(dataclasses.replace(TRANSFORMER, dropout=0.1), device, precision)[0] for _ in range(2))
    return relative_error(first.parameters.values(), second.parameters.values())


KERNELS: dict[str, Callable[[torch.device, Precision], float]] = {
    "attention": attention,
    "softmax": softmax,
    "LSTM": lstm,
    "beam search": search,
    "training": training,
    "repetition": repetition,
}
