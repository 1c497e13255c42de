from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raynmt.data.curriculum.windows import Shards, Window, WindowPlan

plans = st.builds(
    lambda groups, seed, pairs: WindowPlan(Shards(tuple(10 * n for n in groups), tuple(groups)), seed, pairs, 1),
    st.lists(st.integers(1, 12), min_size=1, max_size=15),
    st.integers(0, 99),
    st.integers(1, 300),
)


def groups_of(plan, window):
    return [(shard, group) for shard, groups in plan.row_groups(window) for group in groups]


@given(plans, st.floats(0, 1), st.integers(0, 5))
def test_a_cycle_holds_each_eligible_group_once_and_no_other(plan, competence, cycle):
    pool = plan.pool_for(competence)
    assert pool == 1 or plan.competence(Window(0, pool)) <= competence
    length = plan.cycle(pool)
    seen = [group for slot in range(length) for group in groups_of(plan, Window(cycle * length + slot, pool))]
    assert sorted(seen) == [(shard, group) for shard in range(pool) for group in range(plan.shards.groups[shard])]


@given(plans, st.integers(0, 50))
def test_a_window_draws_on_each_shard_in_proportion(plan, index):
    drawn = Counter(shard for shard, _ in groups_of(plan, Window(index, plan.full_pool)))
    assert all(abs(drawn[shard] - n / plan.cycle(plan.full_pool)) <= 1 for shard, n in enumerate(plan.shards.groups))


@given(plans, st.integers(0, 50))
def test_full_competence_begins_with_a_whole_epoch(plan, index):
    first = plan.after(Window(index, 0), plan.full_pool)
    assert first.index > index
    assert first.index % plan.cycle(plan.full_pool) == 0


def test_in_any_one_window_all_eligible_groups_are_equally_likely():
    shards, seen = Shards((10, 70, 30, 50, 90), (1, 7, 3, 5, 9)), Counter()
    for seed in range(2000):
        seen.update(groups_of(WindowPlan(shards, seed, 40, 1), Window(2, 4)))
    assert np.array(list(seen.values())) / 2000 == pytest.approx([0.25] * 16, abs=0.035)


@pytest.mark.parametrize("pairs", [10**6, 10**8])
@pytest.mark.parametrize(("pool", "expected"), [(30, 5000), (100, 40_000)])
def test_a_windows_size_does_not_follow_the_corpus(pairs, pool, expected):
    plan = WindowPlan(Shards((pairs // 100,) * 100, (pairs // 100 // 250,) * 100), 1, 5000, 1)
    assert 250 * len(groups_of(plan, Window(3, pool))) == pytest.approx(expected, rel=0.1)
