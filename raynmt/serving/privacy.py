"""Keeping users' text out of the logs."""

import logging
import re
import threading
import traceback

from raynmt.translation.memory import memory

# The translator and the readers quote the lines that their messages are about. Only the memory has something to tell
# the server's owner, which is that its file can no longer be read.
_LEVELS = {
    logging.getLogger("raynmt.translation"): logging.CRITICAL + 1,
    logging.getLogger("raynmt.data"): logging.CRITICAL + 1,
    memory.log: logging.WARNING,
}


def without_message(error: BaseException) -> str:
    """An exception's type and traceback. Its message, and those of its causes, may quote a request."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    return f"{type(error).__name__}, whose message is left out, at:\n{frames.rstrip()}"


def _drop_arguments(record: logging.LogRecord) -> bool:
    record.msg, record.args = re.sub(r" ?%[a-z]", "", str(record.msg)), None
    return True


class _Silence:
    """A logger's level holds for the whole process, which may run several servers. The last to finish restores it."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._levels_before: dict[logging.Logger, int] = {}

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._levels_before = {logger: logger.level for logger in _LEVELS}
                memory.log.addFilter(_drop_arguments)
                for logger, level in _LEVELS.items():
                    logger.setLevel(level)

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                memory.log.removeFilter(_drop_arguments)
                for logger, level in self._levels_before.items():
                    logger.setLevel(level)


NO_TEXT_IN_LOGS = _Silence()
"""The context in which the translator runs."""
