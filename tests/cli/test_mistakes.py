"""Each of these exits 2 before Ray starts, names the cause and the cure, and changes nothing."""

import shutil

import pytest

from raynmt.storage.location import Location
from raynmt.storage.locking import locked


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.name != ".lock"}


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ("data.train=[three,two]", ["three has 3 lines", "two has 2 lines", "Realign the files"]),
        ("data.valid=[two,three]", ["two has 2 lines", "Realign the files"]),
        ("data.train=[three,absent]", ["absent does not exist", "Check the path"]),
        ("data.train=[empty,empty]", ["data.train is empty", "Give a corpus"]),
        ("data.train=[three,empty]", ["empty is empty"]),
        ("data.train=null", ["Set data.train"]),
        ("train.max_stepz=5", ["train.max_stepz", "train.max_steps"]),
        ("parallel.stages=5", ["only 4 layers", "Set parallel.stages to 4 or fewer"]),
        ("curriculum.difficulty=scores", ["Set data.scores"]),
        ("data.scores=two curriculum.difficulty=scores", ["two, line 1", "one number"]),
        ("data.scores=two", ["data.scores has no effect, since curriculum.difficulty is norm", "Leave it out"]),
        ("data.prepared=.", ["holds no manifest.json", "raynmt prepare"]),
        ("train.init_from=nowhere", ["nowhere does not exist"]),
        ("vocab.target_size=400", ["model.tie=all needs one vocabulary"]),
    ],
)
def test_bad_input(command, tmp_path, monkeypatch, argument, words):
    monkeypatch.chdir(tmp_path)
    for name, content in {"three": "a\nb\nc\n", "two": "a\nb\n", "empty": ""}.items():
        (tmp_path / name).write_text(content)
    code, output, errors = command("train", "demo", *argument.split(), "--out", "run")
    assert (code, output) == (2, "")
    assert [word for word in words if word not in errors] == []
    assert sorted(file.name for file in tmp_path.iterdir()) == ["empty", "three", "two"]


def test_a_run_from_another_config_is_left_as_it_is(command, transformer, tmp_path):
    run = shutil.copytree(transformer, tmp_path / "run")
    before = snapshot(run)
    code, _, errors = command("train", run / "config.yaml", "model.dropout=0.3", "train.max_steps=999", "--out", run)
    assert code == 2
    assert "another config: model.dropout was 0.0 and is now 0.3. Undo that, or choose a new --out" in errors
    assert snapshot(run) == before


def test_a_users_own_config_is_never_overwritten(command, tmp_path):
    (tmp_path / "config.yaml").write_text("recipe: demo\n")
    code, _, errors = command("train", tmp_path / "config.yaml", "--out", tmp_path)
    assert (code, (tmp_path / "config.yaml").read_text()) == (2, "recipe: demo\n")
    assert "is not a run, yet holds config.yaml" in errors


def test_a_second_command_on_a_live_run_is_refused(command, tmp_path):
    with locked(Location.of(tmp_path)):
        code, _, errors = command("train", "demo", "--out", tmp_path)
    assert code == 2
    assert "Another command is running" in errors


def test_an_output_in_a_jobs_temporary_folder_is_refused(command, tmp_path):
    code, _, errors = command("train", "demo", "--out", tmp_path / "runtime_resources/working_dir_files/_ray_pkg_1/run")
    assert code == 2
    assert "vanish" in errors


def test_the_papers_model_has_384_million_parameters(command):
    code, output, _ = command("train", "sutskever2014", "--dry-run")
    assert code == 0
    assert output.endswith("Total: 384M parameters\n")
    assert output.count("20,000,000 parameters") == output.count("softmax shard ") == 4
