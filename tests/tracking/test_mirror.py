"""A real MLflow store in SQLite, and a local server that refuses everyone."""

import json
import shutil

import psutil
import pytest

from raynmt.locking import locked
from raynmt.storage import Location
from raynmt.tracking.mirror import Mirror
from raynmt.tracking.store import Refusal, Store, default_experiment_name
from raynmt.tracking.tracker import Tracker
from raynmt.tracking.uris import check_database, tracking_uri
from tests.support.commands import wait_until
from tests.support.tracking import refusing_server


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
