"""An estimate of one rank's peak memory, from the tensors' shapes. On a GPU, only `base` has been checked.

Sizes are in bytes. A batch is assumed to have as many source tokens as target tokens.
"""

import functools
import math
from dataclasses import dataclass

import torch

from raynmt.engine.buckets import plan_buckets
from raynmt.engine.layout import Layout
from raynmt.engine.loss import ShardedSoftmax
from raynmt.engine.optimizer_sharding import immovable_parameters, own_shard, shard_views
from raynmt.engine.optimizers import Optimizer, OptimizerSettings
from raynmt.engine.parts import build_meta_part
from raynmt.engine.schedule import deferred_micro_batches, fewest_micro_batches
from raynmt.engine.step import EngineSettings
from raynmt.models.base import is_hidden_matrix
from raynmt.models.initialization import matrix_names
from raynmt.models.key_value_cache import SPARE_ENTRIES
from raynmt.models.precision import Precision
from raynmt.models.spec import ModelSpec
from raynmt.translation.search.generator import batch_limits, batches_at_once

# The next three are fitted to `benchmarks/training/memory.py`, except that CUDA's is a guess.
_PROCESS = {"cpu": 500 * 2**20, "cuda": 1024 * 2**20}  # torch and Ray, or CUDA's context and libraries.
_ONEDNN_KERNELS = 180 * 2**20  # One for each shape of a layer's products in mixed precision.
_FRAGMENTATION = 1.2  # The allocator keeps freed blocks that later tensors do not fit into.


@dataclass(frozen=True)
class Workload:
    """`sentence_tokens` is the length of a typical sentence. `beam` is the largest that the run decodes with."""

    spec: ModelSpec
    settings: EngineSettings
    device: torch.device
    precision: Precision
    batch_tokens: int
    sentence_tokens: int
    valid_sentences: int
    beam: int

    @property
    def prompt_tokens(self) -> int:
        """Those that a language model reads besides each source and target, apart from the prefix that they share."""
        tokens = self.spec.tokens
        return len(tokens.source_suffix) + len(tokens.forced_prefix) if self.spec.arch == "decoder_only" else 0

    @property
    def matrix_bytes(self) -> int:
        """Of an element of the linear layers' matrices and of the tables of tokens."""
        return (self.settings.frozen_dtype(self.spec, self.precision) or self.precision.weights).itemsize

    def micro_batches(self, layout: Layout) -> int:
        """The number of micro-batches in each replica's step."""
        needed = math.ceil(self.batch_tokens / layout.replicas / self.settings.micro_batch_tokens)
        return max(fewest_micro_batches(layout), needed)


@dataclass(frozen=True)
class ParameterCounts:
    """A rank's numbers of elements. Autocast copies `layer_matrices`, and Muon updates `muon_group` at a time.

    `matrices` are those of the `parameters` that may be narrow under LoRA, which has only its factors copied.
    `bucket_extras` are the padding of the buckets of gradients and of weights, and the copies of an LSTM's weights.
    """

    parameters: int
    matrices: int
    owned_parameters: int
    gradients: int
    optimizer_state: int
    layer_matrices: int
    muon_group: int
    bucket_extras: int


@dataclass(frozen=True)
class Footprint:
    """`state` is the weights, the gradients and the optimizer's state."""

    counts: ParameterCounts
    state: int
    peak: int


