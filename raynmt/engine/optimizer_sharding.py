"""Sharding the optimizer over the replicas: stage 1 of ZeRO (Rajbhandari et al. 2020, section 5.1).

A replica keeps the optimizer's state for its shard of the parameters, updates that shard, and sends it to the others.
"""

import torch
from torch import Tensor, nn

from raynmt.engine.layout import even_range
from raynmt.engine.mesh import Mesh
from raynmt.models.base import is_hidden_matrix
from raynmt.models.blocks import group_by_size

BROADCAST_ELEMENTS = 2**22  # Small parameters are packed into one broadcast, up to this size.

Shard = dict[str, range]
"""The rows of each parameter that one replica updates."""


def assign_shards(parameters: dict[str, nn.Parameter], replicas: int) -> list[Shard]:
    """Each replica's shard of the trainable parameters.

    A table, such as an embedding, is cut by rows. Muon needs a layer's matrices whole, so those and the vectors go,
    largest first, to the replica that has least.
    """
    trainable = {name: parameter for name, parameter in parameters.items() if parameter.requires_grad}
    shards: list[Shard] = [{} for _ in range(replicas)]
    loads = [0] * replicas
    for name, parameter in sorted(trainable.items(), key=lambda item: -item[1].numel()):
        if parameter.dim() == 2 and not is_hidden_matrix(name, parameter):
            for replica, shard in enumerate(shards):
                if rows := even_range(len(parameter), replicas, replica):
                    shard[name] = rows
        else:
            replica = loads.index(min(loads))
            shards[replica][name] = range(len(parameter))
            loads[replica] += parameter.numel()
    return shards


def own_shard(parameters: dict[str, nn.Parameter], replica: int, replicas: int, is_sharded: bool) -> Shard:
    """What this replica updates. Unless the optimizer `is_sharded`, that is everything."""
    return assign_shards(parameters, replicas)[replica] if is_sharded else assign_shards(parameters, 1)[0]


def shard_views(shard: Shard, parameters: dict[str, nn.Parameter]) -> dict[str, nn.Parameter]:
    """The shard as parameters for an optimizer. They and their gradients are views of the model's."""
    views = {}
    for name, rows in shard.items():
        whole = parameters[name]
        views[name] = nn.Parameter(whole.detach()[rows.start : rows.stop])
        if whole.grad is not None:
            views[name].grad_dtype = whole.grad.dtype
            views[name].grad = whole.grad[rows.start : rows.stop]
    return views


class OptimizerSharding:
    """`shard` is the one that this replica updates."""

    def __init__(self, parameters: dict[str, nn.Parameter], mesh: Mesh, is_sharded: bool) -> None:
        replicas = mesh.layout.replicas
        self._mesh, self.is_sharded = mesh, is_sharded and replicas > 1
        self.shard = own_shard(parameters, mesh.replica, replicas, is_sharded)
        self._broadcasts: list[tuple[int, list[Tensor]]] = []  # A replica, and weights that it sends together.
        for replica, shard in enumerate(assign_shards(parameters, replicas) if self.is_sharded else []):
            views = {name: view.detach().view(-1) for name, view in shard_views(shard, parameters).items()}
            for names in group_by_size({name: len(view) for name, view in views.items()}, BROADCAST_ELEMENTS):
                self._broadcasts.append((replica, [views[name] for name in names]))

    def broadcast_weights(self) -> None:
        """Give every replica the others' shards."""
        for replica, weights in self._broadcasts:
            if len(weights) == 1:
                self._mesh.broadcast_to_replicas(weights[0], replica)
            elif replica == self._mesh.replica:
                self._mesh.broadcast_to_replicas(torch.cat(weights), replica)
            else:
                sizes = [len(weight) for weight in weights]
                packed = weights[0].new_empty(sum(sizes))
                self._mesh.broadcast_to_replicas(packed, replica)
                torch.split_with_sizes_copy(packed, sizes, out=weights)
