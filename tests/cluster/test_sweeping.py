import csv
import json

import pytest

import raynmt
from raynmt.config.loading import load_config
from raynmt.storage import Location
from raynmt.sweeping.folder import SweepFolder
from tests.support.commands import finish, kill_family, start, wait_until

pytestmark = pytest.mark.ray


def test_a_killed_search_resumes_records_failures_and_nests_in_mlflow(tmp_path, prepared):
    from mlflow import MlflowClient

    space = {"curriculum.c0": {"low": 0.05, "high": 0.5}, "model.heads": [2, 3], "train.betas": [[0.8, 0.9]]}
    keys, folder = prepared | {"sweep.trials": 5, "sweep.space": space}, tmp_path / "sweep"
    sweep, process = SweepFolder(Location.of(folder)), start(folder, keys, "sweep")
    done = wait_until(lambda: process.poll() is not None or [t for t in sweep.trials() if t.status == "finished"])
    assert process.poll() is None, process.stderr.read()
    kill_family(process)
    code, output, errors = finish(start(folder, keys, "sweep"))
    assert code == 0, errors

    rows = list(csv.DictReader((folder / "trials.csv").read_text().splitlines()))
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
