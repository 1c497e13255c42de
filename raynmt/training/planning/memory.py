"""The most memory that one rank holds in a run, worked out from shapes. The figures for a GPU have never been measured.

Sizes are in bytes. A batch is taken to have as many source tokens as target tokens.
"""

import functools
import math
from dataclasses import dataclass

import torch

from raynmt.engine.layout import Layout
from raynmt.engine.loss import ShardedSoftmax
from raynmt.engine.optimizer_sharding import own_shard, shard_views
from raynmt.engine.optimizers import Optimizer, OptimizerSettings
from raynmt.engine.parts import build_meta_part
from raynmt.engine.schedule import deferred_micro_batches, fewest_micro_batches
from raynmt.engine.step import EngineSettings
from raynmt.models.base import is_hidden_matrix
from raynmt.models.key_value_cache import SPARE_ENTRIES
from raynmt.models.precision import Precision
from raynmt.models.spec import ModelSpec
from raynmt.translation.search.generator import batch_limits, batches_at_once

# The next three are fitted to `benchmarks/memory.py`, except that CUDA's is a guess.
_PROCESS = {"cpu": 500 * 2**20, "cuda": 1024 * 2**20}  # torch and Ray, or CUDA's context and libraries.
_ONEDNN_KERNELS = 180 * 2**20  # One for each shape of a layer's products in mixed precision.
_FRAGMENTATION = 1.2  # The allocator keeps freed blocks that later tensors do not fit into.


@dataclass(frozen=True)
class Workload:
    """`sentence_tokens` is the length of a typical sentence. `beam` is the widest that the run decodes with."""

    spec: ModelSpec
    settings: EngineSettings
    device: torch.device
    precision: Precision
    batch_tokens: int
    sentence_tokens: int
    valid_sentences: int
    beam: int


@dataclass(frozen=True)
class Holdings:
    """How many numbers a rank has. `layer_matrices` are those that autocast copies, and Muon takes `muon_group`."""

    parameters: int
    owned_parameters: int
    gradients: int
    optimizer_state: int
    layer_matrices: int
    muon_group: int


@dataclass(frozen=True)
class Footprint:
    """`state` is the weights, the gradients and the optimizer's state."""

    holdings: Holdings
    state: int
    peak: int


@functools.cache
def _holdings(spec: ModelSpec, layout: Layout, rank: int, optimizer: OptimizerSettings, is_sharded: bool) -> Holdings:
    replica, rank_in_replica = divmod(rank, layout.ranks_per_replica)
    part = build_meta_part(spec, layout, rank_in_replica)
    owned = part.owned_parameters()
    shard = own_shard(owned, replica, layout.replicas, is_sharded)
    own = Optimizer(shard_views(shard, owned), optimizer, torch.float32)
    return Holdings(
        parameters=sum(each.numel() for each in part.parameters()),
        owned_parameters=sum(each.numel() for each in owned.values()),
        gradients=sum(each.numel() for each in part.parameters() if each.requires_grad),
        optimizer_state=sum(tensor.numel() for slot in own.slots.values() for tensor in slot.values()),
        layer_matrices=sum(each.numel() for name, each in owned.items() if is_hidden_matrix(name, each)),
        muon_group=max((sum(owned[name].numel() for name in names) for names in own.muon_groups), default=0),
    )


def saved_by_layer(work: Workload, layer: int) -> int:
    """What a layer keeps of each token for the backward pass (cf. Korthikanti et al. 2022, section 4.1)."""
    spec, wide, narrow = work.spec, work.precision.weights.itemsize, work.precision.compute.itemsize
    dropout = narrow * spec.width if spec.dropout else 0
    if spec.arch == "lstm":
        # For both sides: the input, the four gates, the cell, and the output with and without padding.
        return 2 * (dropout + 8 * spec.width * (narrow if work.device.type == "cpu" else wide))
    if work.device.type == "cpu" and (spec.norm, spec.norm_kind) == ("pre", "layer"):
        dropout = 0  # The fused kernel stores no mask.
    residual = (wide * (2 if spec.norm_kind == "rms" else 1) + narrow) * spec.width + dropout
    attention = 4 * spec.attention_width * narrow  # Queries, keys, values and context.
    if spec.positions == "relative":  # torch's plain attention pads them, and keeps its probabilities.
        attention = (5 * spec.attention_width + spec.heads * work.sentence_tokens) * wide
    inner_tensors = (1 if spec.activation == "relu" else 2) + 2 * spec.gated_feed_forward
    saved = 2 * residual + attention + inner_tensors * spec.inner * narrow
    if layer >= spec.encoder_layers:
        saved += residual + attention + (spec.width * narrow if narrow < wide else 0)
    return saved


