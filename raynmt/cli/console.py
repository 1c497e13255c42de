"""What a command shows on standard error: its log, and a progress bar."""

from __future__ import annotations

import contextlib
import datetime
import logging
import sys
import time
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from raynmt.training.records import METRIC_NAMES

if TYPE_CHECKING:
    import rich.progress

    from raynmt.data.synthetic.store import TranslationProgress
    from raynmt.training.monitor import Progress

_LINE_SECONDS = 30  # Between progress lines where there is no terminal to draw a bar on.


def duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))


def steps_of_total(step: int, total: int | None, is_estimate: bool) -> str:
    return f"{step:,}" if total is None else f"{step:,} of {'~' if is_estimate else ''}{total:,}"


def _describe_training(progress: Progress) -> str:
    """The most important parts come first, since a narrow terminal truncates the line."""
    forecast, best = progress.forecast, progress.best
    parts = [f"step {steps_of_total(progress.step, forecast.total_steps, forecast.is_estimate)}"]
    if forecast.seconds_left is not None:
        parts.append(f"{duration(forecast.seconds_left)} left")
    parts += [f"epoch {progress.epochs:.2f}", f"loss {progress.loss:.3f}"]
    if best:
        parts.append(f"best {METRIC_NAMES[best.metric]} {best.value:.2f}{'*' if best.is_new else ''}")
    if progress.competence < 1:
        parts.append(f"competence {progress.competence:.2f}")
    if progress.kept_share not in (None, 1):
        parts.append(f"top {progress.kept_share:.1%} of pairs")
    return "  ".join([*parts, f"{progress.tokens_per_second:,.0f} tokens/s"])


def describe(progress: Progress | TranslationProgress) -> str:
    from raynmt.data.synthetic.store import TranslationProgress

    if not isinstance(progress, TranslationProgress):
        return _describe_training(progress)
    left = "" if progress.seconds_left is None else f"  {duration(progress.seconds_left)} left"
    lines = f"{progress.translated:,} of {progress.total:,} lines"
    return f"translated {lines}  {progress.lines_per_second:,.0f} lines/s{left}"


class Display(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._stream = sys.stderr  # Ray's output is diverted later, by replacing sys.stderr.
        self._last_line = time.monotonic() - _LINE_SECONDS

    @cached_property
    def _bar(self) -> rich.progress.Progress:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        columns = BarColumn(bar_width=None), TextColumn("{task.description}", markup=False)
        bar = Progress(
            *columns,
            console=Console(file=self._stream),
            refresh_per_second=2,
            transient=True,
            expand=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        bar.add_task("", total=None)
        bar.start()
        return bar

    def emit(self, record: logging.LogRecord) -> None:
        # A long run must not fail because its terminal or pipe has been closed.
        with contextlib.suppress(OSError):
            self._show(record)

    def _show(self, record: logging.LogRecord) -> None:
        if (progress := getattr(record, "progress", None)) is None:
            self._print(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())
        elif self._stream.isatty():
            total = None if progress.done is None else 1
            self._bar.update(
                self._bar.task_ids[0], description=describe(progress), completed=progress.done, total=total
            )
        elif time.monotonic() - self._last_line >= _LINE_SECONDS:
            self._last_line = time.monotonic()
            self._print(describe(progress))

    def _print(self, line: str) -> None:
        if "_bar" in self.__dict__:
            self._bar.console.print(line, markup=False, highlight=False, emoji=False, soft_wrap=True)
        else:
            print(line, file=self._stream, flush=True)

    def close(self) -> None:
        if bar := self.__dict__.pop("_bar", None):
            bar.stop()
        super().close()


@contextlib.contextmanager
def displaying() -> Iterator[None]:
    logger, display = logging.getLogger("raynmt"), Display()
    logger.setLevel(logging.DEBUG)
    logger.addHandler(display)
    logger.propagate = False
    try:
        yield
    finally:
        logger.propagate = True
        logger.setLevel(logging.NOTSET)
        logger.removeHandler(display)
        display.close()
