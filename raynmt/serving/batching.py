"""Gathering the jobs of many clients into batches, which one thread translates in turn."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from raynmt.errors import InputError
from raynmt.serving.jobs import Job, Refusal, Result
from raynmt.serving.privacy import without_message

log = logging.getLogger(__name__)

# A batch gets the characters that the last one would have translated in this time, since new requests wait for it.
_BATCH_SECONDS = 2
_MIN_CHARACTERS, _MAX_CHARACTERS = 8000, 128_000
_GATHERING_FRACTION = 0.1  # Of the last batch's time.
_LONGEST_GATHERING = 0.1  # Seconds.

TranslateBatch = Callable[[Sequence[Job]], list[list[Result]]]
"""Gives each job's results. The jobs have one route and the same options."""


@dataclass(frozen=True, eq=False)
class _Waiting:
    """Jobs run in the order of their `turn`. The later parts of a long request let newer requests go first."""

    job: Job
    turn: int
    answer: asyncio.Future[list[Result] | Refusal]


class Batcher:
    """A `Backend`. A job that finds the model idle starts at once, and those that arrive meanwhile share a batch."""

    def __init__(self, translate: TranslateBatch) -> None:
        self._translate, self._thread = translate, ThreadPoolExecutor(1, "translate")
        self._waiting: list[_Waiting] = []
        self._arrival, self._batches = asyncio.Event(), 0
        self._characters_per_second = 0.0
        self._task: asyncio.Task[None] | None = None

    async def __call__(self, job: Job) -> list[Result]:
        waiting = _Waiting(job, self._batches + job.part, asyncio.get_running_loop().create_future())
        self._waiting.append(waiting)
        self._arrival.set()
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._work())
        try:
            answer = await waiting.answer
        finally:
            if waiting in self._waiting:  # Its client has gone.
                self._waiting.remove(waiting)
        if isinstance(answer, Refusal):
            raise answer
        return answer

    def close(self) -> None:
        """Wait for the batch that is being translated."""
        self._thread.shutdown()

    async def _work(self) -> None:
        while self._waiting:
            batch, began = self._take_batch(), time.perf_counter()
            jobs = [each.job for each in batch]
            answers = await asyncio.get_running_loop().run_in_executor(self._thread, self._translate_apart, jobs)
            for waiting, answer in zip(batch, answers, strict=True):
                if not waiting.answer.done():
                    waiting.answer.set_result(answer)
            seconds = time.perf_counter() - began
            self._characters_per_second = sum(job.characters for job in jobs) / seconds
            await self._gather(len(self._waiting) + len(batch), min(_LONGEST_GATHERING, _GATHERING_FRACTION * seconds))

    async def _gather(self, jobs: int, seconds: float) -> None:
        """Give the clients that were just answered a moment to send their next requests.

        They would otherwise miss the next batch, and the clients would take turns in two batches of half the size.
        """
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while len(self._waiting) < jobs:
                    self._arrival.clear()
                    await self._arrival.wait()

    def _take_batch(self) -> list[_Waiting]:
        limit = min(max(_MIN_CHARACTERS, _BATCH_SECONDS * self._characters_per_second), _MAX_CHARACTERS)
        first, *others = sorted(self._waiting, key=lambda waiting: waiting.turn)
        batch, characters, self._waiting = [first], first.job.characters, []
        for waiting in others:
            is_alike = (waiting.job.route, waiting.job.options) == (first.job.route, first.job.options)
            if is_alike and characters + waiting.job.characters <= limit:
                batch.append(waiting)
                characters += waiting.job.characters
            else:
                self._waiting.append(waiting)
        self._batches += 1
        return batch

    def _translate_apart(self, jobs: Sequence[Job]) -> list[list[Result] | Refusal]:
        """Each job's results. A batch that fails is halved until the jobs that cause it are alone."""
        try:
            return list(self._translate(jobs))
        except Exception as error:
            if len(jobs) == 1:
                return [_refusal_for(error)]
        half = len(jobs) // 2
        return self._translate_apart(jobs[:half]) + self._translate_apart(jobs[half:])


def _refusal_for(error: Exception) -> Refusal:
    if isinstance(error, InputError):
        return Refusal(400, str(error))
    log.error("A translation failed with %s", without_message(error))
    return Refusal(500, "The translation failed. The server's log says where.")