def _in_a_step(work: Workload, layout: Layout, rank_in_replica: int, holdings: Holdings) -> int:
    spec, wide, narrow = work.spec, work.precision.weights.itemsize, work.precision.compute.itemsize
    share = work.batch_tokens / layout.replicas
    micro_batches = max(fewest_micro_batches(layout), math.ceil(share / work.settings.micro_batch_tokens))
    in_flight = layout.depth - layout.stage_of(rank_in_replica)
    if spec.arch == "transformer" and not work.settings.activation_checkpointing:
        in_flight += max(0, deferred_micro_batches(layout, rank_in_replica, micro_batches) - 1)
    tokens, in_flight = share / micro_batches, min(micro_batches, in_flight)

    saved = [saved_by_layer(work, layer) for layer in layout.layers(rank_in_replica, spec)]
    casts = holdings.layer_matrices * narrow if narrow < wide else 0
    if work.settings.activation_checkpointing:  # Each layer's input, and all of the one that runs again.
        activations = in_flight * (tokens * len(saved) * spec.width * wide) + casts + tokens * max(saved, default=0)
    else:
        activations = in_flight * (tokens * sum(saved) + casts)
    backward = tokens * (max(saved, default=0) + 4 * spec.width * wide)
    if work.device.type == "cuda" and rank_in_replica == 0:
        backward += spec.source_vocab * spec.width * wide  # The embedding's gradient is dense there.

    rows = len(layout.output_rows(rank_in_replica, spec.target_vocab))
    chunk = min(tokens, ShardedSoftmax.chunk_for(work.device, spec.target_vocab, len(layout.output_ranks)))
    # In mixed precision: a copy of the output layer, and a chunk's gradient in both formats.
    softmax = rows * (chunk * narrow + (spec.width * (2 * narrow + wide) if narrow < wide else 0))
    muon = holdings.muon_group * (2 * wide + 3 * narrow)
    return round(max(activations + max(backward, softmax), muon))


def _in_validation(work: Workload, layout: Layout, rank_in_replica: int) -> int:
    spec, length, wide = work.spec, work.sentence_tokens, work.precision.weights.itemsize
    narrow = work.precision.compute.itemsize if work.device.type == "cuda" else wide
    tokens, most_rows = batch_limits(work.device, spec, work.beam)
    batches = batches_at_once(work.device, spec) if layout.ranks_per_replica == 1 else 1
    batch_sentences = min(max(1, tokens // length), most_rows)
    sentences = min(math.ceil(work.valid_sentences / layout.replicas), batches * batch_sentences)
    logits = 2 * sentences * work.beam * spec.target_vocab * wide if rank_in_replica == 0 else 0
    if spec.arch == "lstm":
        return logits
    decoder_layers = sum(layer >= spec.encoder_layers for layer in layout.layers(rank_in_replica, spec))
    keys_and_values = sentences * (2 * length + SPARE_ENTRIES) * 2 * spec.attention_width * narrow
    return logits + decoder_layers * keys_and_values


def footprint(work: Workload, layout: Layout, rank: int) -> Footprint:
    settings, rank_in_replica = work.settings, rank % layout.ranks_per_replica
    holdings = _holdings(work.spec, layout, rank, settings.optimizer, settings.shard_optimizer)
    state = (holdings.parameters + holdings.optimizer_state) * work.precision.weights.itemsize
    state += holdings.gradients * work.precision.gradients.itemsize
    passing = max(_in_a_step(work, layout, rank_in_replica, holdings), _in_validation(work, layout, rank_in_replica))
    fixed = _PROCESS[work.device.type]
    if work.device.type == "cpu" and holdings.layer_matrices and work.precision.compute != work.precision.weights:
        fixed += _ONEDNN_KERNELS
    return Footprint(holdings, state, fixed + state + round(_FRAGMENTATION * passing))
