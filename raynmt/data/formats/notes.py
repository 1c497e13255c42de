"""The readers' log, which says how each file was understood, and stays short however many files there are."""

import contextlib
import logging
from collections import Counter
from collections.abc import Iterator

log = logging.getLogger("raynmt.data.formats")
_SHOWN = 3  # Of the notes of one kind.


def list_counts(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.items() if count)


class _Limit(logging.Filter):
    """Holds back all but the first notes of each kind. Notes are of one kind if they have the same template."""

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
def _limited(shown: int) -> Iterator[_Limit]:
    log.filters.insert(0, limit := _Limit(shown))
    try:
        yield limit
    finally:
        log.removeFilter(limit)


@contextlib.contextmanager
def summarized() -> Iterator[None]:
    """Show the first few notes of each kind, and then one line for all the rest of that kind."""
    with _limited(_SHOWN) as limit:
        yield
    for first, *rest in limit.held_back.values():
        passed_over = Counter[str]()
        for record in (first, *rest):
            passed_over.update(getattr(record, "passed_over", None))
        if not rest:
            log.handle(first)
        elif passed_over.total():
            log.warning("%d more files: passed over %s", len(rest) + 1, list_counts(passed_over))
        else:
            log.log(first.levelno, "%s (and %d more like it)", first.getMessage(), len(rest))


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    with _limited(0):
        yield
