"""Dynamic data selection: training moves from all pairs to the best (van der Wees et al. 2017, Wang et al. 2018).

Each pair stores its *quality percentile* within its own corpus, best first: 1 to 100 among the pairs that were judged
good, and 101 to 200 among the bad. So a *cutoff* percentile can select any fraction of a corpus, or just its good
pairs.

The *selection progress* runs from 0, where all pairs are trained on, to 1, where only those of `quality.keep` are.
Checkpoints and metrics store it under the name `narrowing`.
"""

import dataclasses
import logging
import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from raynmt.config.schema import QualityConfig
from raynmt.data.curriculum.windows import Shards, WindowPlan
from raynmt.data.manifest import Manifest

log = logging.getLogger(__name__)

PERCENTILE_COLUMN = "grade"
NO_PERCENTILE = 0  # For a pair that is not a training pair, or was not scored.
MAX_GOOD_PERCENTILE = 100
MAX_PERCENTILE = 2 * MAX_GOOD_PERCENTILE
_PROGRESS_STEPS = 100
_KEEP_TOLERANCE = 0.05  # Keeping this much more than `quality.keep` asks for gets a warning.


def quality_percentiles(scores: np.ndarray, is_bad: np.ndarray, corpus: np.ndarray) -> np.ndarray:
    """[pairs], from three arrays [pairs]. Equal scores get the same percentile, so they are selected together."""
    percentiles, groups = np.zeros(len(scores), np.uint8), 2 * corpus.astype(np.int64) + is_bad
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        better_pairs = np.searchsorted(np.sort(-scores[rows]), -scores[rows])
        percentiles[rows] = 1 + MAX_GOOD_PERCENTILE * better_pairs // len(rows) + MAX_GOOD_PERCENTILE * is_bad[rows]
    return percentiles


def scheduled_selection(config: QualityConfig, run_fraction: float) -> float:
    """The selection progress at this fraction of the run. It rises linearly from `narrow_from` to `narrow_until`."""
    if run_fraction >= config.narrow_until:
        return 1.0
    if run_fraction <= config.narrow_from:
        return 0.0
    steps = _PROGRESS_STEPS * (run_fraction - config.narrow_from) / (config.narrow_until - config.narrow_from)
    return math.floor(steps) / _PROGRESS_STEPS


def _cutoff(fraction: float, good_fraction: float) -> int:
    """The percentile up to which a corpus has this fraction of its pairs."""
    if fraction >= 1:
        return MAX_PERCENTILE
    if fraction < good_fraction:
        return max(1, round(MAX_GOOD_PERCENTILE * fraction / good_fraction))
    return MAX_GOOD_PERCENTILE + round(MAX_GOOD_PERCENTILE * (fraction - good_fraction) / (1 - good_fraction))


def percentile_cutoffs(config: QualityConfig, good_fractions: Sequence[float], progress: float = 1.0) -> np.ndarray:
    """[corpora]: the worst percentile that is trained on at this selection progress."""
    final_fractions = good_fractions if config.keep == "auto" else [config.keep] * len(good_fractions)
    fractions = [1 - progress * (1 - final) for final in final_fractions]
    return np.array([_cutoff(fraction, good) for fraction, good in zip(fractions, good_fractions, strict=True)])


@dataclasses.dataclass(frozen=True)
class DataSelection:
    """Which pairs of a ranking are selected at each selection progress."""

    manifest: Manifest
    config: QualityConfig
    counts: np.ndarray | None
    """`PreparedCorpus.percentile_counts`. None for a corpus without scores, of which all pairs are selected."""
    _known_cutoffs: dict[float, np.ndarray] = dataclasses.field(default_factory=dict, init=False, compare=False)

    def _cutoffs(self, progress: float) -> np.ndarray:
        if progress not in self._known_cutoffs:
            self._known_cutoffs[progress] = percentile_cutoffs(self.config, self.manifest.good_fractions, progress)
        return self._known_cutoffs[progress]

    def _selected_pairs(self, progress: float) -> np.ndarray:
        """[shards, corpora]."""
        assert self.counts is not None
        is_selected = np.arange(MAX_PERCENTILE + 1) <= self._cutoffs(progress)[:, None]
        return np.asarray((self.counts * is_selected).sum(axis=2))

    def pairs_at(self, progress: float) -> np.ndarray:
        """[corpora]: how many pairs are selected at this selection progress."""
        if self.counts is None:
            return np.array([corpus.pairs for corpus in self.manifest.corpora])
        return np.asarray(self._selected_pairs(progress).sum(axis=0))

    def final_pairs(self) -> np.ndarray:
        return self.pairs_at(1.0)

    def warn_of_ties(self) -> None:
        """Pairs with equal scores are selected together, so far more than `quality.keep` may be kept."""
        keep, kept = self.config.keep, self.final_pairs().sum() / self.manifest.train_pairs
        if self.counts is not None and keep != "auto" and kept > keep + _KEEP_TOLERANCE:
            log.warning("quality.keep is %g, but %.0f%% is kept, since many pairs have equal scores.", keep, 100 * kept)

    def restrict(self, plan: WindowPlan, progress: float) -> WindowPlan:
        """Turn the `plan` for all pairs into one for the selected pairs."""
        rows = plan.shards.rows if self.counts is None else tuple(self._selected_pairs(progress).sum(axis=1).tolist())
        stored_rows = None if rows == plan.shards.rows else plan.shards.rows
        shards = Shards(rows, plan.shards.groups)
        return dataclasses.replace(plan, shards=shards, selection_progress=progress, stored_rows=stored_rows)

    def filter(self, table: pa.Table, progress: float) -> pa.Table:
        """The selected rows of a table from the ranking."""
        if self.counts is None:
            return table
        return table.filter(table[PERCENTILE_COLUMN].to_numpy() <= self._cutoffs(progress)[table["corpus"].to_numpy()])
