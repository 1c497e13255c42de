"""The channel between the actors and the driver, which is the command's own process."""

import logging
import time
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta

import ray
from ray.actor import ActorHandle

from raynmt.cluster.gpus import on_node
from raynmt.errors import RaynmtError
from raynmt.training.monitor import Event, Progress, Stop

_PROGRESS_SECONDS = 0.25


@dataclass(frozen=True)
class LogMessage:
    """A line of an actor's log."""

    logger: str
    level: int
    text: str


@dataclass(frozen=True)
class FatalError:
    """A failure that a restart cannot fix."""

    error: RaynmtError


@dataclass(frozen=True)
class ControllerStarted:
    """Ray Train's controller is running. The driver needs its handle to abort the workers."""

    controller: ActorHandle


@dataclass(frozen=True)
class Flush:
    """Asks the driver to write the metrics that it has buffered, which it does for a remote run folder."""


@dataclass(frozen=True)
class TimeAllowed:
    """A single actor's heartbeat. The actor counts as hung unless the next one arrives within this time."""

    allowed: timedelta


Message = Event | LogMessage | FatalError | ControllerStarted | Flush | TimeAllowed


class Mailbox:
    """A Ray actor that queues messages for the driver, and holds the driver's request to stop."""

    def __init__(self) -> None:
        self._queue: list[Message] = []
        self._unacknowledged = False
        self._stop: Stop | None = None
        self._actors_per_node: Counter[str] = Counter()

    def claim_local_rank(self, node: str) -> int:
        """Number the actors of one node from 0. Ray Train's local rank mixes up nodes that share an address."""
        local_rank = self._actors_per_node[node]
        self._actors_per_node[node] += 1
        return local_rank

    def send(self, message: Message) -> Stop | None:
        """Queue a message. The reply is the driver's request to stop, if it has made one."""
        self._queue.append(message)
        return self._stop

    def receive(self, stop: Stop | None) -> list[Message]:
        """Take the queued messages. Each call also acknowledges that those of the previous call were handled."""
        messages, self._queue = self._queue, []
        self._unacknowledged = bool(messages)
        self._stop = stop
        return messages

    def is_flushed(self) -> bool:
        """Whether the driver has handled every message."""
        return not self._queue and not self._unacknowledged


def start_mailbox() -> ActorHandle:
    """Start a `Mailbox` on the driver's node, where it outlives any worker's node."""
    driver_node = on_node(ray.get_runtime_context().get_node_id())
    return ray.remote(num_cpus=0, scheduling_strategy=driver_node)(Mailbox).remote()


class MailboxLogHandler(logging.Handler):
    """Forwards an actor's log to the driver."""

    def __init__(self, mailbox: ActorHandle) -> None:
        super().__init__()
        self._mailbox = mailbox

    def emit(self, record: logging.LogRecord) -> None:
        self._mailbox.send.remote(LogMessage(record.name, record.levelno, record.getMessage()))


class MailboxTimer:
    """A `hangs.Allow` that leaves the time-out to the driver. It sends at most a few heartbeats a second."""

    def __init__(self, mailbox: ActorHandle) -> None:
        self._mailbox = mailbox
        self._sent: timedelta | None = None
        self._sent_at = 0.0

    def __call__(self, allowed: timedelta) -> None:
        if allowed != self._sent or time.monotonic() - self._sent_at > _PROGRESS_SECONDS:
            self._sent, self._sent_at = allowed, time.monotonic()
            self._mailbox.send.remote(TimeAllowed(allowed + timedelta(seconds=_PROGRESS_SECONDS)))


class MailboxChannel:
    """An actor's `training.events.Channel`. Only `flush` blocks, so a training step never waits for the driver."""

    def __init__(self, mailbox: ActorHandle) -> None:
        self._mailbox = mailbox
        self._pending_reply: ray.ObjectRef | None = None
        self._stop: Stop | None = None
        self._last_progress = 0.0

    def send(self, event: Event) -> None:
        if isinstance(event, Progress):
            if time.monotonic() - self._last_progress < _PROGRESS_SECONDS:
                return
            self._last_progress = time.monotonic()
        reply = self._mailbox.send.remote(event)
        if self._pending_reply is None:
            self._pending_reply = reply

    def flush(self) -> None:
        self._mailbox.send.remote(Flush())
        while not ray.get(self._mailbox.is_flushed.remote()):
            time.sleep(0.02)

    def stop_request(self) -> Stop | None:
        if self._stop is None and self._pending_reply is not None:
            ready, _ = ray.wait([self._pending_reply], timeout=0)
            if ready:
                self._stop = ray.get(self._pending_reply)
                self._pending_reply = None
        return self._stop
