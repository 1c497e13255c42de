"""Batching a stream of lines, such as standard input, without waiting for a batch to fill."""

import queue
import threading
from collections.abc import Iterable, Iterator

_MAX_LINES = 2000
_FIRST_LINES = 8  # The first batch is small, so that the first output comes at once.
_PAUSE_SECONDS = 0.02


def batch_stream(lines: Iterable[str]) -> Iterator[list[str]]:
    """Yield batches that grow to a bound, and end early whenever the input pauses."""
    arrivals: queue.Queue[str | Exception | None] = queue.Queue(_MAX_LINES)

    def read() -> None:
        try:
            for line in lines:
                arrivals.put(line)
            arrivals.put(None)
        except Exception as error:
            arrivals.put(error)

    threading.Thread(target=read, daemon=True).start()
    batch: list[str] = []
    size = _FIRST_LINES
    while True:
        try:
            arrival = arrivals.get(timeout=_PAUSE_SECONDS if batch else None)
        except queue.Empty:
            yield batch
            batch = []
            continue
        if not isinstance(arrival, str):
            break
        batch.append(arrival)
        if len(batch) == size:
            yield batch
            batch, size = [], min(_MAX_LINES, 16 * size)
    if batch:
        yield batch
    if arrival is not None:
        raise arrival
