"""The stream's view of the pairs' grades. `curriculum/narrowing.py` has the arithmetic."""

import dataclasses
import logging

import numpy as np
import pyarrow as pa

from raynmt.config.schema import Config
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.curriculum.data_selection import LAST_GRADE, last_grades
from raynmt.data.curriculum.windows import Shards, WindowPlan

log = logging.getLogger(__name__)
_TOLERANCE = 0.05  # Of `quality.keep`.


class KeptPairs:
    """Which pairs of a ranking are left at each degree of narrowing. Without scores, all are."""

    def __init__(self, corpus: PreparedCorpus, config: Config) -> None:
        self._manifest, self._quality = corpus.manifest, config.quality
        self._counts = corpus.grade_counts(config.curriculum.measure) if corpus.manifest.quality else None

    def _last_grades(self, narrowing: float) -> np.ndarray:
        return last_grades(self._quality, self._manifest.good_fractions, narrowing)

    def _count(self, narrowing: float) -> np.ndarray:
        """[shards, corpora]."""
        assert self._counts is not None
        is_kept = np.arange(LAST_GRADE + 1) <= self._last_grades(narrowing)[:, None]
        return np.asarray((self._counts * is_kept).sum(axis=2))

    def in_the_end(self) -> np.ndarray:
        """[corpora]: how many pairs."""
        if self._counts is None:
            return np.array([corpus.pairs for corpus in self._manifest.corpora])
        return np.asarray(self._count(1.0).sum(axis=0))

    def warn_of_ties(self) -> None:
        """Pairs with equal scores stay together, so `quality.keep` may be missed by far."""
        keep, share = self._quality.keep, self.in_the_end().sum() / self._manifest.train_pairs
        if self._counts is not None and keep != "auto" and share > keep + _TOLERANCE:
            log.warning(
                "quality.keep is %g, but %.0f%% is kept, since many pairs have equal scores.", keep, 100 * share
            )

    def narrow(self, plan: WindowPlan, narrowing: float) -> WindowPlan:
        """`plan` is the one for all pairs."""
        rows = plan.shards.rows if self._counts is None else tuple(self._count(narrowing).sum(axis=1).tolist())
        stored_rows = None if rows == plan.shards.rows else plan.shards.rows
        shards = Shards(rows, plan.shards.groups)
        return dataclasses.replace(plan, shards=shards, narrowing=narrowing, stored_rows=stored_rows)

    def filter(self, table: pa.Table, narrowing: float) -> pa.Table:
        if self._counts is None:
            return table
        return table.filter(table["grade"].to_numpy() <= self._last_grades(narrowing)[table["corpus"].to_numpy()])
