"""`raynmt status`, `--version` and the progress line."""

import dataclasses
import fcntl
import json
import logging
import subprocess
import sys
import tarfile
import threading
import tomllib
from pathlib import Path

import pytest

import raynmt
from raynmt.cli.console import describe
from raynmt.config.schema import TrainConfig
from raynmt.storage import locking
from raynmt.storage.location import Location
from raynmt.training import last_error
from raynmt.training.progress import Forecast
from raynmt.training.run_folder import RunFolder
from raynmt.training.sweeps.folder import SweepFolder
from tests.support import object_store, runs

ROOT = Path(__file__).parents[2]
HOLD_THE_LOCK = """
import sys
from raynmt.storage.locking import locked
from raynmt.storage.location import Location
with locked(Location.of(sys.argv[1])):
    print(flush=True)
    input()
"""


@pytest.fixture
def released(tmp_path):
    """A paused run and a killed sweep that the first release wrote."""
    with tarfile.open(ROOT / "tests/stored/first-release.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_ctime_ns) for path in [folder, *folder.rglob("*")]}


def test_a_paused_run_of_the_first_release_is_read_without_torch_ray_or_a_write(released):
    before = snapshot(released)
    arguments = [sys.executable, "-X", "importtime", "-m", "raynmt", "status", released / "run", "--json"]
    ended = subprocess.run(arguments, capture_output=True, text=True, check=True)
    found, last = json.loads(ended.stdout), RunFolder(Location.of(released / "run")).metric_rows()[-1]
    assert (found["kind"], found["state"], found["layout"], found["last_error"]) == (
        "run",
        "stopped",
        "1 x 1 x 0",
        None,
    )
    assert (found["step"], found["total_steps"], found["checkpoint_step"], found["best_step"]) == (26, 400, 26, 20)
    assert found["seconds_left"] == pytest.approx(last.seconds * 374 / 26)
    imported = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert imported & {"pyarrow", "torch", "ray", "mlflow", "optuna"} == {"pyarrow"}
    assert snapshot(released) == before


def test_a_run_is_running_until_its_command_is_killed(released):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD_THE_LOCK, released / "run"], **pipes) as holder:
        holder.stdout.readline()
        assert raynmt.status(released / "run")["state"] == "running"
        holder.kill()
    assert raynmt.status(released / "run")["state"] == "stopped"


def test_looking_turns_no_command_away(released):
    folder = Location.of(released / "run")
    assert not locking.is_locked(folder)
    look = open((folder / locking.LOCK_FILE).path, "ab")  # noqa: SIM115
    fcntl.flock(look, fcntl.LOCK_SH)  # As `is_locked` does, here for longer than it ever would.
    threading.Timer(0.05, look.close).start()
    with locking.locked(folder):
        assert locking.is_locked(folder)


def test_a_remote_run_is_running_only_while_its_lock_is_refreshed(released, monkeypatch):
    monkeypatch.setattr(locking, "HEARTBEAT_SECONDS", 0.1)
    store, local = object_store.mount(monkeypatch), raynmt.status(released / "run")
    for file in (released / "run").rglob("*"):
        if file.is_file() and file.name != ".lock":
            store.objects[f"bucket/{file.relative_to(released)}"] = file.read_bytes()
    with locking.locked(Location.of("s3://bucket/run")):
        assert raynmt.status("s3://bucket/run") == local | {"state": "running"}
    store.objects["bucket/run/.lock"] = b"left by a killed command"
    before = dict(store.objects)
    assert raynmt.status("s3://bucket/run") == local
    assert store.objects == before


def test_a_finished_run_shows_its_summarys_best_score(command, transformer):
    summary = json.loads(Path(transformer, "summary.json").read_text())
    code, output, _ = command("status", transformer)
    assert (code, output.splitlines()[0].split()) == (0, ["Run:", "done"])
    assert "120 of 120" in output
    assert f"BLEU {summary['valid_bleu']:.2f}, at step {summary['best_step']}" in output
    assert "left" not in output


