"""Real sweeps on Ray Tune that are killed or interrupted, and resumed."""

import csv
import json
import os
import signal
import tempfile
from pathlib import Path

import pytest

import raynmt
from raynmt.config.loading import load_config
from raynmt.storage.location import Location
from raynmt.training.sweeps.folder import SweepFolder
from raynmt.training.sweeps.trials import Trial
from tests.support.commands import finish, kill_process_tree, start, wait_until
from tests.support.refusing_mlflow import refusing_server

pytestmark = pytest.mark.cluster


@pytest.fixture
def server():
    with refusing_server() as port_and_logins:
        yield port_and_logins


@pytest.fixture
def ray_files(monkeypatch):
    """Where Ray and Tune keep their logs and state. Its sockets need a shorter path than `tmp_path`."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("RAY_TMPDIR", folder)
        yield Path(folder)


def read_table(folder):
    return list(csv.DictReader((folder / "trials.csv").read_text().splitlines()))


def test_a_killed_search_resumes_records_failures_and_nests_in_mlflow(tmp_path, prepared):
    from mlflow import MlflowClient

    space = {"curriculum.c0": {"low": 0.05, "high": 0.5}, "model.heads": [2, 3], "train.betas": [[0.8, 0.9]]}
    keys, folder = prepared | {"sweep.trials": 5, "sweep.space": space}, tmp_path / "sweep"
    sweep, process = SweepFolder(Location.of(folder)), start(folder, keys, "sweep")
    done = wait_until(lambda: process.poll() is not None or [t for t in sweep.trials() if t.status == "finished"])
    assert process.poll() is None, process.stderr.read()
    kill_process_tree(process)
    code, output, errors = finish(start(folder, keys, "sweep"))
    assert code == 0, errors

    rows = read_table(folder)
    assert [row["trial"] for row in rows] == ["baseline", "trial-001", "trial-002", "trial-003", "trial-004"]
    assert all(trial in sweep.trials() for trial in done)
    assert len({row["curriculum.c0"] for row in rows}) == 5
    assert {row["model.heads"] for row in rows} == {"", "2", "3"}
    for row in rows:
        assert (row["status"] == "failed") == (row["model.heads"] == "3") == ("multiple of model.heads" in row["error"])
    best = max((row for row in rows if row["status"] == "finished"), key=lambda row: float(row["valid_bleu"]))
    assert f"Best: {best['trial']}" in output
    assert load_config(folder / "best.yaml").curriculum.c0 == float(best["curriculum.c0"] or 0.01)

    summary = json.loads((folder / "summary.json").read_text())
    tags = MlflowClient(summary["mlflow_tracking_uri"]).get_run(best["mlflow_run_id"]).data.tags
    assert tags["mlflow.parentRunId"] == summary["mlflow_run_id"]
    raynmt.report(folder, out=tmp_path / "report.html")
    assert "Left out, as unfinished or failed: trial-" in (tmp_path / "report.html").read_text()


def test_ctrl_c_stops_a_search_that_resumes_when_moved_and_prunes_a_trial(tmp_path, prepared, server, ray_files):
    """The tracking server refuses every run, which spares the time of logging models."""
    port, logins = server
    os.environ["MLFLOW_TRACKING_URI"] = f"http://ada:hunter2@127.0.0.1:{port}"
    keys = prepared | {"sweep.trials": 4, "sweep.space": {"train.learning_rate": [0.01, 0.02, 1e-7]}}
    keys |= {"sweep.concurrency": 1, "curriculum.c0": 1, "train.best_by": "perplexity"}
    keys |= {"train.max_steps": 24, "train.validate_every": 12}
    folder = tmp_path / "sweep"
    sweep, process = SweepFolder(Location.of(folder)), start(folder, keys, "sweep")
    wait_until(lambda: process.poll() is not None or (folder / "trials/baseline/metrics.jsonl").exists())
    os.killpg(process.pid, signal.SIGINT)
    code, first_output, first_errors = finish(process)
    assert code == 130, first_errors
    assert first_errors.endswith("Stopped. The same command goes on with the sweep.\n")
    assert "Traceback" not in first_errors
    assert "failed" not in [trial.status for trial in sweep.trials()]

    # Fix the order of the trials, so that the one that cannot learn is pruned against three that have finished.
    folder = folder.rename(tmp_path / "moved")
    sweep = SweepFolder(Location.of(folder))
    for index, learning_rate in enumerate([0.01, 0.02, 1e-7]):
        name = f"trial-{index + 1:03}"
        sweep.record(Trial(name, name, {"train.learning_rate": learning_rate}, {"train.learning_rate": index}))
    code, output, errors = finish(start(folder, keys, "sweep"))
    assert code == 0, errors
    outcomes = [(row["status"], int(row["steps"])) for row in read_table(folder)]
    assert outcomes == [("finished", 24)] * 3 + [("pruned", 12)]
    assert "Trials: 3 finished, 1 pruned" in output

    assert "refuses this run" in errors
    assert set(logins) == {"ada:hunter2"}
    assert "hunter2" not in first_output + first_errors + output + errors
    files = [file for root in (tmp_path, ray_files) for file in root.rglob("*") if file.is_file()]
    assert any(file.name.startswith("worker-") for file in files)
    assert not [file for file in files if b"hunter2" in file.read_bytes()]
