"""Sharding the optimizer over the replicas: stage 1 of ZeRO (Rajbhandari et al. 2020, section 5.1).

A replica keeps the optimizer's state for its segment of each bucket, and updates those weights. The replicas then
all-gather each bucket in place, so the weights are stored in the buckets' layout.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from raynmt.engine.buckets import Bucket, Shard, plan_buckets
from raynmt.engine.mesh import Mesh, Wait
from raynmt.models.base import Model


def own_shard(buckets: list[Bucket], replica: int) -> Shard:
    """What this replica updates. If the buckets have one segment, that is everything."""
    return {name: rows for each in buckets for name, rows in each.shards[replica % len(each.shards)].items()}


def shard_views(shard: Shard, parameters: dict[str, nn.Parameter]) -> dict[str, nn.Parameter]:
    """The shard as parameters for an optimizer. They and their gradients are views of the model's."""
    views = {}
    for name, whole in parameters.items():
        if rows := shard.get(name):
            views[name] = nn.Parameter(whole.detach()[rows.start : rows.stop])
            if whole.grad is not None:
                views[name].grad_dtype = whole.grad.dtype
                views[name].grad = whole.grad[rows.start : rows.stop]
    return views


def immovable_parameters(model: Model) -> set[str]:
    """cuDNN needs an LSTM's weights in a buffer of its own, so their bucket holds only a copy of them."""
    lstms = ((name, module) for name, module in model.named_modules() if isinstance(module, nn.RNNBase))
    return {name for prefix, lstm in lstms for name, each in lstm.named_parameters(prefix) if each.requires_grad}


@dataclass(frozen=True)
class _Copy:
    source: Tensor
    destination: Tensor


def _copy_all(copies: list[_Copy]) -> None:
    if copies:
        torch._foreach_copy_([each.destination for each in copies], [each.source for each in copies])


class OptimizerSharding:
    """`shard` is the one that this replica updates. This moves the weights, so take views of them afterwards."""

    def __init__(self, model: Model, mesh: Mesh, is_sharded: bool) -> None:
        self._mesh, self.is_sharded = mesh, is_sharded and mesh.layout.replicas > 1
        self.buckets = plan_buckets(model, mesh.layout.replicas if self.is_sharded else 1)
        self.shard = own_shard(self.buckets, mesh.replica)
        self._weights: list[Tensor] = []  # Those of each bucket, with the tables first.
        self._table_count = sum(bucket.is_table for bucket in self.buckets)
        self._copies_in, self._copies_out = list[_Copy](), list[_Copy]()
        self._waits: list[Wait] = []  # One for each all-gather that has started.
        if self.is_sharded:
            immovable = immovable_parameters(model)
            for bucket in sorted(self.buckets, key=lambda bucket: not bucket.is_table):
                self._move_weights(model, bucket, immovable)

    def _move_weights(self, model: Model, bucket: Bucket, immovable: set[str]) -> None:
        parameters = {name: model.get_parameter(name) for name in bucket.offsets}
        weights = next(iter(parameters.values())).new_zeros(bucket.size)
        for name, parameter in parameters.items():
            place = weights.narrow(0, bucket.offsets[name], parameter.numel()).view_as(parameter)
            if name not in immovable:
                parameter.data = place.copy_(parameter.detach())
            elif name in self.shard:
                self._copies_in.append(_Copy(parameter.detach(), place))
            else:
                self._copies_out.append(_Copy(place, parameter.detach()))
        self._weights.append(weights)

    def _start_gathering(self, count: int | None) -> None:
        for weights in self._weights[len(self._waits) : count]:
            self._waits.append(self._mesh.start_all_gather_replicas(weights))

    def start_gathering_tables(self) -> None:
        """Call this once the tables are updated, so that they travel while the matrices are."""
        self._start_gathering(self._table_count)

    def gather_weights(self) -> None:
        """Give every replica the others' shards. Over NCCL it is the GPU that waits for them, and not the host."""
        _copy_all(self._copies_in)
        self._start_gathering(None)
        for wait in self._waits:
            wait()
        self._waits = []
        _copy_all(self._copies_out)
