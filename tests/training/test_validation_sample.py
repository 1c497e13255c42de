"""`train.valid_pairs` on a corpus with several directions."""

from raynmt.training.validation_sample import with_validation_sample
from tests.model_io.families import ENGLISH, FRENCH, text
from tests.support import runs


def test_each_direction_gets_its_own_sample_and_the_test_set_stays_whole(tmp_path):
    pairs = list(zip(text(ENGLISH, 60), text(FRENCH, 60), strict=True))
    sets = {"train": pairs[12:], "valid": pairs[:6], "test": pairs[6:12]}
    keys = {f"data.{name}": runs.write_pairs(tmp_path, each, name) for name, each in sets.items()}
    keys |= {"data.source_lang": "en", "data.target_lang": "fr", "data.directions": "both", "data.check_text": False}
    whole = runs.prepare(tmp_path / "corpus", keys)
    sampled = with_validation_sample(whole, 2)
    expected = [tuple(side[::3] for side in whole.text("valid", direction)) for direction in (0, 1)]
    assert [sampled.text("valid", direction) for direction in (0, 1)] == expected
    assert sampled.text("valid")[0] == expected[0][0] + expected[1][0]
    assert sampled.manifest.valid_pairs == 4
    assert sampled.text("test") == whole.text("test")
