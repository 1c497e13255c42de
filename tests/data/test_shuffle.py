import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from raynmt.data import shuffle
from raynmt.storage.location import Location

RECEIVERS = 4
SCHEMA = pa.schema({"receiver": pa.int64(), "text": pa.string(), "ids": pa.list_(pa.int32())})
ROWS = st.fixed_dictionaries(
    {"receiver": st.integers(0, RECEIVERS - 1), "text": st.text(), "ids": st.lists(st.integers(0, 99))}
)


@given(st.lists(st.lists(ROWS, max_size=6), min_size=1, max_size=3))
def test_each_receiver_gets_its_rows_in_the_senders_order(tmp_path, parts):
    folder = Location.of(tmp_path)
    for sender, rows in enumerate(parts):
        receivers = np.array([row["receiver"] for row in rows], int)
        shuffle.scatter(folder, sender, pa.Table.from_pylist(rows, SCHEMA), receivers, RECEIVERS)
    for receiver in range(RECEIVERS):
        expected = [row for rows in parts for row in rows if row["receiver"] == receiver]
        assert shuffle.gather(folder, len(parts), receiver).to_pylist() == expected
