"""What one pass over a corpus's verdicts gathers for the page. Its size does not grow with the corpus."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raynmt.data.inspection.causes import USED
from raynmt.data.inspection.examples import Lowest
from raynmt.data.inspection.repeats import Repeats
from raynmt.data.inspection.scripts import main_scripts
from raynmt.data.preparation.cleaning import KEPT
from raynmt.data.quality.records import CAUSES, LOW_SCORE
from raynmt.data.verdicts import DUPLICATE

SIDES = ("source", "target")
PLOTTED_PAIRS = 50_000
_MOST_STRETCHES, _SHORTEST_STRETCH = 250, 10
_ROWS_AT_ONCE = 5000


def has_verdict(table: pa.Table, *verdicts: str) -> np.ndarray:
    """[rows]."""
    return pc.is_in(table["verdict"], pa.array(verdicts)).to_numpy()


@dataclass
class ScriptCount:
    """The sentences of one side that are mostly in one script, and those of them whose pairs are used."""

    read: int = 0
    used: int = 0


class CorpusSurvey:
    """Of the corpus with this `index`, in which 0 is `data.train`. `add` takes its parts in order."""

    def __init__(self, index: int, pairs: int) -> None:
        self.index, self.pairs = index, pairs
        self.counts = Counter[str]()
        stretches = int(np.clip(pairs // _SHORTEST_STRETCH, 1, _MOST_STRETCHES))
        self.stretch_edges = np.linspace(0, pairs, stretches + 1).round() + 0.5
        self.by_stretch: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(stretches, np.int64))
        """For each verdict, [stretches]: its pairs between each two of `stretch_edges`."""
        self.scripts: dict[str, dict[str, ScriptCount]] = {side: defaultdict(ScriptCount) for side in SIDES}
        self.samples: dict[str, Lowest] = defaultdict(lambda: Lowest(8))
        self.worst, self.just_kept, self.just_left_out = Lowest(8), Lowest(6), Lowest(6)
        self.repeats = Repeats()
        self._plotted: list[pa.Table] = []
        self._generator = np.random.default_rng(0)

    @property
    def key(self) -> str:
        return f"data.extra.{self.index - 1}" if self.index else "data.train"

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
            self.by_stretch[verdict] += np.histogram(numbers[rows], self.stretch_edges)[0]
            self.samples[verdict].add(table, random_keys, rows)

        scores = table["score"].to_numpy()
        has_score = np.isfinite(scores)
        self.worst.add(table, scores, has_score & has_verdict(table, KEPT, *CAUSES))
        self.just_kept.add(table, scores, has_score & has_verdict(table, KEPT))
        self.just_left_out.add(table, -scores, has_verdict(table, LOW_SCORE))

        plotted = table.filter(random_keys < PLOTTED_PAIRS / self.pairs)
        columns = {name: plotted[name] for name in ("number", "score", "verdict")}
        self._plotted.append(pa.table(columns | {side: pc.utf8_length(plotted[side]) for side in SIDES}))

        self.repeats.add(table.filter(~has_verdict(table, "empty")))
        for start in range(0, len(table), _ROWS_AT_ONCE):
            self._count_scripts(table.slice(start, _ROWS_AT_ONCE))

    def _count_scripts(self, table: pa.Table) -> None:
        table = table.filter(~has_verdict(table, DUPLICATE, "empty"))
        is_used = has_verdict(table, *USED)
        for side in SIDES:
            scripts = main_scripts(table[side].to_pylist())
            for script in set(scripts.tolist()):
                count, rows = self.scripts[side][script], scripts == script
                count.read += int(rows.sum())
                count.used += int((rows & is_used).sum())
