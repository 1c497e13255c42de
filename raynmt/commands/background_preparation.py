"""Preparing a small corpus in a thread of the driver, while its private Ray starts.

Each stage of such a corpus is one task. Starting Ray Data's workers for them would take longer than the tasks.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

from raynmt.commands.prepare import CorpusPlan
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.manifest import RankingIndex
from raynmt.data.preparation.pipeline import Preparation

MAX_PAIRS = 50_000  # No task then takes more than seconds, which is how long Ctrl-C has to wait.
_QUICK_SCORERS = ("lexical", "none")


class BackgroundPreparation:
    """`outcome` is None unless `begin` found the corpus small enough. The caller must call `close`."""

    def __init__(self, plan: CorpusPlan, measure: str) -> None:
        self._plan, self._measure = plan, measure
        self._thread, self._is_cancelled = ThreadPoolExecutor(1, thread_name_prefix="prepare"), threading.Event()
        self.outcome: Future[tuple[PreparedCorpus, RankingIndex]] | None = None

    def begin(self) -> None:
        corpus = self._plan.corpus
        if not isinstance(corpus, Preparation):
            return
        if corpus.input.text.pairs <= MAX_PAIRS and corpus.config.quality.scorer in _QUICK_SCORERS:
            self.outcome = self._thread.submit(self._plan.complete, self._measure, self._map_until_cancelled)

    def _map_until_cancelled(self, task: Callable[[int], None], indices: Sequence[int]) -> None:
        for index in indices:
            if self._is_cancelled.is_set():
                raise CancelledError
            task(index)

    def close(self) -> None:
        """Wait for the task that is running, so that nothing writes to the folder once its lock is released."""
        self._is_cancelled.set()
        self._thread.shutdown()
