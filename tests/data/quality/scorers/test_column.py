import numpy as np

from raynmt.data import demo
from tests.support import runs


def test_the_users_numbers_order_the_pairs_and_their_low_group_is_left_out(tmp_path):
    pairs = list(dict.fromkeys(demo.generate("demo:train")))[:600]
    generator = np.random.default_rng(0)
    is_low = generator.random(len(pairs)) < 0.3
    numbers = generator.normal(np.where(is_low, 20, 80), 4)
    np.savetxt(tmp_path / "scores.txt", numbers)
    keys = {"data.train": runs.write_pairs(tmp_path, pairs), "quality.scorer": "column"}
    keys |= {"quality.column": str(tmp_path / "scores.txt")}
    verdicts = runs.prepare(tmp_path / "corpus", keys).verdicts(0, runs.configure(keys))

    names = np.array(verdicts["verdict"].to_pylist())
    is_judged = np.isin(names, ["kept", "low_score"])
    assert is_judged.mean() > 0.9
    assert np.array_equal((names == "low_score")[is_judged], is_low[is_judged])
    assert np.corrcoef(numbers[~is_low], verdicts["score"].to_numpy()[~is_low])[0, 1] > 0.9
