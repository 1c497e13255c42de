"""The counts and samples of one corpus that the report shows. Their memory does not grow with the corpus."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raynmt.data.inspection.examples import LowestPairs
from raynmt.data.inspection.repeats import RepeatCounter
from raynmt.data.inspection.scripts import main_scripts
from raynmt.data.parts import SIDES
from raynmt.data.quality.records import CAUSES, LOW_SCORE
from raynmt.data.verdicts import DUPLICATE, EMPTY, KEPT, USED, has_verdict

PLOTTED_PAIRS = 50_000
_MAX_BINS, _MIN_BIN_PAIRS = 250, 10
_ROWS_AT_ONCE = 5000


@dataclass
class ScriptCount:
    """How many sentences of one side are mostly in one script, and how many of those are in used pairs."""

    read: int = 0
    used: int = 0


class CorpusStatistics:
    """The statistics of the corpus with this `index`, which the report calls `key`. `add` takes its parts in order."""

    def __init__(self, index: int, pairs: int, key: str) -> None:
        self.index, self.pairs, self.key = index, pairs, key
        self.counts = Counter[str]()
        bins = int(np.clip(pairs // _MIN_BIN_PAIRS, 1, _MAX_BINS))
        self.bin_edges = np.linspace(0, pairs, bins + 1).round() + 0.5
        self.counts_by_bin: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(bins, np.int64))
        """For each verdict, [bins]: a histogram of its pairs' numbers, which shows where in the file they are."""
        self.scripts: dict[str, dict[str, ScriptCount]] = {side: defaultdict(ScriptCount) for side in SIDES}
        self.samples: dict[str, LowestPairs] = defaultdict(lambda: LowestPairs(8))
        self.worst, self.lowest_kept, self.highest_left_out = LowestPairs(8), LowestPairs(6), LowestPairs(6)
        self.repeats = RepeatCounter()
        self._plotted: list[pa.Table] = []
        self._generator = np.random.default_rng(0)

    @property
    def judged_bad(self) -> int:
        return sum(self.counts[cause] for cause in CAUSES)

    @property
    def plotted(self) -> pa.Table:
        """A sample of about `PLOTTED_PAIRS`: `number`, `score`, `verdict`, and each side's length in characters."""
        return pa.concat_tables(self._plotted)

    def add(self, table: pa.Table) -> None:
        """`table` is from `PreparedCorpus.verdicts`."""
        random_keys, numbers = self._generator.random(len(table)), table["number"].to_numpy()
        for verdict in pc.unique(table["verdict"]).to_pylist():
            rows = has_verdict(table, verdict)
            self.counts[verdict] += int(rows.sum())
            self.counts_by_bin[verdict] += np.histogram(numbers[rows], self.bin_edges)[0]
            self.samples[verdict].add(table, random_keys, rows)

        scores = table["score"].to_numpy()
        has_score = np.isfinite(scores)
        self.worst.add(table, scores, has_score & has_verdict(table, KEPT, *CAUSES))
        self.lowest_kept.add(table, scores, has_score & has_verdict(table, KEPT))
        self.highest_left_out.add(table, -scores, has_verdict(table, LOW_SCORE))

        plotted = table.filter(random_keys < PLOTTED_PAIRS / self.pairs)
        columns = {name: plotted[name] for name in ("number", "score", "verdict")}
        self._plotted.append(pa.table(columns | {side: pc.utf8_length(plotted[side]) for side in SIDES}))

        self.repeats.add(table.filter(~has_verdict(table, EMPTY)))
        for start in range(0, len(table), _ROWS_AT_ONCE):
            self._count_scripts(table.slice(start, _ROWS_AT_ONCE))

    def _count_scripts(self, table: pa.Table) -> None:
        table = table.filter(~has_verdict(table, DUPLICATE, EMPTY))
        is_used = has_verdict(table, *USED)
        for side in SIDES:
            scripts = main_scripts(table[side].to_pylist())
            for script in set(scripts.tolist()):
                count, rows = self.scripts[side][script], scripts == script
                count.read += int(rows.sum())
                count.used += int((rows & is_used).sum())
