"""Records what real ranks ask of `torch.distributed`, and replays it under NCCL's rules.

gloo allows much that NCCL does not. NCCL has no tags and buffers nothing, so transfers between two ranks pair up in
order, and a send waits for its receive. A collective waits for all of its group, and calls on different groups must
come in one order on all ranks. A group connects at its first call, which must therefore be one of all its ranks.
A reduce-scatter or an all-gather may work in place, but only on the rank's own segment of the whole tensor.
"""

import contextlib
import inspect
from collections import namedtuple
from unittest import mock

import torch
import torch.distributed as dist

Transfer = namedtuple("Transfer", "is_send peer size")
Call = namedtuple("Call", "name group ranks arguments")
"""The `arguments` of a batch of transfers are its `Transfer`s. A collective's must be equal on all its `ranks`."""

_COLLECTIVES = [
    *("all_reduce", "broadcast", "reduce", "all_gather", "all_gather_single", "reduce_scatter"),
    *("reduce_scatter_single", "all_to_all", "all_to_all_single", "gather", "scatter", "barrier"),
    *("broadcast_object_list", "all_gather_object", "gather_object", "scatter_object_list"),
]


def _size(tensor):
    assert tensor.is_contiguous(), "NCCL takes only contiguous tensors"
    return tensor.numel(), str(tensor.dtype)


def _check_in_place(segment, whole, group):
    offset = segment.data_ptr() - whole.data_ptr()
    is_apart = not -segment.nbytes < offset < whole.nbytes
    assert is_apart or offset == dist.get_rank(group) * segment.nbytes, "This is another rank's segment"


@contextlib.contextmanager
def recording():
    """Yields this rank's calls, in order."""
    calls = []

    def add(name, group, arguments):
        group = group or dist.group.WORLD
        calls.append(Call(name, group.group_name, tuple(dist.get_process_group_ranks(group)), tuple(arguments)))

    def recorded(name, function):
        signature = inspect.signature(function)

        def call(*arguments, **keywords):
            given = signature.bind(*arguments, **keywords).arguments
            if name == "batch_isend_irecv":
                batch = given["p2p_op_list"]
                add("transfers", batch[0].group, (Transfer(x.op is dist.isend, x.peer, _size(x.tensor)) for x in batch))
            elif name in ("send", "recv"):
                peer = given["dst" if name == "send" else "src"]
                add("transfers", given.get("group"), [Transfer(name == "send", peer, _size(given["tensor"]))])
            else:
                tensors = [x for x in given.values() if isinstance(x, torch.Tensor)]
                if name in ("reduce_scatter_single", "all_gather_single"):
                    _check_in_place(*sorted(tensors, key=torch.numel), given.get("group"))
                add(
                    name,
                    given.get("group"),
                    [*map(_size, tensors), given.get("src", given.get("group_src")), given.get("dst")],
                )
            return function(*arguments, **keywords)

        return call

    names = [*_COLLECTIVES, "batch_isend_irecv", "send", "recv"]
    with mock.patch.multiple(dist, **{name: recorded(name, getattr(dist, name)) for name in names}):
        yield calls


def _match_transfers(rank, current, waiting):
    """Pair this rank's open sends with its peers' open receives. Returns whether any pair was made."""
    moved = False
    for send in [each for each in waiting[rank] if each.is_send]:
        receives = [each for each in waiting[send.peer] if not each.is_send and each.peer == rank]
        if receives and current[send.peer].group == current[rank].group:
            assert receives[0].size == send.size, f"Rank {rank} sends {send.size}, but {receives[0].size} is awaited"
            waiting[rank].remove(send)
            waiting[send.peer].remove(receives[0])
            moved = True
    return moved


def play(calls_by_rank):
    """Raise an AssertionError if these calls would hang under NCCL, or pair the wrong tensors."""
    plans = [iter(calls) for calls in calls_by_rank]
    current, waiting, connected = [None] * len(plans), [[] for _ in plans], set()

    def advance(rank):
        call = current[rank] = next(plans[rank], None)
        if call and call.name == "transfers":
            assert call.group in connected or len(call.ranks) == 2, "A group's first call leaves out some of its ranks"
            waiting[rank] = list(call.arguments)

    for rank in range(len(plans)):
        advance(rank)
    moved = True
    while moved:
        moved = False
        for rank, call in enumerate(current):
            if call and call.name == "transfers":
                moved |= _match_transfers(rank, current, waiting)
                if not waiting[rank]:
                    advance(rank)
                    moved = True
            elif call and all(current[other] == call for other in call.ranks):
                connected.add(call.group)
                for other in call.ranks:
                    advance(other)
                moved = True
    stuck = {rank: call for rank, call in enumerate(current) if call}
    assert not stuck, f"Under NCCL these ranks would deadlock: {stuck}"
