"""Plays the schedule under NCCL's rules: no tags, no buffering, and transfers between two ranks in order."""

import itertools

import pytest

from raynmt.parallel.layout import Layout
from raynmt.parallel.schedule import Backward, Exchange, Forward, Transfer, schedule


def play(layout, plans):
    """Run until nothing can move, and return the seats that have not finished."""
    plans = [list(plan) for plan in plans]
    posted = [None] * len(plans)  # The transfers of each seat's current exchange that are still open.
    shards = range(layout.stages, layout.ranks_per_replica)
    moved = True
    while moved:
        moved = False
        for seat, plan in enumerate(plans):
            if not plan:
                continue
            if isinstance(plan[0], Exchange):
                if posted[seat] is None:
                    posted[seat], moved = list(plan[0].transfers), True
                for send in [transfer for transfer in posted[seat] if transfer.sending]:
                    waiting = [t for t in posted[send.peer] or [] if not t.sending and t.peer == seat]
                    if waiting:
                        assert (waiting[0].gradient, waiting[0].micro) == (send.gradient, send.micro)
                        posted[seat].remove(send)
                        posted[send.peer].remove(waiting[0])
                        moved = True
                if not posted[seat]:
                    posted[seat], moved = None, bool(plan.pop(0))
            elif isinstance(plan[0], Forward) and seat in shards:
                if all(plans[other][:1] == plan[:1] for other in shards):  # The loss is a collective.
                    moved = all([plans[other].pop(0) for other in shards])  # noqa: C419
            else:
                moved = bool(plan.pop(0))
    return [seat for seat, plan in enumerate(plans) if plan]


@pytest.mark.parametrize(("stages", "shards"), list(itertools.product(range(1, 6), range(4))))
def test_every_schedule_finishes_and_holds_few_micro_batches(stages, shards):
    layout = Layout(1, stages, shards)
    for count in range(10):
        plans = [schedule(layout, seat, count) for seat in range(layout.ranks_per_replica)]
        assert play(layout, plans) == []
        for seat, plan in enumerate(plans):
            for kind in (Forward, Backward):
                assert [action.micro for action in plan if isinstance(action, kind)] == list(range(count))
            held = list(itertools.accumulate(isinstance(a, Forward) - isinstance(a, Backward) for a in plan))
            assert all(0 <= each <= layout.depth - min(seat, stages) for each in held)


def test_crossing_transfers_deadlock_when_they_are_not_batched():
    layout = Layout(1, 2, 0)

    def unbatched(action):
        return [Exchange((t,)) for t in action.transfers] if isinstance(action, Exchange) else [action]

    plans = [[step for action in schedule(layout, seat, 3) for step in unbatched(action)] for seat in range(2)]
    assert plans[0][1] == Exchange((Transfer(True, False, 0, 1),))
    assert play(layout, plans) == [0, 1]
