import csv
import io
import re

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raynmt.data.inspection import pairs_file

AWKWARD = st.text(st.sampled_from("=+-@＝\"' \t\r\n\x00\x1b\x85\u2028\u202e\\a,ש"), max_size=6)


@given(st.lists(st.tuples(AWKWARD, AWKWARD), min_size=1, max_size=20))
def test_every_reader_gets_the_same_five_cells_and_none_is_a_formula(pairs):
    sources, targets = zip(*pairs, strict=True)
    columns = {"number": range(len(pairs)), "score": np.full(len(pairs), -0.1, np.float32)}
    table = pa.table(columns | {"verdict": ["kept"] * len(pairs), "source": sources, "target": targets})
    text = "".join(pairs_file.lines(table))

    rows = [line.split("\t") for line in text.splitlines()]
    assert rows == list(csv.reader(io.StringIO(text, newline=""), delimiter="\t", strict=True))
    assert [row[:3] for row in rows] == [[str(number), "-0.1", "kept"] for number in range(len(pairs))]
    for row, pair in zip(rows, pairs, strict=True):
        for cell, original in zip(row[3:], pair, strict=True):
            assert not cell.lstrip().startswith(tuple('=+-@＝"'))
            # This is how docs/formats.md says to undo the escaping.
            undone = re.sub(r"""^'(?=['\s]*[-=+@"－＝＋＠])""", "", cell)
            assert re.sub(r"<U\+(\w{4})>", lambda found: chr(int(found[1], 16)), undone) == original


@pytest.mark.parametrize(
    "text", ["", '\'Tis "so", a-b=c', r"C:\temp\new", "«\xa0Oui\xa0»", "\u202bשלום\u202c", "می\u200cخواهم"]
)
def test_ordinary_text_is_unchanged(text):
    assert pairs_file.cell(text) == text


def test_a_cell_that_a_spreadsheet_cannot_hold_says_how_much_is_missing():
    assert pairs_file.cell("a" * 200_000) == "a" * 32_000 + "<168000 more characters>"
