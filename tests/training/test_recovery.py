"""Divergence and damage: a run keeps its good checkpoints, and restores or names what is broken."""

import math
import re
import shutil

import pytest

import raynmt
from raynmt.commands.config import load_resolved
from raynmt.commands.train import is_finished
from raynmt.engine.step import Engine, StepResult
from raynmt.storage.location import Location
from raynmt.training.run_folder import RunFolder
from tests.support import runs
from tests.support.commands import flags

KEYS = {"data.train": "demo:valid", "data.valid": None, "data.test": "demo:test", "train.precision": "float32"}
KEYS |= {"train.max_steps": 6, "train.validate_every": 2, "train.checkpoint_every": 2, "vocab.type": "word"}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    runs.train(folder, KEYS)
    return folder


@pytest.fixture
def finished(stored, tmp_path):
    return shutil.copytree(stored, tmp_path / "run")


def truncate(file):
    file.write_bytes(file.read_bytes()[:-20])


def skip_steps(monkeypatch, steps):
    start_step = Engine.start_step

    def faulty(engine, batch, before, rate):
        return (
            (lambda: StepResult(math.nan, math.nan)) if before + 1 in steps else start_step(engine, batch, before, rate)
        )

    monkeypatch.setattr(Engine, "start_step", faulty)


def test_a_last_step_that_is_not_finite_is_skipped_like_any_other(tmp_path, monkeypatch, caplog):
    skip_steps(monkeypatch, [6])
    run, summary = runs.train(tmp_path, KEYS | {"train.checkpoint_every": 1})
    assert (summary["steps"], run.checkpoints.usable_steps()) == (6, [6, 5])
    assert "Step 6 is skipped" in caplog.text


def test_a_run_that_diverges_ends_with_the_checkpoints_and_the_model_that_it_had(finished, monkeypatch):
    model = (finished / "model/model.safetensors").read_bytes()
    longer = KEYS | {"train.max_steps": 30, "train.validate_every": None, "train.checkpoint_every": 1}
    skip_steps(monkeypatch, range(8, 31))  # Step 7 is saved, and no finite step comes from its weights.
    with pytest.raises(raynmt.TrainingError, match="non-finite since step 8"):
        runs.train(finished, longer)
    monkeypatch.undo()
    with pytest.raises(raynmt.TrainingError, match="non-finite since step 8"):
        runs.train(finished, longer | {"train.max_steps": 7, "train.learning_rate": 1e30})
    assert (finished / "model/model.safetensors").read_bytes() == model
    run, _ = runs.train(finished, KEYS)
    assert run.checkpoints.usable_steps() == [6, 4]


def test_a_damaged_checkpoint_does_not_count_among_those_kept(finished):
    truncate(finished / "checkpoints/step-000000006/rank-0.safetensors")
    run, summary = runs.train(finished, KEYS | {"train.max_steps": 7, "train.checkpoint_every": None})
    assert (summary["resumed_from"], run.checkpoints.usable_steps()) == ([4], [7, 4])


@pytest.mark.parametrize("damage", [shutil.rmtree, lambda model: truncate(model / "model.safetensors")])
def test_a_finished_run_restores_its_best_model_from_the_checkpoints(tmp_path, damage):
    keys = KEYS | {"train.keep_checkpoints": 3}
    run, before = runs.train(tmp_path, keys)
    config, weights = runs.configure(keys), (tmp_path / "model/model.safetensors").read_bytes()
    assert is_finished(run, config)
    damage(tmp_path / "model")
    assert not is_finished(run, config)
    _, after = runs.train(tmp_path, keys)
    assert (after["steps"], after["best_step"], after["test_bleu"]) == (6, before["best_step"], before["test_bleu"])
    assert (tmp_path / "model/model.safetensors").read_bytes() == weights


def test_a_finished_run_without_checkpoints_is_not_trained_again_from_nothing(finished):
    shutil.rmtree(finished / "checkpoints")
    with pytest.raises(raynmt.InputError, match=r"no checkpoint left.*train\.init_from"):
        runs.train(finished, KEYS | {"train.max_steps": 9})


def test_edits_of_a_runs_own_config_file_are_checked_like_any_other_change(command, finished):
    file, run = finished / "config.yaml", RunFolder(Location.of(finished))
    file.write_text(file.read_text().replace("max_steps: 6", "max_steps: 9"))
    assert not is_finished(run, load_resolved(file, {}))
    file.write_text(file.read_text().replace("label_smoothing: 0.1", "label_smoothing: 0.2"))
    code, _, errors = command("train", file, "--out", finished)
    assert (code, "train.label_smoothing was 0.1 and is now 0.2" in errors) == (2, True)


@pytest.mark.parametrize("damage", [truncate, lambda file: file.unlink()], ids=["truncated", "missing"])
@pytest.mark.parametrize(
    "name", ["valid.parquet", "test.parquet", "counts.parquet", "ranked/rarity/00007.parquet", "vocabulary.json"]
)
def test_a_damaged_corpus_is_named_before_any_work(command, finished, name, damage):
    damage(finished / "corpus" / name)
    code, _, errors = command("train", "demo", *flags(KEYS | {"train.max_steps": 9}), "--out", finished)
    assert code == 2
    assert re.search(f"{name} is (missing|damaged)", errors)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("run.json", '{"format_version": 1}'),
        ("run.json", "[" * 5000),
        ("metrics.jsonl", '{"step": 1}\n{"step": \n'),
        ("corpus/manifest.json", '{"format_version": 1, "pairs_kept": "many"}'),
        ("corpus/ranked/rarity/index.json", "[]"),
    ],
    ids=range(5),
)
def test_a_damaged_record_is_named(finished, name, content):
    (finished / name).write_text(content)
    with pytest.raises(raynmt.InputError, match=f"{name}.* is damaged"):
        runs.train(finished, KEYS | {"train.max_steps": 9})
