"""`on_ranks` plays every test's real calls under NCCL's rules. These show that it catches what gloo lets pass."""

import pytest
import torch
import torch.distributed as dist

from raynmt.engine.layout import Layout
from tests.support.nccl_rules import Call, Transfer, play
from tests.support.ranks import on_ranks


def sum_on_two_groups_in_either_order(mesh):
    groups = [dist.new_group(), dist.new_group()]
    for request in [dist.all_reduce(torch.ones(1), group=x, async_op=True) for x in groups[:: 1 - 2 * mesh.rank]]:
        request.wait()


def send_before_receiving(mesh):
    batches = [[dist.P2POp(operation, torch.ones(1), 1 - mesh.rank)] for operation in (dist.isend, dist.irecv)]
    for (request,) in [dist.batch_isend_irecv(batch) for batch in batches]:
        request.wait()


def pair_by_tags(mesh):
    sizes, operation = ([1, 2], dist.isend) if mesh.rank == 0 else ([2, 1], dist.irecv)
    for request in dist.batch_isend_irecv([dist.P2POp(operation, torch.ones(n), 1 - mesh.rank, tag=n) for n in sizes]):
        request.wait()


def gather_from_another_ranks_segment(mesh):
    whole = torch.ones(2)
    dist.all_gather_single(whole, whole.chunk(2)[1 - mesh.rank])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (sum_on_two_groups_in_either_order, "would deadlock"),
        (send_before_receiving, "would deadlock"),
        (pair_by_tags, r"Rank 0 sends \(1, "),
        (gather_from_another_ranks_segment, "another rank's segment"),
    ],
)
def test_what_works_on_gloo_alone_is_caught(fault, message):
    with pytest.raises(AssertionError, match=message):
        on_ranks(Layout(2), fault)


def test_a_group_of_three_cannot_begin_with_a_transfer_between_two():
    send, receive = (Call("transfers", "all", (0, 1, 2), (Transfer(rank == 0, 1 - rank, 1),)) for rank in (0, 1))
    first = Call("all_reduce", "all", (0, 1, 2), ())
    play([[first, send], [first, receive], [first]])
    with pytest.raises(AssertionError, match="first call"):
        play([[send], [receive], []])