@functools.cache
def _parameter_counts(
    spec: ModelSpec, layout: Layout, rank: int, optimizer: OptimizerSettings, is_sharded: bool
) -> ParameterCounts:
    replica, rank_in_replica = divmod(rank, layout.ranks_per_replica)
    part = build_meta_part(spec, layout, rank_in_replica)
    owned = part.owned_parameters()
    segments = layout.replicas if is_sharded else 1
    buckets = plan_buckets(part, segments)
    own = Optimizer(shard_views(own_shard(buckets, replica), owned), optimizer, torch.float32)
    padding = sum(bucket.size - sum(owned[name].numel() for name in bucket.offsets) for bucket in buckets)
    copies = sum(owned[name].numel() for name in immovable_parameters(part))
    copied = {name: each for name, each in owned.items() if each.requires_grad or not spec.lora}
    return ParameterCounts(
        parameters=sum(each.numel() for each in part.parameters()),
        matrices=sum(part.get_parameter(name).numel() for name in matrix_names(part)),
        owned_parameters=sum(each.numel() for each in owned.values()),
        gradients=sum(each.numel() for each in part.parameters() if each.requires_grad),
        optimizer_state=sum(tensor.numel() for slot in own.slots.values() for tensor in slot.values()),
        layer_matrices=sum(each.numel() for name, each in copied.items() if is_hidden_matrix(name, each)),
        muon_group=max((sum(owned[name].numel() for name in names) for names in own.muon_groups), default=0),
        bucket_extras=2 * padding + copies if segments > 1 else 0,
    )


def activation_bytes(work: Workload, layer: int) -> int:
    """The activations that a layer saves for each token (cf. Korthikanti et al. 2022, section 4.1)."""
    spec, weight_bytes, compute_bytes = work.spec, work.precision.weights.itemsize, work.precision.compute.itemsize
    dropout = compute_bytes * spec.width if spec.dropout else 0
    if spec.arch == "lstm":
        # For both sides: the input, the four gates, the cell, and the output with and without padding.
        return 2 * (dropout + 8 * spec.width * (compute_bytes if work.device.type == "cpu" else weight_bytes))
    if work.device.type == "cpu" and spec.norm != "post":  # The fused kernels store no mask, and a norm's input alone.
        residual = (weight_bytes + compute_bytes * (2 if spec.norm == "sandwich" else 1)) * spec.width
    else:
        norms = (2 if spec.norm == "sandwich" else 1) * (2 if spec.norm_kind == "rms" else 1)
        residual = (weight_bytes * norms + compute_bytes) * spec.width + dropout
    attention = 2 * (spec.attention_width + spec.key_value_width) * compute_bytes  # Queries, keys, values and context.
    if spec.query_key_norm:  # The projection's output, and each norm's input and unscaled output.
        attention += (spec.attention_width + 2 * spec.key_value_width) * compute_bytes
        attention += (spec.attention_width + spec.key_value_width) * weight_bytes
    if spec.positions == "relative":  # torch's unfused attention pads them, and keeps its probabilities.
        attention = (5 * spec.attention_width + spec.heads * work.sentence_tokens) * weight_bytes
    inner_tensors = (1 if spec.activation == "relu" else 2) + 2 * spec.gated_feed_forward
    if spec.gated_feed_forward and work.device.type == "cpu" and spec.activation in ("swish", "gelu_tanh"):
        inner_tensors -= 1  # The fused kernel does not store the gate's activation.
    saved = 2 * residual + attention + inner_tensors * spec.inner * compute_bytes
    if spec.lora:  # The products with A, and with dropout each one's input and mask.
        saved += len(spec.lora.targets) * spec.lora.rank * compute_bytes
        saved += (4 * spec.width + spec.inner) * 2 * compute_bytes if spec.lora.dropout else 0
    if spec.arch == "decoder_only":  # It has a row for a source token too, and for a part of the prompt.
        return round(saved * (2 + work.prompt_tokens / work.sentence_tokens))
    if layer >= spec.encoder_layers:
        saved += residual + attention + (spec.width * compute_bytes if compute_bytes < weight_bytes else 0)
    return saved


