"""The leader's endless stream of batches. The next window is prefetched while the current one is trained on."""

import dataclasses
import functools
import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raynmt.config.schema import Config, TrainConfig
from raynmt.data.corpus import PreparedCorpus, to_pairs
from raynmt.data.curriculum.augmentation import add_typos, split_subwords
from raynmt.data.curriculum.batching import Pairs, bucket
from raynmt.data.curriculum.competence import sentence_weights
from raynmt.data.curriculum.data_selection import DataSelection, scheduled_selection
from raynmt.data.curriculum.windows import Cursor, RowGroups, Window, WindowPlan
from raynmt.data.manifest import Manifest
from raynmt.engine.batching import Batch
from raynmt.storage.location import Location

Reader = Callable[[Location, RowGroups], pa.Table]
"""`raynmt.data.corpus.read_window`, or its counterpart on Ray Data."""
Schedule = Callable[[int], float]
"""Given a number of steps from now, returns the schedule's value at that step."""

_MIN_BATCHES = 4  # The first pool, and every window, holds at least this many.
_MIN_WINDOWS = 25  # A run has at least this many, so that competence can rise even in a short run.
MAX_MEAN_COPIES = 4  # How often a pair may appear in one pass over a window, on average.


@dataclass
class Position:
    """The stream's state in a checkpoint: the current window, the `coming` one, and the `offset` in batches.

    `weight_scale` multiplies every corpus's weight. Only their ratios matter to the mix, and weights in the
    thousands would otherwise make a window thousands of times longer than `curriculum.window` asks.
    """

    window_pairs: int
    window: Window
    coming: Window | None = None
    offset: int = 0
    weight_scale: float = 1.0
    shares: tuple[float, ...] = ()
    """Under `data.directions`, each direction's share of the windows to come."""


@dataclass(frozen=True)
class Draw:
    """A batch, with the metrics of the same names.

    `narrowing` is the selection progress, and `kept_share` the selected fraction of all pairs. Both are None if the
    corpus has no scores.
    """

    batch: Batch
    competence: float
    max_difficulty: float
    narrowing: float | None = None
    kept_share: float | None = None


@dataclass(frozen=True)
class LoadedWindow:
    """Each of `batches` is an array of rows of `pairs`. A window may be empty."""

    pairs: Pairs | None
    batches: list[np.ndarray]
    cursors: tuple[Cursor, ...] = ()
    """Under `data.directions`, where each direction goes on in the next window."""


def pairs_per_batch(manifest: Manifest, train: TrainConfig) -> float:
    """On average, among the pairs that were not judged bad."""
    pairs, tokens = manifest.train_pairs - manifest.bad_pairs, manifest.target_tokens - manifest.bad_target_tokens
    return train.batch_sentences or train.batch_tokens * pairs / tokens


def _pairs_per_window(corpus: PreparedCorpus, config: Config, epoch_pairs: float) -> int:
    train, batch_pairs = config.train, pairs_per_batch(corpus.manifest, config.train)
    step_limits = [train.max_steps or math.inf, (train.max_epochs or math.inf) * epoch_pairs / batch_pairs]
    steps = min(config.curriculum.window, max(_MIN_BATCHES, min(step_limits) / _MIN_WINDOWS))
    return max(1, round(steps * batch_pairs))


