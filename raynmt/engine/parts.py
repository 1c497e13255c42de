"""A rank's part of the model, and gathering all parts on one rank to write them to a file."""

from collections.abc import Iterable, Iterator, Mapping

import torch
from torch import Tensor

from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.models.base import Model
from raynmt.models.blocks import row_blocks
from raynmt.models.initialization import build, matrix_names, whole_shapes
from raynmt.models.spec import ModelSpec


def build_part(spec: ModelSpec, layout: Layout, rank_in_replica: int) -> Model:
    return build(spec, layout.layers(rank_in_replica, spec), layout.output_rows(rank_in_replica, spec.target_vocab))


def build_meta_part(spec: ModelSpec, layout: Layout, rank_in_replica: int) -> Model:
    """A rank's part on the meta device, where tensors have shapes but no memory."""
    with torch.device("meta"):
        return build_part(spec, layout, rank_in_replica)


def stream_to_first_stage(
    spec: ModelSpec, tensors: Mapping[str, Tensor], mesh: Mesh, names: Iterable[str] | None = None
) -> Iterator[Tensor]:
    """Yield, on stage 0, the rows of each of `names` in turn, a block at a time. None is all of `whole_shapes`.

    `tensors` has one for each parameter that this rank owns. The replica's other ranks send theirs while they iterate,
    and yield nothing.
    """
    parts = [build_meta_part(spec, mesh.layout, rank) for rank in range(mesh.layout.ranks_per_replica)]
    owned = [part.owned_parameters() for part in parts]
    matrices = set[str]().union(*map(matrix_names, parts))
    like = {
        name in matrices: tensor for name, tensor in tensors.items()
    }  # All matrices have one dtype, as do the rest.
    for name in whole_shapes(spec) if names is None else names:
        for rank in (rank for rank, parameters in enumerate(owned) if name in parameters):  # Shards, in rows' order.
            shape = owned[rank][name].shape
            for rows in row_blocks(shape):
                if mesh.rank_in_replica == rank == 0:
                    yield tensors[name].detach()[rows]
                elif mesh.rank_in_replica == rank:
                    mesh.exchange([(tensors[name].detach()[rows], 0)], [])
                elif mesh.rank_in_replica == 0:
                    block = like[name in matrices].new_empty(rows.stop - rows.start, *shape[1:])
                    mesh.exchange([], [(block, rank)])
                    yield block
