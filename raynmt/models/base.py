"""What the engine and the search ask of any architecture. Nothing here assumes an encoder."""

from __future__ import annotations

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from raynmt.models.alignment import Alignment
from raynmt.models.layers import Dropout, look_up
from raynmt.models.output_layer import OutputLayer, soft_capped
from raynmt.models.packing import leaves, packed_size, with_any_rows
from raynmt.models.ragged import Ragged
from raynmt.models.spec import ModelSpec

T = TypeVar("T")
Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]
"""`torch.compile`, with its options."""

EMBEDDINGS = ("source_embedding", "target_embedding")
OUTPUT_PARAMETERS = ("output", "output_bias")  # These are split by rows among softmax shards.
POSITION_BIASES = ("encoder_position_bias", "decoder_position_bias")


def is_hidden_matrix(name: str, parameter: Tensor) -> bool:
    """Whether this is a layer's weight matrix, and not a vector or a table with a row for each token or distance."""
    return parameter.dim() == 2 and name not in (*EMBEDDINGS, *OUTPUT_PARAMETERS, *POSITION_BIASES)


@dataclass(frozen=True)
class TiedCopy:
    """A part's parameter `name` copies the `rows` of `original`, which the part with layer `owner_layer` trains."""

    name: str
    original: str
    rows: range
    owner_layer: int


def position_bias_layers(spec: ModelSpec, layers: range) -> dict[str, int]:
    """The relative position biases that these layers use, each with the layer that owns it: its stack's first."""
    if spec.positions != "relative":
        return {}
    stacks = range(spec.encoder_layers), range(spec.encoder_layers, spec.layers)
    return {name: stack[0] for name, stack in zip(POSITION_BIASES, stacks, strict=True) if set(stack) & set(layers)}


def tied_copies(spec: ModelSpec, layers: range, output_rows: range) -> list[TiedCopy]:
    """What a part of a model needs of parameters that another part owns."""
    copies = []
    if spec.ties_output and output_rows and 0 not in layers:
        copies.append(TiedCopy("output", spec.output_name, output_rows, owner_layer=0))
    for name, owner_layer in position_bias_layers(spec, layers).items():
        if owner_layer not in layers:
            copies.append(TiedCopy(name, name, range(spec.relative_buckets), owner_layer))
    return copies


def _call(layer: Callable[..., T], *arguments: object) -> T:
    return layer(*arguments)


class DecoderState(Protocol):
    """The encoded sources, and what the decoder has read on each beam. fairseq calls it the incremental state."""

    @property
    def summary(self) -> Tensor:
        """[sentences, width]: one vector for each source."""

    def select(self, sentences: Tensor | None, beams: Tensor) -> DecoderState:
        """Keep these sentences (None for all), and these rows among the sentences x beams. Both may repeat.

        Once the decoder has taken a step, this may reuse the old state's memory, and only the result is valid.
        """


class InferenceModel(Protocol):
    """What searching and scoring need: a whole `Model`, or one that is spread over the ranks of a replica.

    All ids include the special tokens, as `encoder_input` and `decoder_input` add them.
    """

    spec: ModelSpec
    is_local: bool
    """Whether it computes in this process alone, so that several threads may search with it at once."""

    @property
    def device(self) -> torch.device: ...

    @property
    def dtype(self) -> torch.dtype: ...

    def encode(self, source: Ragged) -> DecoderState:
        """Read the sources."""

    def decode(self, target: Ragged, state: DecoderState) -> Tensor:
        """Read one whole target for each source. Returns [packed tokens, width]."""

    def decode_step(self, tokens: Tensor, state: DecoderState) -> Tensor:
        """Read one more token [sentences x beams] into `state`. Returns [sentences x beams, width]."""

    def logits(self, hidden: Tensor) -> Tensor:
        """[tokens, width] -> [tokens, vocabulary]."""


