"""The channel between the actors and the command, which holds the monitor."""

import logging
import time
from collections import Counter
from typing import Any

import ray

from raynmt.training.events import Event, Progress, Stop

_PROGRESS_SECONDS = 0.25


@ray.remote(num_cpus=0)
class Mailbox:
    """Holds events, log records, errors and the controller's handle until the command collects them."""

    def __init__(self) -> None:
        self._letters: list[Any] = []
        self._stop: Stop | None = None
        self._in_hand = False
        self._arrivals: Counter[str] = Counter()

    def arrive(self, node: str) -> int:
        """How many actors came before on this node. Ray Train's local rank mixes up nodes that share an address."""
        self._arrivals[node] += 1
        return self._arrivals[node] - 1

    def post(self, letter: Any) -> Stop | None:
        self._letters.append(letter)
        return self._stop

    def collect(self, stop: Stop | None) -> list[Any]:
        """Coming back for more says that the last letters are dealt with."""
        letters, self._letters, self._stop = self._letters, [], stop
        self._in_hand = bool(letters)
        return letters

    def is_settled(self) -> bool:
        return not self._letters and not self._in_hand


class MailLog(logging.Handler):
    """Forwards an actor's log to the command."""

    def __init__(self, mailbox: Any) -> None:
        super().__init__()
        self._mailbox = mailbox

    def emit(self, record: logging.LogRecord) -> None:
        fields = {"name": record.name, "levelno": record.levelno, "levelname": record.levelname}
        self._mailbox.post.remote(logging.makeLogRecord(fields | {"msg": record.getMessage()}))


class MailChannel:
    """An actor's `training.events.Channel`. A step never waits for it."""

    def __init__(self, mailbox: Any) -> None:
        self._mailbox = mailbox
        self._receipt: Any = None
        self._stop: Stop | None = None
        self._last_progress = 0.0

    def send(self, event: Event) -> None:
        if isinstance(event, Progress):
            if time.monotonic() - self._last_progress < _PROGRESS_SECONDS:
                return
            self._last_progress = time.monotonic()
        receipt = self._mailbox.post.remote(event)
        self._receipt = self._receipt or receipt

    def flush(self) -> None:
        while not ray.get(self._mailbox.is_settled.remote()):
            time.sleep(0.02)

    def stop_request(self) -> Stop | None:
        if self._receipt and ray.wait([self._receipt], timeout=0)[0]:
            self._stop, self._receipt = self._stop or ray.get(self._receipt), None
        return self._stop
