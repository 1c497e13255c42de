"""Preparing a small corpus in threads of the driver, while its private Ray starts.

Each stage of such a corpus is a task or two. Ray Data's workers would take seconds to start, and then leave cores idle.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import pyarrow as pa

from raynmt.commands.prepare import CorpusPlan
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.manifest import RankingIndex
from raynmt.data.parts import PART_PAIRS
from raynmt.data.preparation.pipeline import Preparation
from raynmt.data.threads import allowing_threads, stop_if_cancelled
from raynmt.devices.allocator import release_freed_memory
from raynmt.devices.limits import usable_cpus

MAX_PAIRS = 2 * PART_PAIRS
_MAX_THREADS = 4  # Each holds the arrays of its own chunk, and more would mostly wait for the GIL.
_QUICK_SCORERS = ("lexical", "none")


def _in_turn_until_cancelled(task: Callable[[int], None], indices: Sequence[int]) -> None:
    for index in indices:
        stop_if_cancelled()
        task(index)


class BackgroundPreparation:
    """`outcome` is None unless `begin` found that this `takes_corpus`. The caller must call `close`."""

    def __init__(self, plan: CorpusPlan, measure: str) -> None:
        self._plan, self._measure = plan, measure
        self._thread, self._is_cancelled = ThreadPoolExecutor(1, thread_name_prefix="prepare"), threading.Event()
        self.outcome: Future[tuple[PreparedCorpus, RankingIndex]] | None = None

    @property
    def takes_corpus(self) -> bool:
        corpus = self._plan.corpus
        if not isinstance(corpus, Preparation):
            return False
        return corpus.input.text.pairs <= MAX_PAIRS and corpus.config.quality.scorer in _QUICK_SCORERS

    def begin(self) -> None:
        if self.takes_corpus:
            self.outcome = self._thread.submit(self._complete)

    def _complete(self) -> tuple[PreparedCorpus, RankingIndex]:
        with allowing_threads(min(_MAX_THREADS, usable_cpus()), self._is_cancelled):
            outcome = self._plan.complete(self._measure, _in_turn_until_cancelled)
        pa.default_memory_pool().release_unused()  # This process lives as long as the run.
        release_freed_memory()
        return outcome

    def close(self) -> None:
        """Wait until the running task has stopped, so that nothing writes to the folder once its lock is released."""
        self._is_cancelled.set()
        self._thread.shutdown()
