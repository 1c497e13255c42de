"""The signals that ask a run to save and stop: Ctrl-C, SIGTERM, and SIGUSR1, a scheduler's usual warning."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

WARNING = getattr(signal, "SIGUSR1", None)  # Windows has none.


@contextlib.contextmanager
def stopping_gracefully(request_stop: Callable[[], object]) -> Iterator[None]:
    """Call `request_stop` on such a signal in the block. A second Ctrl-C or SIGTERM raises KeyboardInterrupt.

    SIGUSR1 does not count towards those two, since a scheduler follows its warning with SIGTERM. A program that has
    a use of its own for SIGUSR1 keeps it.
    """
    received: set[int] = set()

    def handle(number: int, _: object) -> None:
        if number != WARNING and received - {WARNING}:
            raise KeyboardInterrupt
        received.add(number)
        request_stop()

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            numbers = [signal.SIGINT, signal.SIGTERM]
            if WARNING and signal.getsignal(WARNING) in (signal.SIG_DFL, signal.default_int_handler):
                numbers.append(WARNING)
            for number in numbers:
                stack.callback(signal.signal, number, signal.signal(number, handle))
        yield


@contextlib.contextmanager
def shielding_children() -> Iterator[None]:
    """Processes that this thread starts in the block never receive SIGTERM or SIGUSR1, and nor do their descendants.

    A scheduler may signal every process of a job. Ray's would exit at once, and take the actors with them before
    those could save. A signal mask is inherited, and unlike SIG_IGN it outlasts the handlers that Ray installs.
    """
    if not hasattr(signal, "pthread_sigmask"):  # Windows.
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGUSR1})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
