"""Building a model or a part of one, with initial weights that do not depend on how it is split."""

import fnmatch
import hashlib
import math

import torch

from raynmt.errors import InputError
from raynmt.models.base import EMBEDDINGS, OUTPUT_PARAMETERS, Model
from raynmt.models.decoder_only import DecoderOnly
from raynmt.models.layers import Linear, LowRankUpdate
from raynmt.models.lora_spec import LoraSpec, is_factor
from raynmt.models.lstm import Lstm
from raynmt.models.spec import ModelSpec
from raynmt.models.transformer import Transformer

ARCHITECTURES: dict[str, type[Model]] = {"transformer": Transformer, "lstm": Lstm, "decoder_only": DecoderOnly}
_BLOCK_ROWS = 1024


def derive_seed(*parts: object) -> int:
    """A seed that depends on all of `parts`, and is the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=7).digest())


def build(spec: ModelSpec, layers: range | None = None, output_rows: range | None = None) -> Model:
    """The whole model, or the given part of it, with its weights not yet set. Frozen ones require no gradient."""
    layers = range(spec.layers) if layers is None else layers
    output_rows = range(spec.target_vocab) if output_rows is None else output_rows
    model = ARCHITECTURES[spec.arch](spec, layers, output_rows)
    if spec.lora:
        _add_lora(model, spec.lora)
    for name, parameter in model.named_parameters():
        original = model.tied_copies[name].original if name in model.tied_copies else name
        if any(fnmatch.fnmatchcase(original, pattern) for pattern in spec.frozen):
            parameter.requires_grad_(False)
    return model


def _linears(model: Model) -> dict[str, Linear]:
    return {name: module for name, module in model.named_modules() if isinstance(module, Linear)}


def _add_lora(model: Model, lora: LoraSpec) -> None:
    model.requires_grad_(False)
    for name, layer in _linears(model).items():
        layer.is_base, (outputs, inputs) = True, layer.weight.shape
        if parts := lora.parts(name, outputs, model.spec.attention_width):
            layer.lora = LowRankUpdate(lora, inputs, parts)


def matrix_names(model: Model) -> set[str]:
    """The parameters that may be held in a narrower dtype: the linear layers' matrices and the tables of tokens."""
    tables = {name for name, _ in model.named_parameters(recurse=False) if name in (*EMBEDDINGS, "output")}
    return tables | {f"{name}.weight" for name in _linears(model)}


def allocate(model: Model, device: torch.device, dtype: torch.dtype, matrix_dtype: torch.dtype | None = None) -> None:
    """Give a model that has just been built its memory on `device`. `matrix_dtype` is that of its `matrix_names`.

    It was built on the host, where memory that is never written costs nothing. Only the vectors keep their values,
    since a norm's constructor has set its own.
    """
    model.state_dtype = dtype if matrix_dtype else None
    narrow = matrix_names(model) if matrix_dtype else set()
    for name, parameter in model.named_parameters():
        if parameter.dim() == 1:
            parameter.data = parameter.detach().to(device, dtype)
        else:
            parameter.data = torch.empty(
                parameter.shape, dtype=matrix_dtype if name in narrow else dtype, device=device
            )
    model.to(device)  # This has an LSTM gather its new weights for cuDNN.


def build_for_decoding(
    spec: ModelSpec, device: torch.device, dtype: torch.dtype, matrix_dtype: torch.dtype | None = None
) -> Model:
    """The whole model, with its weights not yet set, to be run under `torch.no_grad`.

    With a `matrix_dtype`, which must be autocast's, the embeddings and the linear layers' matrices are held in that
    alone. Every weight requires a gradient all the same: autocast would cast a frozen one again at each search step.
    """
    model = build(spec)
    allocate(model, device, dtype, matrix_dtype)
    return model.eval().requires_grad_()


def whole_shapes(spec: ModelSpec) -> dict[str, tuple[int, ...]]:
    """The shape of each parameter of the whole model."""
    with torch.device("meta"):
        return {name: tuple(parameter.shape) for name, parameter in build(spec).named_parameters()}


def check_frozen(spec: ModelSpec) -> None:
    """Refuse a pattern in `spec.frozen` that matches nothing, and patterns that leave nothing to train."""
    if not spec.frozen:
        return
    with torch.device("meta"):
        parameters = dict(build(spec).named_parameters())
    for pattern in spec.frozen:
        if not any(fnmatch.fnmatchcase(name, pattern) for name in parameters):
            starts = ", ".join(dict.fromkeys(name.partition(".")[0] for name in parameters))
            raise InputError(f"The frozen pattern {pattern} matches no parameter. Their names start with: {starts}.")
    if not any(parameter.requires_grad for parameter in parameters.values()):
        raise InputError(f"The frozen patterns {', '.join(spec.frozen)} leave nothing to train. Freeze less.")


def _bound(spec: ModelSpec, shape: tuple[int, ...]) -> float:
    """The spec's range if it has one. Otherwise Glorot's for a matrix, and zero for a bias."""
    if spec.init_range:
        return spec.init_range
    return math.sqrt(6 / sum(shape)) if len(shape) == 2 else 0


@torch.no_grad()
def initialize_factors(model: Model, seed: int) -> None:
    """As PEFT does, draw LoRA's A uniformly within `1 / sqrt(inputs)`, and set B to zero."""
    for name, layer in _linears(model).items():
        if layer.lora is not None:
            generator = torch.Generator().manual_seed(derive_seed(seed, name, "lora"))
            bound = layer.weight.shape[1] ** -0.5
            layer.lora.a.copy_(torch.empty(layer.lora.a.shape).uniform_(-bound, bound, generator=generator))
            layer.lora.b.zero_()


@torch.no_grad()
def initialize(model: Model, seed: int) -> None:
    """Draw uniform weights. Each block of rows has a seed of its own, so a softmax shard draws only its rows."""
    initialize_factors(model, seed)
    for name, parameter in model.owned_parameters().items():
        if "norm." in name or is_factor(name):
            continue
        total_rows = model.spec.target_vocab if name in OUTPUT_PARAMETERS else len(parameter)
        bound = _bound(model.spec, (total_rows, *parameter.shape[1:]))
        first = model.row_offset(name)
        for start in range(first - first % _BLOCK_ROWS, first + len(parameter), _BLOCK_ROWS):
            generator = torch.Generator().manual_seed(derive_seed(seed, name, start))
            block = torch.empty(min(_BLOCK_ROWS, total_rows - start), *parameter.shape[1:])
            block.uniform_(-bound, bound, generator=generator)
            low, high = max(start, first), min(start + len(block), first + len(parameter))
            parameter[low - first : high - first] = block[low - start : high - start]
    for matrix, row in model.zero_rows():
        matrix[row] = 0
