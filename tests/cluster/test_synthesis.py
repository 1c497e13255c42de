import pytest

from raynmt.cluster.pool import count_actors
from raynmt.data import demo, parts
from raynmt.storage.location import Location
from tests.support import runs
from tests.support.commands import await_exit, finish, kill_process_tree, start, wait_until


@pytest.mark.parametrize(
    ("resources", "on_gpus", "actors"),
    [
        ({"CPU": 8, "GPU": 2, "memory": 2**36}, True, 2),
        ({"CPU": 8, "memory": 2**36}, False, 8),
        ({"CPU": 8, "memory": 2**20}, False, 1),
        ({"CPU": 8, "memory": 2**36}, True, 0),
    ],
)
def test_actors_fill_the_gpus_or_the_cpus_that_have_memory(resources, on_gpus, actors):
    assert count_actors(resources, on_gpus, model_bytes=2**30) == actors


def test_where_memory_is_the_limit_each_actor_has_room_for_its_model_in_float32():
    memory, bytes_in_float16 = 2**33, 2**30
    actors = count_actors({"CPU": 8, "memory": memory}, False, bytes_in_float16)
    assert 1 < actors < memory / (2 * bytes_in_float16)


@pytest.mark.cluster
def test_a_killed_sweep_resumes_translating_and_its_arms_share_what_one_process_would_write(tmp_path, transformer):
    english, _ = runs.write_pairs(tmp_path, (list(demo.generate("demo:train")) * 6)[:6000])
    corpus = {"source": str(english), "translate_with": transformer, "top_k": 5}
    arms = {"shared": {}, "own": {"data.max_length": 100}}
    keys = {"data.train": corpus | {"actors": 1}, "sweep.arms": arms, "quality.scorer": "none", "train.max_steps": 2}
    folder = tmp_path / "sweep"
    process = start(folder, keys, "sweep")
    wait_until(lambda: process.poll() is not None or list(folder.glob("synthetic/*/0*.parquet")))
    assert process.poll() is None, process.stderr.read()
    process_tree = process.children(recursive=True)
    kill_process_tree(process)
    await_exit(process_tree)
    saved = {file: file.stat().st_mtime_ns for file in folder.glob("synthetic/*/0*.parquet")}

    code, output, errors = finish(start(folder, keys | {"data.train": corpus}, "sweep"))
    assert code == 0, errors
    assert f"of which {1000 * len(saved):,} are done" in errors
    assert " of 6,000 lines " in errors
    assert "core_worker.cc" not in errors
    assert "Trials: 2 finished" in output
    assert {file: file.stat().st_mtime_ns for file in saved} == saved
    assert len(list(folder.glob("**/contents.json"))) == 1

    runs.prepare(tmp_path / "without-ray", {"data.train": corpus, "quality.scorer": "none"})
    on_actors, in_process = (
        [parts.read_groups(Location.of(file)) for file in sorted(each.glob("synthetic/*/0*.parquet"))]
        for each in (folder, tmp_path / "without-ray")
    )
    assert on_actors == in_process
    assert len(on_actors) == 6