def test_a_sweep_is_done_only_while_its_summary_covers_every_trial(command, released):
    sweep = SweepFolder(Location.of(released / "sweep"))
    found = raynmt.status(released / "sweep")
    assert (found["kind"], found["state"], found["trials_ended"], found["total_trials"]) == ("sweep", "stopped", 2, 3)
    lengths = [trial.result.seconds for trial in sweep.trials() if trial.has_result]
    assert found["seconds_left"] == pytest.approx(sum(lengths) / 2)
    assert found["best_score"] == max(trial.result.valid_bleu for trial in sweep.trials() if trial.has_result)

    pending = sweep.read_trial("wide-seed1")
    sweep.record(dataclasses.replace(pending, status="failed", error="Its process died."))
    winner = sweep.read_trial("narrow-seed1")
    outcomes = {trial.name: trial.status for trial in sweep.trials()}
    sweep.summary.write_json({"best_trial": winner.name, "trials": outcomes})
    lines = [" ".join(line.split()) for line in command("status", sweep.folder)[1].splitlines()]
    assert lines[:2] == ["Sweep: done", "Trials: 3 of 3 have ended"]
    assert lines[2] == f"Best: validation BLEU {winner.result.valid_bleu:.2f}, by narrow-seed1"
    assert lines[-1] == "wide-seed1 failed step 0 of 12 Its process died."

    sweep.record(pending)
    assert raynmt.status(released / "sweep")["state"] == "stopped"


def test_a_failure_is_kept_until_the_next_command_and_a_signal_is_none(command, released):
    trial = Location.of(released / "sweep/trials/wide-seed1")
    with pytest.raises(raynmt.TrainingError), last_error.recording(trial):
        raise raynmt.TrainingError("The disk is full.")
    assert command("status", trial)[1].splitlines()[-1].endswith("  The disk is full.")
    assert raynmt.status(released / "sweep")["last_error"]["message"] == "wide-seed1: The disk is full."
    with pytest.raises(raynmt.Interrupted), last_error.recording(trial):
        raise raynmt.Interrupted("Stopped.")
    assert raynmt.status(trial)["last_error"] is None


def test_a_run_that_is_preparing_its_corpus_is_running(command, tmp_path):
    with RunFolder(Location.of(tmp_path)).claimed(runs.configure({})):
        assert command("status", tmp_path)[1].split() == [
            "Run:",
            "running",
            "Step:",
            *["training", "has", "not", "begun"],
        ]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("nothing", "does not exist"), ("train.en", "is a file"), ("model", "neither a run nor a sweep")],
)
def test_any_other_path_is_refused(command, released, name, cause):
    code, _, errors = command("status", released / name)
    assert (code, cause in errors) == (2, True)
    assert not (released / "nothing").exists()


def test_the_version_is_the_projects(command):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert command("--version") == (0, f"raynmt {version}\n", "")


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"max_steps": 400, "max_minutes": 10}, Forecast(400, False, 180)),
        ({"max_steps": 400, "max_minutes": 2}, Forecast(200, True, 60)),
        ({"max_epochs": 4}, Forecast(800, True, 420)),
        ({}, Forecast(None, False, None)),
    ],
)
def test_the_nearest_limit_gives_the_total(limits, expected):
    assert Forecast.of(TrainConfig(**limits), steps=100, seconds=60, epochs=0.5) == expected


def test_the_progress_line_has_the_total_and_the_epoch_and_marks_only_a_new_best(tmp_path, prepared, caplog):
    caplog.set_level(logging.DEBUG, "raynmt")
    # At this rate the perplexity goes both ways.
    keys = {"train.max_steps": 6, "train.validate_every": 1, "train.best_by": "perplexity", "train.learning_rate": 0.5}
    run, _ = runs.train(tmp_path, prepared | keys | {"train.warmup_steps": 0, "train.schedule": "inverse_sqrt"})
    rows = run.metric_rows()
    scores = [row.valid_perplexity for row in rows]
    is_best = [score < min(scores[:index], default=float("inf")) for index, score in enumerate(scores)]
    assert set(is_best[1:]) == {True, False}
    assert [line.endswith("* new best") for line in caplog.messages if "validation BLEU" in line] == is_best
    lines = [describe(record.progress) for record in caplog.records if hasattr(record, "progress")]
    assert ["*" in line for line in lines] == [False, *is_best[:-1]]
    assert lines[-1].startswith(f"step 6 of 6  0:00:00 left  epoch {rows[-1].epochs:.2f}  loss {rows[-1].loss:.3f}")
    assert f"best perplexity {min(scores[:-1]):.2f}" in lines[-1]