def _step_memory(work: Workload, layout: Layout, rank_in_replica: int, counts: ParameterCounts) -> int:
    spec, weight_bytes, compute_bytes = work.spec, work.precision.weights.itemsize, work.precision.compute.itemsize
    replica_tokens, micro_batches = work.batch_tokens / layout.replicas, work.micro_batches(layout)
    in_flight = layout.depth - layout.stage_of(rank_in_replica)
    if spec.arch != "lstm" and not (work.settings.activation_checkpointing or spec.lora):
        in_flight += max(0, deferred_micro_batches(layout, rank_in_replica, micro_batches) - 1)
    tokens, in_flight = replica_tokens / micro_batches, min(micro_batches, in_flight)

    saved = [activation_bytes(work, layer) for layer in layout.layers(rank_in_replica, spec)]
    casts = counts.layer_matrices * compute_bytes if compute_bytes < weight_bytes else 0
    if work.settings.activation_checkpointing:  # Each layer's input, and all activations of the recomputed layer.
        rows_per_token = 2 if spec.arch == "decoder_only" else 1
        layer_inputs = rows_per_token * tokens * len(saved) * spec.width * weight_bytes
        activations = in_flight * layer_inputs + casts + tokens * max(saved, default=0)
    else:
        activations = in_flight * (tokens * sum(saved) + casts)
    backward = tokens * (max(saved, default=0) + 4 * spec.width * weight_bytes)
    if work.device.type == "cuda" and rank_in_replica == 0 and not spec.lora:
        backward += spec.source_vocab * spec.width * weight_bytes  # The embedding's gradient is dense there.

    rows = len(layout.output_rows(rank_in_replica, spec.target_vocab))
    chunk = min(tokens, ShardedSoftmax.chunk_for(work.device, spec.target_vocab, len(layout.output_ranks)))
    softmax = rows * chunk * compute_bytes
    if spec.logit_soft_cap and not work.settings.compile:  # Each step from the logits to their gradient is written out.
        softmax += 4 * rows * chunk * weight_bytes
    if spec.lora:  # A CPU converts a narrower matrix within its products.
        is_cast = work.matrix_bytes > compute_bytes or (work.matrix_bytes < compute_bytes and work.device.type != "cpu")
        softmax += rows * spec.width * compute_bytes if is_cast else 0
    elif compute_bytes < weight_bytes:  # A cast of the output layer, and a chunk's gradient in both dtypes.
        softmax += rows * spec.width * (2 * compute_bytes + weight_bytes)
    muon = counts.muon_group * (2 * weight_bytes + 3 * compute_bytes)
    return round(max(activations + max(backward, softmax), muon))


def _validation_memory(work: Workload, layout: Layout, rank_in_replica: int) -> int:
    spec, length, weight_bytes = work.spec, work.sentence_tokens, work.precision.weights.itemsize
    compute_bytes = work.precision.compute.itemsize if work.device.type == "cuda" else weight_bytes
    tokens, max_rows = batch_limits(work.device, spec, work.beam)
    batches = batches_at_once(work.device, spec) if layout.ranks_per_replica == 1 else 1
    batch_sentences = min(max(1, tokens // length), max_rows)
    sentences = min(math.ceil(work.valid_sentences / layout.replicas), batches * batch_sentences)
    logits = 2 * sentences * work.beam * spec.target_vocab * weight_bytes if rank_in_replica == 0 else 0
    if spec.arch == "lstm":
        return logits
    decoder_layers = sum(layer >= spec.encoder_layers for layer in layout.layers(rank_in_replica, spec))
    prompt = work.prompt_tokens + len(spec.tokens.source_prefix) if spec.arch == "decoder_only" else 0
    keys_and_values = sentences * (prompt + 2 * length + SPARE_ENTRIES) * 2 * spec.key_value_width * compute_bytes
    return logits + decoder_layers * keys_and_values


def footprint(work: Workload, layout: Layout, rank: int) -> Footprint:
    settings, rank_in_replica = work.settings, rank % layout.ranks_per_replica
    counts = _parameter_counts(work.spec, layout, rank, settings.optimizer, settings.shard_optimizer)
    state = (counts.parameters - counts.matrices + counts.optimizer_state) * work.precision.weights.itemsize
    state += counts.matrices * work.matrix_bytes + counts.gradients * work.precision.gradients.itemsize
    transient = max(
        _step_memory(work, layout, rank_in_replica, counts), _validation_memory(work, layout, rank_in_replica)
    )
    fixed = _PROCESS[work.device.type] + counts.bucket_extras * work.precision.weights.itemsize
    if work.device.type == "cpu" and counts.layer_matrices and work.precision.compute != work.precision.weights:
        fixed += _ONEDNN_KERNELS
    return Footprint(counts, state, fixed + state + round(_FRAGMENTATION * transient))
