"""Detecting a hang where no gloo call would time out: in a run of one actor, and under NCCL."""

import contextlib
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from datetime import timedelta

from raynmt.errors import TrainingError
from raynmt.storage.location import Location
from raynmt.training import last_error

log = logging.getLogger(__name__)
_POLL_SECONDS = 0.2
_LONGEST_POLL_SECONDS = 2.0  # A longer interval means that the whole process was suspended, as by Ctrl-Z.
_UNWINDING_SECONDS = 30

Allow = Callable[[timedelta], object]
"""Resets a time-out. Its argument is the time allowed until the next call."""


def hang_error(waiting_role: str | None = None) -> TrainingError:
    """`waiting_role` is that of the actor whose wait timed out. It is None if the run has a single actor."""
    cause = f"{waiting_role} timed out waiting for it" if waiting_role else "the only one did not finish in time"
    return TrainingError(
        f"An actor hangs: {cause}. If it is only slow, raise parallel.timeout_minutes "
        "or parallel.validation_timeout_minutes. The same command resumes from the last checkpoint."
    )


class Countdown:
    """Counts only the time in which it is polled, so that a process which was suspended does not seem to have hung."""

    def __init__(self, allowed: timedelta) -> None:
        self._polled_at, self._seconds = time.monotonic(), 0.0
        self.allow(allowed)

    def allow(self, allowed: timedelta) -> None:
        self._deadline = self._seconds + allowed.total_seconds()

    def has_run_out(self) -> bool:
        before, self._polled_at = self._polled_at, time.monotonic()
        self._seconds += min(self._polled_at - before, _LONGEST_POLL_SECONDS)
        return self._seconds > self._deadline


class Watchdog(Countdown):
    """Calls `on_hang`, in a thread of its own, if the time that was last allowed runs out inside the `with` block."""

    def __init__(self, allowed: timedelta, on_hang: Callable[[], object]) -> None:
        super().__init__(allowed)
        self._on_hang = on_hang
        self.ended, self.has_fired = threading.Event(), False

    def _watch(self) -> None:
        while not self.ended.wait(_POLL_SECONDS):
            if self.has_run_out():
                self.has_fired = True
                self._on_hang()
                return

    def __enter__(self) -> "Watchdog":
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.ended.set()
        self._thread.join()


@contextlib.contextmanager
def watching_this_thread(allowed: timedelta, run_folder: Location, is_ray_worker: bool) -> Iterator[Allow]:
    """Raise `hang_error` in the block when its time runs out. This is for an actor that runs in the driver.

    Only the main thread can be interrupted, and not inside native code, such as a wait for the GPU. If the block does
    not unwind in time, the process exits, unless the block is on a side thread of the user's own program.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    can_interrupt, thread = is_main_thread and hasattr(signal, "pthread_kill"), threading.get_ident()

    def raise_if_late(*_: object) -> None:
        if watchdog.has_fired and not watchdog.ended.is_set():
            raise hang_error()

    def allow(allowed: timedelta) -> None:
        raise_if_late()
        watchdog.allow(allowed)

    def on_hang() -> None:
        if can_interrupt:
            signal.pthread_kill(thread, signal.SIGUSR2)
        if watchdog.ended.wait(_UNWINDING_SECONDS):
            return
        log.error("%s", hang_error())
        # The disk may be what hangs, so the record gets a thread and a time limit.
        recorder = threading.Thread(target=last_error.record, args=(run_folder, str(hang_error())), daemon=True)
        recorder.start()
        recorder.join(_UNWINDING_SECONDS)
        if is_main_thread or is_ray_worker:
            os._exit(TrainingError.exit_code)

    watchdog = Watchdog(allowed, on_hang)
    with contextlib.ExitStack() as stack:
        if can_interrupt:
            stack.callback(signal.signal, signal.SIGUSR2, signal.signal(signal.SIGUSR2, raise_if_late))
        stack.enter_context(watchdog)
        yield allow
