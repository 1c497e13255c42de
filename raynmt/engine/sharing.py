"""Moving weights between the ranks of a replica: tied weights, and the whole model on its way to a file.

A tied weight has one owner, which alone updates it. Other ranks hold a copy, send their gradient to the owner, and get
the new values back. So the copies cannot drift, and only the owner has optimizer state.
"""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.models.base import Model, TiedCopy, tied_copies
from raynmt.models.blocks import row_blocks
from raynmt.models.initialization import build, whole_shapes
from raynmt.models.spec import ModelSpec

TRANSFER_NUMBERS = 2**24


def group_by_size(sizes: Mapping[str, int], limit: int) -> list[list[str]]:
    """Consecutive names, in groups whose sizes add up to `limit` at most. Only a group of one may exceed it."""
    groups: list[list[str]] = []
    total = 0
    for name, size in sizes.items():
        if not groups or total + size > limit:
            groups.append([])
            total = 0
        groups[-1].append(name)
        total += size
    return groups


def build_part(spec: ModelSpec, layout: Layout, rank_in_replica: int) -> Model:
    return build(spec, layout.layers(rank_in_replica, spec), layout.output_rows(rank_in_replica, spec.target_vocab))


def build_meta_part(spec: ModelSpec, layout: Layout, rank_in_replica: int) -> Model:
    """A rank's part with shapes, but no memory."""
    with torch.device("meta"):
        return build_part(spec, layout, rank_in_replica)


@dataclass(frozen=True)
class _Tie:
    copy: TiedCopy
    owner: int
    holder: int


@functools.cache
def _ties(spec: ModelSpec, layout: Layout) -> list[_Tie]:
    """Every tied copy in a replica. All ranks list them in one order, so that their sends and receives match."""
    layers = [layout.layers(rank, spec) for rank in range(layout.ranks_per_replica)]
    rank_of_layer = {layer: rank for rank, held in enumerate(layers) for layer in held}
    return [
        _Tie(copy, owner=rank_of_layer[copy.owner_layer], holder=rank)
        for rank, held in enumerate(layers)
        for copy in tied_copies(spec, held, layout.output_rows(rank, spec.target_vocab))
    ]


@torch.no_grad()
def reduce_tied_gradients(model: Model, mesh: Mesh) -> None:
    """Move each tied copy's gradient to its owner, which adds it to the original's. Frozen weights have none.

    They go in blocks, since the shards' copies together are as large as the embedding.
    """
    for tie in _ties(model.spec, mesh.layout):
        if tie.holder == mesh.rank_in_replica:
            if (gradient := model.get_parameter(tie.copy.name).grad) is not None:
                for rows in row_blocks(gradient.shape, TRANSFER_NUMBERS):
                    mesh.exchange([(gradient[rows], tie.owner)], [])
                gradient.zero_()
        elif tie.owner == mesh.rank_in_replica:  # noqa: SIM102
            if (gradient := model.get_parameter(tie.copy.original).grad) is not None:
                destination = gradient[tie.copy.rows.start : tie.copy.rows.stop]
                for rows in row_blocks(destination.shape, TRANSFER_NUMBERS):
                    received = torch.empty_like(destination[rows])
                    mesh.exchange([], [(received, tie.holder)])
                    destination[rows].add_(received)


def broadcast_tied_weights(model: Model, mesh: Mesh, include_frozen: bool = True) -> None:
    """Refresh each tied copy from its owner."""
    sends, receives = [], []
    for tie in _ties(model.spec, mesh.layout):
        if tie.holder == mesh.rank_in_replica:
            copy = model.get_parameter(tie.copy.name)
            if include_frozen or copy.requires_grad:
                receives.append((copy.detach(), tie.owner))
        elif tie.owner == mesh.rank_in_replica:
            original = model.get_parameter(tie.copy.original)
            if include_frozen or original.requires_grad:
                sends.append((original.detach()[tie.copy.rows.start : tie.copy.rows.stop], tie.holder))
    mesh.exchange(sends, receives)


def stream_to_first_stage(spec: ModelSpec, tensors: Mapping[str, Tensor], mesh: Mesh) -> Iterator[Tensor]:
    """Yield, on stage 0, the rows of each of `whole_shapes` in turn, a block at a time.

    `tensors` has one for each parameter that this rank owns. The replica's other ranks send theirs while they iterate,
    and yield nothing.
    """
    parts = [build_meta_part(spec, mesh.layout, rank) for rank in range(mesh.layout.ranks_per_replica)]
    owned = [part.owned_parameters() for part in parts]
    for name in whole_shapes(spec):
        for rank in (rank for rank, parameters in enumerate(owned) if name in parameters):  # Shards, in rows' order.
            shape = owned[rank][name].shape
            for rows in row_blocks(shape):
                if mesh.rank_in_replica == rank == 0:
                    yield tensors[name].detach()[rows]
                elif mesh.rank_in_replica == rank:
                    mesh.exchange([(tensors[name].detach()[rows], 0)], [])
                elif mesh.rank_in_replica == 0:
                    block = tensors["source_embedding"].new_empty(rows.stop - rows.start, *shape[1:])
                    mesh.exchange([], [(block, rank)])
                    yield block
