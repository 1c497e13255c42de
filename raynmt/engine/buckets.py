"""How a rank's trainable parameters are laid out in buckets, each of which replicas exchange in one call.

A reduce-scatter and an all-gather cut a bucket into one equal *segment* for each replica, which that replica updates.
Muon needs a layer's matrices whole, so none crosses from one segment into the next, and segments are padded. A table,
such as an embedding, is a bucket of its own, and is cut by rows.
"""

import math
from dataclasses import dataclass

from torch import nn

from raynmt.models.base import OUTPUT_PARAMETERS, Model, is_hidden_matrix

BUCKET_ELEMENTS = 2**23  # Smaller calls would leave a link's bandwidth unused.
_MAX_BUCKETS = 8  # For the layers. Each costs the host a call, and cuts a CUDA graph.
_PADDING = 0.04  # A bucket grows until its padding is at most this fraction of it.
_ALIGNMENT = 8  # Elements. A GPU's fast kernels need tensors that start at a multiple of 16 bytes.

Shard = dict[str, range]
"""The rows of each parameter that one replica updates."""


@dataclass(frozen=True)
class Bucket:
    """`offsets` says where each parameter starts in the bucket, and `shards` what lies in each segment."""

    offsets: dict[str, int]
    shards: list[Shard]
    segment_size: int
    is_table: bool
    is_late: bool
    """Whether its gradients are complete only after the backward pass, once those of tied copies have been added."""

    @property
    def size(self) -> int:
        return len(self.shards) * self.segment_size


def aligned(size: int) -> int:
    return _ALIGNMENT * math.ceil(size / _ALIGNMENT)


def _elements(parameters: dict[str, nn.Parameter]) -> int:
    return sum(parameter.numel() for parameter in parameters.values())


def _first_fit(parameters: dict[str, nn.Parameter], segments: int, slack: float) -> list[dict[str, int]] | None:
    """The parameters' sizes in each segment, or None if one would exceed the mean by more than the fraction `slack`.

    The largest go first, each into the first segment with room. That also keeps matrices of one shape together, which
    Muon updates in one batch.
    """
    by_size = sorted(parameters, key=lambda name: (parameters[name].numel(), parameters[name].shape), reverse=True)
    sizes = {name: aligned(parameters[name].numel()) for name in by_size}
    room = [(1 + slack) * sum(sizes.values()) / segments] * segments
    contents: list[dict[str, int]] = [{} for _ in range(segments)]
    for name, size in sizes.items():
        segment = next((index for index, free in enumerate(room) if free >= size), None)
        if segment is None:
            return None
        contents[segment][name] = size
        room[segment] -= size
    return contents


def _whole_parameters(parameters: dict[str, nn.Parameter], segments: int, is_late: bool) -> Bucket:
    slack = 0.0
    while (contents := _first_fit(parameters, segments, slack)) is None:
        slack += _PADDING / 4 * (1 + slack)
    segment_size, offsets = max(sum(sizes.values()) for sizes in contents), {}
    for segment, sizes in enumerate(contents):
        offset = segment * segment_size
        for name, size in sizes.items():
            offsets[name], offset = offset, offset + size
    shards = [{name: range(len(parameters[name])) for name in sizes} for sizes in contents]
    return Bucket(offsets, shards, segment_size, is_table=False, is_late=is_late)


def _table(name: str, table: nn.Parameter, segments: int, is_late: bool) -> Bucket:
    count = math.ceil(len(table) / segments)
    rows = [range(len(table))[segment * count : (segment + 1) * count] for segment in range(segments)]
    shards = [{name: own} if own else {} for own in rows]
    return Bucket({name: 0}, shards, count * table.shape[1], is_table=True, is_late=is_late)


def _groups(parameters: dict[str, nn.Parameter], segments: int) -> list[dict[str, nn.Parameter]]:
    """Consecutive parameters for each bucket.

    They are cut from the end, since the last bucket should be small: no backward pass is left to hide its transfer.
    """
    total = _elements(parameters)
    least = max(BUCKET_ELEMENTS, total / _MAX_BUCKETS)
    groups: list[dict[str, nn.Parameter]] = []
    group, size = dict[str, nn.Parameter](), 0
    for name, parameter in reversed(parameters.items()):
        group[name], size = parameter, size + parameter.numel()
        if size >= least and _first_fit(group, segments, _PADDING):
            groups.append(group)
            group, size = {}, 0
    # What is left over joins its neighbours if it is small, or if its padding would matter to the whole.
    while groups and (size < least / 2 or not _first_fit(group, segments, _PADDING * total / size)):
        group = groups.pop() | group
        size = _elements(group)
    return [each for each in (group, *reversed(groups)) if each]


def plan_buckets(model: Model, segments: int) -> list[Bucket]:
    """The buckets of the parameters that `model` trains, in the order in which their gradients are complete."""
    order = (*OUTPUT_PARAMETERS, *model.backward_order)

    def backward_position(name: str) -> int:
        module = name.partition(".")[0]
        return order.index(module) if module in order else len(order)

    trainable = {name: x for name, x in reversed(model.owned_parameters().items()) if x.requires_grad}
    names, buckets = sorted(trainable, key=backward_position), list[Bucket]()
    for is_late in (False, True):
        chosen = {name: trainable[name] for name in names if (backward_position(name) == len(order)) == is_late}
        tables = {name: x for name, x in chosen.items() if x.dim() == 2 and not is_hidden_matrix(name, x)}
        others = {name: x for name, x in chosen.items() if name not in tables}
        buckets += [_table(name, table, segments, is_late) for name, table in tables.items()]
        buckets += [_whole_parameters(group, segments, is_late) for group in _groups(others, segments)]
    return buckets
