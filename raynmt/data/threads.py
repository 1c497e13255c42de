"""Threads within one task of `prepare`, for work in NumPy, Arrow or SentencePiece, which release the GIL.

A task on Ray has reserved one core, and gets no threads. A caller that has the machine to itself may allow them.
"""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_threads = ContextVar("threads", default=1)
_cancellation = ContextVar[threading.Event | None]("cancellation", default=None)


@contextlib.contextmanager
def allowing_threads(count: int, cancellation: threading.Event) -> Iterator[None]:
    """The tasks that this thread runs in the block may use `count` threads, and give up once `cancellation` is set."""
    with contextlib.ExitStack() as stack:
        stack.callback(_threads.reset, _threads.set(count))
        stack.callback(_cancellation.reset, _cancellation.set(cancellation))
        yield


def stop_if_cancelled() -> None:
    """A long task calls this now and then. It is run again from its start when the preparation resumes."""
    if (cancellation := _cancellation.get()) and cancellation.is_set():
        raise CancelledError


def map_in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """The results in the order of `items`, however many threads computed them."""
    pool, results = ThreadPoolExecutor(threads := _threads.get(), "task"), []
    try:
        for result in (pool.map if threads > 1 else map)(function, items):
            stop_if_cancelled()
            results.append(result)
    finally:
        pool.shutdown(cancel_futures=True)
    return results
