"""The readers' log, which says how each file was interpreted. Repeated messages are summarised, to keep it short."""

import contextlib
import logging
from collections import Counter
from collections.abc import Iterator

log = logging.getLogger("raynmt.data.formats")
_SHOWN = 3  # How many messages of one kind are shown in full.


def list_counts(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.items() if count)


class _RepeatFilter(logging.Filter):
    """Holds back all but the first few messages that have the same format string."""

    def __init__(self, shown: int) -> None:
        super().__init__()
        self.held_back: dict[object, list[logging.LogRecord]] = {}
        self._shown, self._seen = shown, Counter[object]()

    def filter(self, record: logging.LogRecord) -> bool:
        self._seen[record.msg] += 1
        if self._seen[record.msg] > self._shown:
            self.held_back.setdefault(record.msg, []).append(record)
        return record.msg not in self.held_back


@contextlib.contextmanager
def _limited(shown: int) -> Iterator[_RepeatFilter]:
    log.filters.insert(0, limit := _RepeatFilter(shown))
    try:
        yield limit
    finally:
        log.removeFilter(limit)


@contextlib.contextmanager
def summarized() -> Iterator[None]:
    """Show the first few messages of each kind, and then one line that sums up the rest of that kind."""
    with _limited(_SHOWN) as limit:
        yield
    for first, *rest in limit.held_back.values():
        skipped = Counter[str]()
        for record in (first, *rest):
            skipped.update(getattr(record, "skipped", None))
        if not rest:
            log.handle(first)
        elif skipped.total():
            log.warning("%d more files: skipped %s", len(rest) + 1, list_counts(skipped))
        else:
            log.log(first.levelno, "%s (and %d more like it)", first.getMessage(), len(rest))


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Show none of the readers' messages, for a trial read of a file that will be read again."""
    with _limited(0):
        yield
