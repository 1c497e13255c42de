"""What became of each pair that was read. The files of `verdicts/` store it, with the same rows as those of `text/`.

A pair's *verdict* is `kept`, or the reason why it is not trained on: one of the names below, the name of one of
`data.rules`, or one of `quality.records.CAUSES`.
"""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raynmt.data import shuffle
from raynmt.data.curriculum.data_selection import NO_PERCENTILE, PERCENTILE_COLUMN
from raynmt.data.manifest import TextPart
from raynmt.data.quality.records import LOW_SCORE
from raynmt.storage.location import Location

KEPT, HELD_OUT = USED = ("kept", "held_out")  # A run trains or validates on these pairs.
EMPTY, UNTRANSLATED, LENGTH_RATIO, TOO_LONG = "empty", "untranslated", "length_ratio", "too_long"
DUPLICATE, SOURCE_IN_TEST, SOURCE_IN_VALID = "duplicate", "source_in_test", "source_in_valid"


class RowFilter:
    """Marks rows to drop, and counts each under the first reason that applies."""

    def __init__(self, rows: int) -> None:
        self.dropped: Counter[str] = Counter()
        self._verdicts = [KEPT]
        self._verdict_of_row = np.zeros(rows, np.int32)

    @property
    def kept(self) -> np.ndarray:
        """[rows] of bool."""
        return np.asarray(self._verdict_of_row == 0)

    def drop(self, reason: str, rows: np.ndarray) -> None:
        """`rows` is a mask [rows]."""
        rows = rows & self.kept
        if count := int(rows.sum()):
            self.dropped[reason] += count
            self._verdict_of_row[rows] = len(self._verdicts)
            self._verdicts.append(reason)

    def verdicts(self) -> pa.Array:
        """[rows]: `KEPT`, or the reason."""
        return pa.array(self._verdicts).take(self._verdict_of_row)


def has_verdict(table: pa.Table, *verdicts: str) -> np.ndarray:
    """[rows]: whether the row's `verdict` is one of these."""
    return pc.is_in(table["verdict"], pa.array(verdicts)).to_numpy()


def send_back(
    folder: Location, bucket: int, table: pa.Table, verdicts: pa.Array, percentiles: np.ndarray, parts: int
) -> None:
    """Send the verdicts and quality percentiles of a bucket's pairs to the parts of `text/` that they came from."""
    rows = pa.table({"number": table["number"], "verdict": verdicts, PERCENTILE_COLUMN: percentiles})
    shuffle.scatter(folder, bucket, rows, table["part"].to_numpy(), parts)


def assemble(part: TextPart, filtered: pa.Array, returned: pa.Table, scores: pa.Table | None) -> pa.Table:
    """One file of `verdicts/`: each pair's score, verdict and quality percentile.

    `filtered` [pairs] has the verdicts of the rule-based filters, and `returned` what `send_back` sent to this part.
    A pair that passed the filters and did not come back was removed as a duplicate.
    """
    rows = np.full(part.pairs, -1)
    rows[returned["number"].to_numpy() - part.first_number] = np.arange(len(returned))
    returned = returned.take(pa.array(rows, mask=rows < 0))
    verdicts = pc.if_else(pc.equal(filtered, KEPT), pc.fill_null(returned["verdict"], DUPLICATE), filtered)
    if scores is None:
        score = np.full(part.pairs, np.nan, np.float32)
    else:
        score = scores["score"].to_numpy()
        verdicts = pc.if_else(pc.equal(verdicts, KEPT), pc.fill_null(scores["cause"], KEPT), verdicts)
    percentiles = pc.fill_null(returned[PERCENTILE_COLUMN], NO_PERCENTILE)
    return pa.table({"score": score, "verdict": verdicts, PERCENTILE_COLUMN: percentiles})


def count(verdicts: pa.ChunkedArray) -> dict[str, int]:
    return {each["values"]: each["counts"] for each in pc.value_counts(verdicts).to_pylist()}


def at_cutoff(stored: pa.Table, cutoff: int) -> pa.ChunkedArray:
    """The verdicts for a run that trains on the percentiles up to `cutoff`. The stored ones are for `keep: auto`."""
    percentiles, verdicts = stored[PERCENTILE_COLUMN].to_numpy(), stored["verdict"]
    is_selected = (percentiles != NO_PERCENTILE) & (percentiles <= cutoff)
    is_good_but_not_selected = (percentiles > cutoff) & pc.equal(verdicts, KEPT).to_numpy()
    return pc.if_else(is_selected, KEPT, pc.if_else(is_good_but_not_selected, LOW_SCORE, verdicts))
