"""Moving weights between the ranks of a replica: tied weights, and the whole model for validation.

A tied weight has one owner, which alone updates it. Other ranks hold a copy, send their gradient to the owner, and get
the new values back. So the copies cannot drift, and only the owner has optimizer state.
"""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor

from raynmt.models.base import Model, TiedCopy, tied_copies
from raynmt.models.initialization import build, build_for_decoding
from raynmt.models.spec import ModelSpec
from raynmt.parallel.layout import Layout
from raynmt.parallel.mesh import Mesh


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
    """Move each tied copy's gradient to its owner, which adds it to the original's. Frozen weights have none."""
    sends, receives, destinations = [], [], []
    for tie in _ties(model.spec, mesh.layout):
        if tie.holder == mesh.rank_in_replica:
            gradient = model.get_parameter(tie.copy.name).grad
            if gradient is not None:
                sends.append((gradient, tie.owner))
        elif tie.owner == mesh.rank_in_replica:
            gradient = model.get_parameter(tie.copy.original).grad
            if gradient is not None:
                destinations.append(gradient[tie.copy.rows.start : tie.copy.rows.stop])
                receives.append((torch.empty_like(destinations[-1]), tie.holder))
    mesh.exchange(sends, receives)
    for destination, (received, _) in zip(destinations, receives, strict=True):
        destination += received
    for sent, _ in sends:
        sent.zero_()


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


@torch.no_grad()
def gather_full_model(spec: ModelSpec, weights: dict[str, Tensor], mesh: Mesh) -> Model | None:
    """Join the `weights` that each rank owns into a whole model on stage 0. The other ranks get None."""
    if mesh.rank_in_replica != 0:
        mesh.exchange([(weights[name].detach(), 0) for name in sorted(weights)], [])
        return None
    whole = build_for_decoding(spec, mesh.device, weights["source_embedding"].dtype)
    for rank in range(mesh.layout.ranks_per_replica):
        part = build_meta_part(spec, mesh.layout, rank)
        destinations = {
            name: whole.get_parameter(name).detach().narrow(0, part.row_offset(name), len(parameter))
            for name, parameter in part.owned_parameters().items()
        }
        if rank == 0:
            for name, destination in destinations.items():
                destination.copy_(weights[name])
        else:
            mesh.exchange([], [(destinations[name], rank) for name in sorted(destinations)])
    return whole
