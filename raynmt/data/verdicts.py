"""A verdict for every pair that was read: the files of `verdicts/`, whose rows are those of `text/`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raynmt.data.manifest import TextPart
from raynmt.data.preparation import shuffle
from raynmt.data.preparation.cleaning import KEPT
from raynmt.data.quality.records import LOW_SCORE
from raynmt.storage.location import Location

DUPLICATE, HELD_OUT = "duplicate", "held_out"
NO_GRADE = 0  # Of a pair that is not among the training pairs, or was not scored.


def send_back(
    folder: Location, bucket: int, table: pa.Table, verdicts: pa.Array, grades: np.ndarray, parts: int
) -> None:
    """Send what became of a bucket's pairs to the parts of `text/` that they came from."""
    rows = pa.table({"number": table["number"], "verdict": verdicts, "grade": grades})
    shuffle.scatter(folder, bucket, rows, table["part"].to_numpy(), parts)


def assemble(part: TextPart, screened: pa.Array, returned: pa.Table, scores: pa.Table | None) -> pa.Table:
    """One part's `score`, `verdict` and `grade`.

    `screened` [pairs] has the verdicts of the simple rules, and `returned` what `send_back` sent to this part.
    A pair that passed those rules and did not come back was removed as a duplicate.
    """
    places = np.full(part.pairs, -1)
    places[returned["number"].to_numpy() - part.first_number] = np.arange(len(returned))
    returned = returned.take(pa.array(places, mask=places < 0))
    verdicts = pc.if_else(pc.equal(screened, KEPT), pc.fill_null(returned["verdict"], DUPLICATE), screened)
    if scores is None:
        score = np.full(part.pairs, np.nan, np.float32)
    else:
        score = scores["score"].to_numpy()
        verdicts = pc.if_else(pc.equal(verdicts, KEPT), pc.fill_null(scores["cause"], KEPT), verdicts)
    return pa.table({"score": score, "verdict": verdicts, "grade": pc.fill_null(returned["grade"], NO_GRADE)})


def count(verdicts: pa.ChunkedArray) -> dict[str, int]:
    return {each["values"]: each["counts"] for each in pc.value_counts(verdicts).to_pylist()}


def up_to_grade(stored: pa.Table, last_grade: int) -> pa.ChunkedArray:
    """The verdicts of a run that trains on the grades up to this one. The stored ones are for the good grades."""
    grades, verdicts = stored["grade"].to_numpy(), stored["verdict"]
    is_trained_on = (grades != NO_GRADE) & (grades <= last_grade)
    is_good_but_cut = (grades > last_grade) & pc.equal(verdicts, KEPT).to_numpy()
    return pc.if_else(is_trained_on, KEPT, pc.if_else(is_good_but_cut, LOW_SCORE, verdicts))
