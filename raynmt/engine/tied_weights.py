"""Weights that several ranks of a replica use, such as an embedding that is also the output layer.

A tied weight has one owner, which alone updates it. Other ranks hold a copy, send their gradient to the owner, and get
the new values back. So the copies cannot drift, and only the owner has optimizer state.
"""

import functools
from dataclasses import dataclass

import torch

from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.models.base import Model, TiedCopy, tied_copies
from raynmt.models.blocks import row_blocks
from raynmt.models.spec import ModelSpec

TRANSFER_ELEMENTS = 2**24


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
def reduce_tied_gradients(model: Model, mesh: Mesh, traffic: torch.dtype) -> None:
    """Send each tied copy's gradient to its owner, which adds it to the original's. Frozen weights have none.

    They go in blocks of the dtype `traffic`, since the shards' copies together are as large as the embedding.
    """
    for tie in _ties(model.spec, mesh.layout):
        if tie.holder == mesh.rank_in_replica:
            if (gradient := model.get_parameter(tie.copy.name).grad) is not None:
                for rows in row_blocks(gradient.shape, TRANSFER_ELEMENTS):
                    mesh.exchange([(gradient[rows].to(traffic), tie.owner)], [])
        elif tie.owner == mesh.rank_in_replica:  # noqa: SIM102
            if (gradient := model.get_parameter(tie.copy.original).grad) is not None:
                destination = gradient[tie.copy.rows.start : tie.copy.rows.stop]
                for rows in row_blocks(destination.shape, TRANSFER_ELEMENTS):
                    received = torch.empty_like(destination[rows], dtype=traffic)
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
