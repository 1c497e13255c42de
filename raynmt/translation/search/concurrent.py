"""Searching two batches at once on a CPU, each with half of torch's threads.

Much of a small model's search is single-threaded bookkeeping. Meanwhile another batch can use the idle cores.
"""

import bisect
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch

from raynmt.engine.batching import group_by_length

Item = TypeVar("Item")
Result = TypeVar("Result")
CONCURRENT_BATCHES = 2


def even_groups(lengths: np.ndarray, limit: int, max_rows: int) -> list[np.ndarray]:
    """`group_by_length`, with the limit lowered, by at most two thirds, so that each thread gets as much work."""

    def count(limit: int) -> int:
        return len(group_by_length(lengths, limit, max_rows))

    wanted, limits = count(limit) + -count(limit) % CONCURRENT_BATCHES, range(limit // 3, limit)
    lowest = limits.start + bisect.bisect_left(limits, True, key=lambda each: count(each) <= wanted)
    return group_by_length(lengths, lowest, max_rows)


def map_concurrently(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    threads = torch.get_num_threads()
    if min(threads, len(items)) < CONCURRENT_BATCHES:
        return list(map(function, items))
    pool = ThreadPoolExecutor(
        CONCURRENT_BATCHES, "search", initializer=_use_threads, initargs=(threads // CONCURRENT_BATCHES,)
    )
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # Threads that start later take the last value that any thread set.


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # torch gives a thread its first value at its first such call, over any that was set.
    torch.set_num_threads(count)
