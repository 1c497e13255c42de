"""Sharing out the optimizer among the replicas: stage 1 of ZeRO (Rajbhandari et al. 2020, section 5.1).

A replica keeps the optimizer's state for its share of the parameters, updates that share, and sends it to the others.
"""

import torch
from torch import Tensor, nn

from raynmt.engine.layout import even_range
from raynmt.engine.mesh import Mesh
from raynmt.engine.sharing import group_by_size
from raynmt.models.base import is_hidden_matrix

PACKED_NUMBERS = 2**22

Share = dict[str, range]
"""The rows of each parameter that one replica updates."""


def share_out(parameters: dict[str, nn.Parameter], replicas: int) -> list[Share]:
    """Each replica's share of the trainable parameters.

    A table, such as an embedding, is cut by rows. Muon needs a layer's matrices whole, so those and the vectors go,
    largest first, to the replica that has least.
    """
    trainable = {name: parameter for name, parameter in parameters.items() if parameter.requires_grad}
    shares: list[Share] = [{} for _ in range(replicas)]
    loads = [0] * replicas
    for name, parameter in sorted(trainable.items(), key=lambda item: -item[1].numel()):
        if parameter.dim() == 2 and not is_hidden_matrix(name, parameter):
            for replica, share in enumerate(shares):
                if rows := even_range(len(parameter), replicas, replica):
                    share[name] = rows
        else:
            replica = loads.index(min(loads))
            shares[replica][name] = range(len(parameter))
            loads[replica] += parameter.numel()
    return shares


def parameters_of(share: Share, parameters: dict[str, nn.Parameter]) -> dict[str, nn.Parameter]:
    """The share as parameters for an optimizer. They and their gradients are views of the model's."""
    views = {}
    for name, rows in share.items():
        whole = parameters[name]
        views[name] = nn.Parameter(whole.detach()[rows.start : rows.stop])
        if whole.grad is not None:
            views[name].grad = whole.grad[rows.start : rows.stop]
    return views


class Partition:
    """`share` is this replica's. Unless the optimizer `is_sharded`, every replica updates everything."""

    def __init__(self, parameters: dict[str, nn.Parameter], mesh: Mesh, is_sharded: bool) -> None:
        self._mesh, self.is_sharded = mesh, is_sharded and mesh.layout.replicas > 1
        shares = share_out(parameters, mesh.layout.replicas if self.is_sharded else 1)
        self.share = shares[mesh.replica if self.is_sharded else 0]
        self._messages: list[tuple[int, list[Tensor]]] = []  # A replica, and weights that it sends together.
        for replica, share in enumerate(shares if self.is_sharded else []):
            views = {name: view.detach().view(-1) for name, view in parameters_of(share, parameters).items()}
            for names in group_by_size({name: len(view) for name, view in views.items()}, PACKED_NUMBERS):
                self._messages.append((replica, [views[name] for name in names]))

    def broadcast_weights(self) -> None:
        """Give every replica the others' shares."""
        for replica, weights in self._messages:
            if len(weights) == 1:
                self._mesh.broadcast_over_replicas(weights[0], replica)
            elif replica == self._mesh.replica:
                self._mesh.broadcast_over_replicas(torch.cat(weights), replica)
            else:
                sizes = [len(weight) for weight in weights]
                packed = weights[0].new_empty(sum(sizes))
                self._mesh.broadcast_over_replicas(packed, replica)
                torch.split_with_sizes_copy(packed, sizes, out=weights)