class Model(nn.Module, ABC):
    """A *part* of a model: some consecutive layers and some rows of the output layer, up to the whole model.

    Parameters have the same names in a part as in the whole. The part with layer 0 has the embeddings. Wherever a
    method takes `received`, that is the output of the pipeline stage before, and None on the first stage.
    """

    is_local = True
    backward_order: ClassVar[tuple[str, ...]]
    """The top-level modules with layers or norms, in the order in which a backward pass finishes their gradients."""

    def __init__(self, spec: ModelSpec, layers: range, output_rows: range) -> None:
        super().__init__()
        self.spec, self.layers, self.output_rows = spec, layers, output_rows
        self.tied_copies = {copy.name: copy for copy in tied_copies(spec, layers, output_rows)}
        self.dropout = Dropout(spec.dropout)
        self.checkpoints_activations = False
        self.state_dtype: torch.dtype | None = None  # Set where the matrices are held in a narrower dtype.
        self.decoding_output: OutputLayer | None = None  # Set only while the weights do not change.
        self._compiler: Compiler | None = None
        if self.is_first_stage:
            self.source_embedding = nn.Parameter(torch.empty(spec.source_vocab, spec.width))
            if spec.target_embedding_name == "target_embedding":
                self.target_embedding = nn.Parameter(torch.empty(spec.target_vocab, spec.width))
        if "output" in self.tied_copies or (output_rows and not spec.ties_output):
            self.output = nn.Parameter(torch.empty(len(output_rows), spec.width))
        self.output_bias = nn.Parameter(torch.empty(len(output_rows))) if output_rows and spec.output_bias else None

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        """That of the hidden states."""
        return self.state_dtype or next(self.parameters()).dtype

    @property
    def is_first_stage(self) -> bool:
        return 0 in self.layers

    @property
    def is_last_stage(self) -> bool:
        return self.spec.layers - 1 in self.layers

    @property
    def output_weight(self) -> Tensor:
        """[output rows, width]."""
        return self.output if "output" in self.tied_copies else getattr(self, self.spec.output_name)

    def owned_parameters(self) -> dict[str, nn.Parameter]:
        """The parameters that this part saves, and trains unless they are frozen: all but its tied copies."""
        return {name: parameter for name, parameter in self.named_parameters() if name not in self.tied_copies}

    def zero_rows(self) -> list[tuple[nn.Parameter, int]]:
        """The rows of this part's parameters that must stay zero."""
        if not self.spec.zero_pad_embedding:
            return []
        return [(matrix, self.spec.tokens.pad) for name, matrix in self.named_parameters() if name in EMBEDDINGS]

    def row_offset(self, name: str) -> int:
        """Where this part's rows of a parameter start in the whole of it."""
        return self.output_rows.start if name in OUTPUT_PARAMETERS else 0

    def look_up_source(self, tokens: Tensor) -> Tensor:
        return look_up(tokens, self.source_embedding).to(self.dtype)

    def look_up_target(self, tokens: Tensor) -> Tensor:
        return look_up(tokens, getattr(self, self.spec.target_embedding_name)).to(self.dtype)

    def run_layer(self, layer: Callable[..., T], *arguments: object) -> T:
        """With `checkpoints_activations`, keep only the arguments, and run the layer again in the backward pass.

        That second run draws the same dropout (Chen et al. 2016, "Training deep nets with sublinear memory cost").
        """
        call = functools.partial(self.run_compiled, _call)
        if self.checkpoints_activations and torch.is_grad_enabled():
            return checkpoint(call, layer, *arguments, use_reentrant=False)
        return call(layer, *arguments)

    def run_compiled(self, function: Callable[..., T], *arguments: object) -> T:
        """Call `function`, compiled if this model trains so. The first dimension of each tensor may have any size."""
        if not (self._compiler and self.training):
            return function(*arguments)
        for tensor in leaves(arguments):
            if isinstance(tensor, Tensor):
                with_any_rows(tensor)
        return self._compiler(function)(*arguments)

    @staticmethod
    def can_compile(spec: ModelSpec) -> bool:
        """Whether `pack` and the layers of this architecture have a form for `use_compiler`."""
        return False

    @property
    def is_compiled(self) -> bool:
        return self._compiler is not None

    @property
    def pads_sentences(self) -> bool:
        """Whether a training step gains from micro-batches whose sentences have similar lengths."""
        return not self.is_compiled

    def use_compiler(self, compiler: Compiler | None) -> None:
        """From now on, train with compiled layers, or with None without them. Decoding is never compiled."""
        self._compiler = functools.cache(compiler) if compiler else None
        for module in self.modules():
            if isinstance(module, Dropout):
                module.rate_tensor = torch.full((), module.rate, device=self.device) if compiler else None

    @contextlib.contextmanager
    def without_dropout(self) -> Iterator[None]:
        """For this block, training drops nothing. Compiled layers need not be compiled again for that."""
        dropouts = [module for module in self.modules() if isinstance(module, Dropout)]
        for dropout in dropouts:
            dropout.suspend(True)
        try:
            yield
        finally:
            for dropout in dropouts:
                dropout.suspend(False)

    # Training. The engine passes the inputs and the state between stages on without looking into them.

    @abstractmethod
    def pack(
        self, source: Ragged, target: Ragged, device: torch.device, decoder_prefixes: np.ndarray | None = None
    ) -> object:
        """Add the special tokens to these pairs, and lay them out on the device as `forward` reads them.

        `decoder_prefixes` is for `decoder_input`.
        """

    def with_alignment(self, inputs: object, alignment: Alignment, source: Ragged) -> object:
        """The result of `pack`, with the targets of guided alignment. A model without cross-attention ignores them."""
        return inputs

    @abstractmethod
    def state_shape(self, source: Ragged, target: Ragged) -> tuple[int, ...]:
        """The shape of the one tensor that passes from a stage to the next for these pairs."""

    @abstractmethod
    def forward(self, inputs: object, received: Tensor | None) -> Tensor:
        """Run this part's layers on the result of `pack`, and return the state for the next stage.

        The last stage returns hidden states for the output layer instead: [packed tokens, width], with a row for each
        of `decoder_labels`, and then the tail padding.
        """

    # Inference. See `InferenceModel`.

    def encode(self, source: Ragged) -> DecoderState:
        return self.encode_part(source, None)[1]

    def encoded_rows(self, source: Ragged) -> int:
        """How many rows `encode_part` hands to the next stage."""
        return packed_size(source)

    @abstractmethod
    def encode_part(self, source: Ragged, received: Tensor | None) -> tuple[Tensor, DecoderState]:
        """Returns the states [packed tokens, width] for the next stage, and what this part needs in order to decode."""

    @abstractmethod
    def decode(self, target: Ragged, state: DecoderState, received: Tensor | None = None) -> Tensor: ...

    @abstractmethod
    def decode_step(self, tokens: Tensor, state: DecoderState, received: Tensor | None = None) -> Tensor: ...

    def pad_output(self) -> None:
        """For a model that will only decode: move its output matrix into a padded one, if its device needs that."""
        weight = self.output_weight
        self.decoding_output = OutputLayer.of(weight, self.output_bias, weight.dtype)
        weight.data = self.decoding_output.weight.data[: len(weight)]

    def logits(self, hidden: Tensor) -> Tensor:
        """[tokens, width] -> [tokens, output rows]. Training uses `engine.loss`, which never holds all the logits."""
        layer = self.decoding_output or OutputLayer(self.output_weight, self.output_bias, len(self.output_rows))
        return soft_capped(layer.logits(hidden), self.spec.logit_soft_cap)
