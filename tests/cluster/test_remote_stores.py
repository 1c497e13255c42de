"""A real S3 server and a real MLflow server, on loopback."""

import shutil
import sys

import pytest

import raynmt
from raynmt.data import demo
from raynmt.storage.location import Location
from raynmt.storage.locking import locked
from raynmt.training.run_folder import RunFolder
from tests.support import runs
from tests.support.commands import assert_equal_runs, await_step, finish, free_port, serving, start
from tests.support.s3 import s3_server

pytestmark = [pytest.mark.cluster, pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS is not on the PATH")]


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    with s3_server(tmp_path, monkeypatch) as uri_of:
        yield uri_of


def test_a_run_on_s3_outlasts_an_mlflow_outage(tmp_path, bucket, monkeypatch):
    from mlflow import MlflowClient

    port, run = free_port(), bucket("run")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ada:hunter2@127.0.0.1:{port}")
    files = runs.write_pairs(tmp_path, demo.generate("demo:train"))
    for file in files:
        Location.of(bucket(file.name)).write_bytes(file.read_bytes())
    keys = {"train.max_steps": 30, "train.checkpoint_every": 10}
    process = start(run, keys | {"data.train": [bucket(file.name) for file in files]})
    await_step(process, run, 1)
    code, output, errors = finish(process)
    assert code == 0, errors
    assert errors.index("is failing. The run goes on") < errors.index("MLflow does not have all of this run")
    assert "hunter2" not in output + errors
    assert_equal_runs(run, runs.train(tmp_path / "without-ray", keys)[0])
    assert raynmt.translate(run, ["A dog."]) == raynmt.translate(tmp_path / "without-ray", ["A dog."])

    server = [sys.executable, "-m", "mlflow", "server", f"--port={port}", "--host=127.0.0.1", "--workers=1"]
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    with serving([*server, "--backend-store-uri=sqlite:///server.db"], port, tmp_path / "mlflow.log", cwd=tmp_path):
        assert finish(start(run, keys | {"data.train": [bucket(file.name) for file in files]}))[0] == 0
        folder = RunFolder(Location.of(run))
        history = MlflowClient().get_metric_history(folder.read_summary().mlflow_run_id, "loss")
    assert sorted((m.step, m.value) for m in history) == [(row.step, row.loss) for row in folder.metric_rows()]
    assert list((tmp_path / "mlartifacts").rglob("MLmodel"))
    stored = [Location.of(tmp_path / "server.db"), *Location.of(tmp_path / "mlartifacts").files_below()]
    assert not [file for file in [*folder.folder.files_below(), *stored] if b"hunter2" in file.read_bytes()]


def test_a_remote_folders_lock_excludes_other_commands_unless_it_is_stale(bucket):
    folder = Location.of(bucket("run"))
    with locked(folder), pytest.raises(raynmt.InputError, match="Another command"), locked(folder):
        pass
    (folder / ".lock").write_text("left by a killed command")
    with locked(folder):
        assert (folder / ".lock").read_bytes() != b"left by a killed command"
