"""A real MLflow store in SQLite, and a local server that refuses everyone."""

import json
import os
import shutil
import socket
from pathlib import Path

import mlflow
import psutil
import pytest

from raynmt.storage.location import Location
from raynmt.storage.locking import locked
from raynmt.training.tracking.mirror import Mirror, ParentNotReady
from raynmt.training.tracking.store import Refusal, Store, default_experiment_name
from raynmt.training.tracking.tracker import Tracker
from raynmt.training.tracking.uris import check_database, tracking_uri
from tests.support.commands import wait_until
from tests.support.refusing_mlflow import refusing_server


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The folder of the runs and their database. Its name has each character that a URI treats specially."""
    return tmp_path_factory.mktemp("stores") / "why? #1 100%41"


@pytest.fixture
def run(home, transformer, request):
    return Location.of(shutil.copytree(transformer, home / request.node.name))


def send(run, remarks):
    """Mirror the run, and return it as MLflow has it."""
    store = Store(tracking_uri(run), remarks.append)
    Mirror(run, store, None).close("FINISHED", None)
    logged = store.client.get_run((run / "mlflow.json").read_json()["run_id"])
    assert len(store.client.get_metric_history(logged.info.run_id, "loss")) == 120
    return store.client, logged


def test_the_database_and_its_artifacts_lie_beside_the_run_whatever_the_path(run, home):
    send(run, [])
    check_database(tracking_uri(run))
    assert list(home.parent.iterdir()) == [home]
    assert (home / "mlflow.db").stat().st_size
    assert list((home / "mlflow-artifacts").rglob("config.yaml"))


def add_a_step(run, loss):
    metrics = run / "metrics.jsonl"
    metrics.write_bytes(metrics.read_bytes() + b'{"step": 121, "loss": %f}\n' % loss)


def last_loss(run, parent=None):
    """Mirror the run. Returns its id, and the last loss that MLflow has of it."""
    store = Store(tracking_uri(run), print)
    Mirror(run, store, parent).close("FINISHED", None)
    run_id = (run / "mlflow.json").read_json()["run_id"]
    return run_id, store.client.get_run(run_id).data.metrics["loss"]


def test_a_copy_gets_a_run_of_its_own_with_all_its_steps(run):
    client, original = send(run, [])
    copy = Location.of(shutil.copytree(run.path, f"{run.path}-copy"))
    _, logged = send(copy, [])
    assert (logged.info.run_name, logged.data.tags["raynmt.copied_from"]) == (copy.name, original.info.run_id)
    add_a_step(copy, 7)
    assert last_loss(copy) == (logged.info.run_id, 7)
    assert client.get_run(original.info.run_id).data.metrics == original.data.metrics
    assert send(run, [])[1].info.run_id == original.info.run_id


def test_a_moved_or_linked_folder_keeps_its_run_but_a_copy_that_outlives_the_original_does_not(run):
    run_id, _ = last_loss(run)
    moved = Location.of(shutil.move(run.path, f"{run.path}-moved"))
    os.symlink(moved.path, f"{run.path}-link")
    assert [last_loss(each)[0] for each in (moved, Location.of(f"{run.path}-link"))] == [run_id, run_id]

    copy = Location.of(shutil.copytree(moved.path, f"{run.path}-copy"))
    add_a_step(moved, 5)
    assert last_loss(moved) == (run_id, 5)
    shutil.rmtree(moved.path)
    add_a_step(copy, 7)
    copy_id, loss = last_loss(copy)
    assert (copy_id != run_id, loss) == (True, 7)


def test_another_host_keeps_the_run_only_if_it_shares_the_disk(run, monkeypatch):
    run_id, _ = last_loss(run)
    monkeypatch.setattr(socket, "gethostname", lambda: "another-host")
    assert last_loss(run)[0] == run_id
    shutil.copytree(shutil.move(run.path, f"{run.path}-on-the-first-host"), run.path)
    assert last_loss(run)[0] != run_id


def test_a_trial_of_a_copied_sweep_does_not_nest_under_the_original(run):
    client, original = send(run, [])
    sweep, trial = (Location.of(shutil.copytree(run.path, f"{run.path}-{name}")) for name in ("sweep", "trial"))
    with pytest.raises(ParentNotReady):
        last_loss(trial, sweep)
    sweep_id, _ = last_loss(sweep)
    assert (
        client.get_run(last_loss(trial, sweep)[0]).data.tags["mlflow.parentRunId"] == sweep_id != original.info.run_id
    )


def test_other_weights_of_the_same_step_arrive_and_the_same_ones_are_sent_once(run, lstm):
    store, summary = Store(tracking_uri(run), print), {"steps": 120, "best_step": 120}
    Mirror(run, store, None).close("FINISHED", summary)
    shutil.copytree(f"{lstm}/model", f"{run.path}/model", dirs_exist_ok=True)
    for _ in range(2):
        Mirror(run, store, None).close("FINISHED", summary)
    run_id = (run / "mlflow.json").read_json()["run_id"]
    assert len(store.client.get_run(run_id).outputs.model_outputs) == 2
    newest = mlflow.artifacts.download_artifacts(f"runs:/{run_id}/model", dst_path=f"{run.path}-download")
    (weights,) = Path(newest).rglob("model.safetensors")
    assert weights.read_bytes() == Path(lstm, "model/model.safetensors").read_bytes()


def test_a_validation_before_the_first_step_is_sent_once(run):
    metrics = run / "metrics.jsonl"
    metrics.write_bytes(b'{"step": 0, "valid_bleu": 1.5}\n' + metrics.read_bytes())
    send(run, [])
    client, logged = send(run, [])
    history = client.get_metric_history(logged.info.run_id, "valid_bleu")
    assert [metric.value for metric in history if metric.step == 0] == [1.5]


def test_a_record_with_a_password_keeps_its_run_and_loses_the_password(run):
    _, first = send(run, [])
    (run / "mlflow.json").write_json({"tracking_uri": "http://ada:hunter2@old.test", "run_id": first.info.run_id})
    assert send(run, [])[1].info.run_id == first.info.run_id
    assert b"hunter2" not in (run / "mlflow.json").read_bytes()


def test_a_deleted_experiment_gets_a_successor_unless_the_user_named_it(run, monkeypatch):
    client, first = send(run, remarks := [])
    client.delete_experiment(first.info.experiment_id)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "raynmt")
    with pytest.raises(Refusal, match=r"is deleted\. Restore it"):
        send(run, remarks)
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    assert client.get_experiment(send(run, remarks)[1].info.experiment_id).name == "raynmt-2"
    assert remarks == ["The MLflow experiment raynmt is deleted, so this run goes to raynmt-2."]


def test_the_default_experiment_on_databricks_is_an_absolute_path():
    uris = ("databricks", "databricks://profile", "http://databricks.test")
    assert [default_experiment_name(uri) for uri in uris] == ["/Shared/raynmt", "/Shared/raynmt", "raynmt"]


@pytest.fixture
def server():
    with refusing_server() as port_and_logins:
        yield port_and_logins


def test_a_refusal_is_told_at_once_and_the_password_reaches_only_the_server(run, server, tmp_path, caplog):
    port, logins = server
    stored = {"tracking_uri": f"http://ada:former@127.0.0.1:{port}", "run_id": "0" * 32}
    (run / "mlflow.json").write_text(json.dumps(stored))
    with (tmp_path / "ray.log").open("w") as output:
        tracker = Tracker(run, f"http://ada:hunter2%21@127.0.0.1:{port}", output)
        try:
            wait_until(lambda: "refuses this run, which goes on without it" in caplog.text, seconds=120)
            command_lines = [child.cmdline() for child in psutil.Process().children(recursive=True)]
            tracker.begin()
            assert tracker.end("FINISHED") == stored["run_id"]
        finally:
            tracker.abandon()
    assert set(logins) == {"ada:hunter2!"}
    assert tracker.uri == f"http://127.0.0.1:{port}"
    assert "No such login: ***" in caplog.text
    assert "does not have all of this run, and refuses it" in caplog.text
    assert "hunter2" not in caplog.text + (tmp_path / "ray.log").read_text() + str(command_lines)


def test_track_says_why_a_store_refuses_and_leaves_a_live_run_alone(command, run, server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ada:hunter2@127.0.0.1:{server[0]}")
    with locked(run):
        code, _, errors = command("track", run)
    assert (code, "Another command is running" in errors) == (2, True)
    code, output, errors = command("track", run)
    assert (code, output) == (1, "")
    assert "did not take all of" in errors
    assert "No such login: ***" in errors
    assert "hunter2" not in errors