class Stream:
    """An epoch has `epoch_pairs`: the pairs that are selected in the end, each with its corpus's weight."""

    def __init__(self, corpus: PreparedCorpus, config: Config, read: Reader, position: Position | None) -> None:
        self._config, self._read, self._manifest = config, read, corpus.manifest
        train, curriculum = config.train, config.curriculum
        self._folder = corpus.ranking_folder(curriculum.measure)
        counts = corpus.percentile_counts(curriculum.measure) if corpus.manifest.quality else None
        self._selection = DataSelection(corpus.manifest, config.quality, counts)
        kept_pairs = self._selection.final_pairs()
        self.epoch_pairs = self._count_epoch(corpus.weights * kept_pairs)
        window_pairs = position.window_pairs if position else _pairs_per_window(corpus, config, self.epoch_pairs)
        min_pool_pairs = round(_MIN_BATCHES * pairs_per_batch(corpus.manifest, train))
        for_all_pairs = WindowPlan(corpus.shards(curriculum.measure), train.seed, window_pairs, min_pool_pairs)
        self._plan_at = functools.cache(functools.partial(self._make_plan, for_all_pairs))
        if position is None:
            self._selection.warn_of_ties()
            keeps_all = kept_pairs.sum() == corpus.manifest.train_pairs
            plan = self._plan_at(1.0 if keeps_all else scheduled_selection(config.quality, 0.0))
            first_pool = plan.pool_for(1.0 if curriculum.competence == "none" else curriculum.c0)
            mean_weight = self.epoch_pairs / int(kept_pairs.sum())
            scale = min(1.0, MAX_MEAN_COPIES / mean_weight)
            position = Position(window_pairs, Window(0, first_pool, plan.selection_progress), weight_scale=scale)
        self.position, self._weights = position, corpus.weights * position.weight_scale

        self._vocabularies = corpus.vocabularies
        self._loader = ThreadPoolExecutor(1, thread_name_prefix="window")
        self._loading: dict[Window, Future[LoadedWindow]] = {}
        self._last_read: tuple[RowGroups, pa.Table] | None = None

    def _count_epoch(self, weighted_pairs: np.ndarray) -> float:
        """`weighted_pairs` is [corpora]."""
        return float(sum(weighted_pairs))

    def _make_plan(self, for_all_pairs: WindowPlan, selection_progress: float) -> WindowPlan:
        return self._selection.restrict(for_all_pairs, selection_progress)

    @property
    def plan(self) -> WindowPlan:
        return self._plan_at(self.selection_progress)

    @property
    def competence(self) -> float:
        return self.plan.competence(self.position.window)

    @property
    def selection_progress(self) -> float:
        return self.position.window.narrowing

    @property
    def is_past_curriculum(self) -> bool:
        """Whether the competence is full and data selection has ended, so that the training data no longer changes."""
        return self.competence == 1 and self.selection_progress == 1

    def _load(self, window: Window) -> LoadedWindow:
        plan = self._plan_at(window.narrowing)
        row_groups = plan.row_groups(window)
        if not row_groups:
            return LoadedWindow(None, [])
        if self._last_read is None or self._last_read[0] != row_groups:
            self._last_read = row_groups, self._read(self._folder, row_groups)
        pairs = to_pairs(self._selection.filter(self._last_read[1], window.narrowing))
        pairs = dataclasses.replace(pairs, cdf=plan.cdf_among_selected(pairs.cdf))
        return self._in_batches(pairs, window, self._weights, plan.passes(window))

    @functools.cached_property
    def _halves(self) -> list[np.ndarray]:
        """The source's and the target's. There are none if the vocabularies have no subwords."""
        sides = self._vocabularies.source, self._vocabularies.target
        return [halves for side in sides if (halves := side.halves()) is not None]

    def _subword_sampling(self, pairs: Pairs, window: Window) -> np.ndarray:
        """[pairs]: the probability of splitting each subword of a pair."""
        return np.full(len(pairs.source), self._config.train.subword_sampling)

    def _in_batches(self, pairs: Pairs, window: Window, weights: np.ndarray, passes: int) -> LoadedWindow:
        """Augment a window's pairs, and make so many `passes` over them. `weights` is [corpora]."""
        train = self._config.train
        rng = np.random.default_rng([train.seed, window.index, window.pool, 1])
        if train.typos:
            source = add_typos(pairs.source, self._vocabularies.source, train.typos, rng)
            pairs = dataclasses.replace(pairs, source=source)
        if (rates := self._subword_sampling(pairs, window)).any() and self._halves:
            source = split_subwords(pairs.source, self._halves[0], rates, rng)
            target = split_subwords(pairs.target, self._halves[1], rates, rng)
            pairs = dataclasses.replace(pairs, source=source, target=target)
        batches = []
        for _ in range(passes):
            batches += bucket(pairs, weights, train.batch_tokens, train.batch_sentences, rng, train.batch_by_length)
        return LoadedWindow(pairs, batches)

    def _request(self, window: Window) -> Future[LoadedWindow]:
        if window not in self._loading:
            self._loading[window] = self._loader.submit(self._load, window)
        return self._loading[window]

    def _move_to(self, window: Window) -> None:
        self._loading = {window: self._request(window)}
        self.position.window, self.position.coming, self.position.offset = window, None, 0

    def _next_window(self, competence: float, selection_progress: float) -> Window:
        """Neither the competence nor the selection progress ever decreases."""
        window = self.position.window
        plan = self._plan_at(max(window.narrowing, selection_progress))
        return plan.after(window, max(window.pool, plan.pool_for(competence)))

    def skip_to(self, competence: float, selection_progress: float) -> None:
        """Leave the current window at once, for one with at least this competence and selection progress."""
        self._move_to(self._next_window(competence, selection_progress))

    def draw(self, competence_in: Schedule, selection_in: Schedule = lambda _: 1.0) -> Draw:
        """The next batch. At each window's start, both schedules are asked for their values at its end."""
        position = self.position
        while True:
            loaded = self._request(position.window).result()
            pairs, batches = loaded.pairs, loaded.batches
            if position.coming is None:
                competence = 1.0 if position.window.pool == self.plan.full_pool else competence_in(len(batches))
                position.coming = self._next_window(competence, selection_in(len(batches)))
            self._request(position.coming)
            if pairs is not None and position.offset < len(batches):
                break
            self._move_to(position.coming)
        rows = batches[position.offset]
        position.offset += 1
        weights = sentence_weights(pairs.cdf[rows], self.competence, self._config.curriculum.lambda_w)
        directions = None if pairs.directions is None else pairs.directions[rows]
        batch = Batch(pairs.source.take(rows), pairs.target.take(rows), weights, directions=directions)
        draw = Draw(batch, self.competence, float(pairs.cdf[rows].max()))
        if self._manifest.quality is None:
            return draw
        kept_share = sum(self.plan.shards.rows) / self._manifest.train_pairs
        return dataclasses.replace(draw, narrowing=self.selection_progress, kept_share=kept_share)

    def close(self) -> None:
        self._loader.shutdown(cancel_futures=True)
