"""The leader's endless stream of batches. The next window loads while this one is trained on."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raynmt.config.schema import Config
from raynmt.corpus.prepared import PreparedCorpus, to_pairs
from raynmt.corpus.vocabulary import Subwords
from raynmt.curriculum.batching import Batch, Pairs, bucket, split_subwords
from raynmt.curriculum.competence import sentence_weights
from raynmt.curriculum.windows import Selection, Window, WindowPlan
from raynmt.storage import Location

Reader = Callable[[Location, Selection], pa.Table]
"""`corpus.prepared.read_window`, or the same on Ray Data."""

_FEWEST_BATCHES = 4  # In the first pool, and in a window.
_FEWEST_WINDOWS = 25  # In a run, so that competence can move in a short one.


@dataclass
class Position:
    """All that the stream needs to go on: this window, the next one, and the batches taken from this one."""

    window_pairs: int
    window: Window
    coming: Window | None = None
    offset: int = 0


@dataclass(frozen=True)
class Draw:
    batch: Batch
    competence: float
    max_difficulty: float


class Stream:
    def __init__(self, corpus: PreparedCorpus, config: Config, read: Reader, position: Position | None) -> None:
        self._config, self._read, self._weights = config, read, corpus.weights
        train, curriculum, manifest = config.train, config.curriculum, corpus.manifest
        self._folder = corpus.ranking_folder(curriculum.measure)
        batch_pairs = train.batch_sentences or train.batch_tokens * manifest.train_pairs / manifest.target_tokens
        run_steps = [train.max_steps, train.max_epochs and train.max_epochs * corpus.epoch_pairs / batch_pairs]
        steps = min([curriculum.window, *(max(_FEWEST_BATCHES, each / _FEWEST_WINDOWS) for each in run_steps if each)])
        window_pairs = position.window_pairs if position else max(1, round(steps * batch_pairs))
        self.plan = WindowPlan(
            corpus.shards(curriculum.measure), train.seed, window_pairs, round(_FEWEST_BATCHES * batch_pairs)
        )
        first = self.plan.pool_for(1.0 if curriculum.competence == "none" else curriculum.c0)
        self.position = position or Position(window_pairs, Window(0, first))

        sides = (corpus.vocabularies.source, corpus.vocabularies.target) if train.subword_sampling else ()
        self._halves = [side.halves() for side in sides if isinstance(side, Subwords)]
        self._loader = ThreadPoolExecutor(1, thread_name_prefix="window")
        self._loading: dict[Window, Future[tuple[Pairs | None, list[np.ndarray]]]] = {}
        self._last_read: tuple[Selection, Pairs] | None = None

    @property
    def competence(self) -> float:
        return self.plan.competence(self.position.window)

    def _load(self, window: Window) -> tuple[Pairs | None, list[np.ndarray]]:
        selection, train = self.plan.select(window), self._config.train
        if not selection:
            return None, []
        if self._last_read is None or self._last_read[0] != selection:
            self._last_read = selection, to_pairs(self._read(self._folder, selection))
        pairs, rng = self._last_read[1], np.random.default_rng([train.seed, window.index, window.pool, 1])
        if self._halves:
            source = split_subwords(pairs.source, self._halves[0], train.subword_sampling, rng)
            target = split_subwords(pairs.target, self._halves[1], train.subword_sampling, rng)
            pairs = Pairs(source, target, pairs.cdf, pairs.corpus)
        batches = []
        for _ in range(self.plan.passes(window)):
            batches += bucket(pairs, self._weights, train.batch_tokens, train.batch_sentences, rng)
        return pairs, batches

    def _request(self, window: Window) -> Future[tuple[Pairs | None, list[np.ndarray]]]:
        if window not in self._loading:
            self._loading[window] = self._loader.submit(self._load, window)
        return self._loading[window]

    def _move_to(self, window: Window) -> None:
        self._loading = {window: self._request(window)}
        self.position.window, self.position.coming, self.position.offset = window, None, 0

    def open_fully(self) -> None:
        """Leave this window for one at full competence."""
        self._move_to(self.plan.after(self.position.window, self.plan.whole))

    def draw(self, competence_in: Callable[[int], float]) -> Draw:
        """The next batch. At each window's start, `competence_in` is asked for the competence that many steps on."""
        position = self.position
        while True:
            pairs, batches = self._request(position.window).result()
            if position.coming is None:
                pool = position.window.pool
                if pool < self.plan.whole:
                    pool = max(pool, self.plan.pool_for(competence_in(len(batches))))
                position.coming = self.plan.after(position.window, pool)
            self._request(position.coming)
            if pairs is not None and position.offset < len(batches):
                break
            self._move_to(position.coming)
        rows = batches[position.offset]
        position.offset += 1
        weights = sentence_weights(pairs.cdf[rows], self.competence, self._config.curriculum.lambda_w)
        batch = Batch(pairs.source.take(rows), pairs.target.take(rows), weights)
        return Draw(batch, self.competence, float(pairs.cdf[rows].max()))

    def close(self) -> None:
        self._loader.shutdown(cancel_futures=True)
