from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from raynmt.data.inspection.repeats import RepeatCounter
from raynmt.data.inspection.scripts import main_scripts


def test_a_sentence_has_the_script_of_most_of_its_letters():
    expected = {
        "Café 123456789": "Latin",
        "Tom是好人。": "Han or kana",
        "これはペン": "Han or kana",
        "OK, привет": "Cyrillic",
    }
    expected |= {"مرحبا": "Arabic", "नमस्ते": "Devanagari", "12:30 😀": "No letters", "": "No letters"}
    assert main_scripts(list(expected)).tolist() == list(expected.values())
    assert main_scripts([]).tolist() == []


@pytest.mark.parametrize("capacity", [10_000, 50])
def test_repeats_are_counted_across_parts_in_bounded_memory(capacity):
    sources = np.random.default_rng(0).zipf(1.3, 3000).astype(str).tolist()
    table = pa.table({"number": range(1, 3001), "source": sources, "target": ["x"] * 3000})
    repeats = RepeatCounter(capacity)
    for start in range(0, 3000, 500):
        repeats.add(table.slice(start, 500))
        assert len(repeats.hashes) <= capacity
    expected = [(sources.index(source) + 1, copies) for source, copies in Counter(sources).most_common(5)]
    assert list(repeats.most_repeated(5).items()) == expected
    assert repeats.is_exact == (capacity == 10_000)
