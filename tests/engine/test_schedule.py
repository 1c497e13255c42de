"""Plays the schedule under NCCL's rules: no tags, no buffering, and transfers between two ranks in order."""

import itertools

import pytest

from raynmt.engine.layout import Layout
from raynmt.engine.schedule import Backward, Exchange, Forward, Transfer, schedule


def play(layout, plans):
    """Run until nothing can move, and return the ranks that have not finished."""
    plans = [list(plan) for plan in plans]
    posted = [None] * len(plans)  # The transfers of each rank's current exchange that are still open.
    shards = range(layout.stages, layout.ranks_per_replica)
    moved = True
    while moved:
        moved = False
        for rank, plan in enumerate(plans):
            if not plan:
                continue
            if isinstance(plan[0], Exchange):
                if posted[rank] is None:
                    posted[rank], moved = list(plan[0].transfers), True
                for send in [transfer for transfer in posted[rank] if transfer.is_send]:
                    waiting = [t for t in posted[send.peer] or [] if not t.is_send and t.peer == rank]
                    if waiting:
                        assert (waiting[0].is_gradient, waiting[0].micro_batch) == (send.is_gradient, send.micro_batch)
                        posted[rank].remove(send)
                        posted[send.peer].remove(waiting[0])
                        moved = True
                if not posted[rank]:
                    plan.pop(0)
                    posted[rank], moved = None, True
            elif isinstance(plan[0], Forward) and rank in shards:
                if all(plans[other][:1] == plan[:1] for other in shards):  # The loss is a collective.
                    for other in shards:
                        plans[other].pop(0)
                    moved = True
            else:
                plan.pop(0)
                moved = True
    return [rank for rank, plan in enumerate(plans) if plan]


@pytest.mark.parametrize(("stages", "shards"), list(itertools.product(range(1, 6), range(4))))
def test_every_schedule_finishes_and_holds_few_micro_batches(stages, shards):
    layout = Layout(1, stages, shards)
    for count in range(10):
        plans = [schedule(layout, rank, count) for rank in range(layout.ranks_per_replica)]
        assert play(layout, plans) == []
        for rank, plan in enumerate(plans):
            for kind in (Forward, Backward):
                assert [action.micro_batch for action in plan if isinstance(action, kind)] == list(range(count))
            held = list(itertools.accumulate(isinstance(a, Forward) - isinstance(a, Backward) for a in plan))
            assert all(0 <= each <= layout.depth - min(rank, stages) for each in held)


def test_crossing_transfers_deadlock_when_they_are_not_batched():
    layout = Layout(1, 2, 0)

    def unbatched(action):
        return [Exchange((t,)) for t in action.transfers] if isinstance(action, Exchange) else [action]

    plans = [[step for action in schedule(layout, rank, 3) for step in unbatched(action)] for rank in range(2)]
    assert plans[0][1] == Exchange((Transfer(True, False, 0, 1),))
    assert play(layout, plans) == [0, 1]
