"""Clusters that the user starts: a real head that takes jobs, and nodes that come and go."""

import contextlib
import functools
import os
import shutil
import signal
import time

import psutil
import pytest

import raynmt
from raynmt.cluster import spot
from raynmt.cluster.translation_parts import PART_LINES
from raynmt.data import demo
from raynmt.storage.location import Location
from raynmt.training.run_folder import RunFolder
from raynmt.training.tracking.record import read_record
from raynmt.training.tracking.uris import sqlite_file
from tests.support import clusters, network_namespaces, runs
from tests.support.clusters import actors_of, await_restart
from tests.support.commands import (
    assert_equal_runs,
    await_line,
    await_step,
    finish,
    flags,
    free_port,
    start,
    wait_until,
)
from tests.support.ec2_metadata import metadata_service
from tests.support.runs import metrics
from tests.support.s3 import s3_server

pytestmark = [pytest.mark.cluster, clusters.ONE_AT_A_TIME]


@pytest.fixture
def environment(tmp_path_factory):
    return clusters.private_environment(tmp_path_factory.mktemp("home"))


@pytest.fixture
def out(tmp_path, monkeypatch):
    """A run's folder that outlasts the head: on a real S3 server if there is one."""
    if not shutil.which("weed"):
        yield str(tmp_path / "run")
        return
    with s3_server(tmp_path, monkeypatch) as uri_of:
        yield uri_of("run")


def stop_a_job_that_is_slow_to_save(environment, port, run):
    """`ray job stop`, with the actor suspended for longer than the 3 s after which Ray by default kills a job."""
    wait_until(run.metric_rows)
    actor = psutil.Process(run.read_actors()[0].pid)
    actor.suspend()
    assert raynmt.status(str(run.folder))["state"] == "running"
    assert clusters.job_command(environment, port, "stop", "--no-wait", "first").returncode == 0
    time.sleep(4)
    actor.resume()
    return clusters.job_command(environment, port, "logs", "--follow", "first").stdout


def logged_losses(uri, run_id):
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    history = sorted((metric.step, metric.value) for metric in client.get_metric_history(run_id, "loss"))
    return client.get_run(run_id).info.status, history


def test_jobs_train_stop_and_translate_on_a_real_head_and_outlast_it(tmp_path, out, environment, transformer):
    port, agent, run = free_port(), free_port(), RunFolder(Location.of(out))
    keys = {"train.max_steps": 300, "train.checkpoint_every": None, "train.validate_every": None}
    training = ["jobs/train.py", "demo", *flags(keys), "--out", out]
    submit = functools.partial(clusters.submit, environment, port)
    sources = [source for source, _ in demo.generate("demo:train")][: PART_LINES + 50]
    (tmp_path / "in").write_text("".join(f"{line}\n" for line in ["", *sources]))
    ports = [f"--port={free_port()}", f"--dashboard-port={port}", f"--dashboard-agent-listen-port={agent}"]
    with clusters.node(environment, tmp_path / "head.log", agent, "--head", "--num-cpus=2", *ports):
        assert "vanish with it" in submit("jobs/train.py", "demo", "--out", "runs/lost").stdout
        submit(*training, options=["--no-wait", "--submission-id=first"])
        printed = stop_a_job_that_is_slow_to_save(environment, port, run)
        losses = [(row.step, row.loss) for row in run.metric_rows()]
        assert f"Stopped, with step {len(losses)} saved" in printed
        assert ("is lost with the cluster" in printed) == (not run.folder.is_local)
        on_head = read_record(run.folder)
        assert logged_losses(on_head.tracking_uri, on_head.run_id) == ("KILLED", losses)
        trained = submit(*training)
        assert trained.returncode == 0, trained.stdout
        assert "MLflow does not have" not in printed + trained.stdout
        files = ["--input", tmp_path / "in", "--output", tmp_path / "out", "--beam", 1]
        translated = submit("jobs/translate.py", transformer, *files)
        assert translated.returncode == 0, translated.stdout
    assert_equal_runs(out, runs.train(tmp_path / "without-ray", keys)[0])
    sqlite_file(on_head.tracking_uri).unlink()  # As `ray down` leaves it.
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{tmp_path}/laptop/mlflow.db"
    place, losses = raynmt.track(out), [(row.step, row.loss) for row in run.metric_rows()]
    assert logged_losses(place["mlflow_tracking_uri"], place["mlflow_run_id"]) == ("FINISHED", losses)
    assert list((tmp_path / "laptop").rglob("MLmodel"))
    assert (tmp_path / "out").read_text().splitlines() == raynmt.translate(transformer, ["", *sources], beam=1)


def test_a_run_resizes_as_nodes_join_get_a_spot_notice_and_die(tmp_path, environment, prepared):
    folder, keys = tmp_path / "run", prepared | {"train.max_steps": 500, "train.checkpoint_every": 50}
    run = RunFolder(Location.of(folder))
    elastic = {"parallel.replicas": "auto", "parallel.max_replicas": 2}

    @contextlib.contextmanager
    def head_actor_suspended():
        """Keep the run from ending while a node starts, however slowly, and then wait for it to restart."""
        actors = actors_of(folder)
        (on_head,) = [actor["pid"] for actor in actors if actor["node"] == head]
        os.kill(on_head, signal.SIGSTOP)
        yield
        os.kill(on_head, signal.SIGCONT)
        await_restart(process, folder, actors)

    def nodes_in_use():
        return {actor["node"] for actor in actors_of(folder)}

    with clusters.head(environment, tmp_path / "head.log", cpus=1) as cluster_env, contextlib.ExitStack() as workers:
        process = start(folder, keys | elastic, env=cluster_env)
        await_step(process, folder, 3)
        (head,) = nodes_in_use()

        with head_actor_suspended():
            ec2 = workers.enter_context(metadata_service())
            spot_node = cluster_env | {spot.ADDRESS_VARIABLE: ec2.url}
            workers.enter_context(clusters.worker(spot_node, tmp_path / "first.log", cpus=1))
            errors = await_line(process, "room for another replica")
        (drained,) = nodes_in_use() - {head}
        await_step(process, folder, len(metrics(run)) + 3)

        with head_actor_suspended():
            workers.enter_context(clusters.worker(cluster_env, tmp_path / "second.log", cpus=1, host="127.0.0.4"))
            ec2.has_notice = True
            errors += await_line(process, "A node is being drained")
            step_at_notice = len(metrics(run))
        assert len(nodes_in_use()) == 2
        assert drained not in nodes_in_use()

        await_step(process, folder, len(metrics(run)) + 70)
        workers.close()
        code, _, last_errors = finish(process)
    errors += last_errors
    assert code == 0, errors
    starts = [line.split()[1] for line in errors.splitlines() if line.startswith("Starting")]
    assert starts == ["1", "2", "2", "1"]
    assert errors.count("The spot node 127.0.0.3 has its notice") == 1
    assert errors.count("An actor was lost") == 1  # Only the nodes' death is a failure.
    assert run.summary.read_json()["resumed_from"][1] >= step_at_notice  # The drain cost no step.
    assert_equal_runs(folder, runs.train(tmp_path / "without-ray", keys)[0])


def test_a_run_on_two_hosts_recovers_when_the_link_to_one_is_cut(tmp_path, environment, prepared):
    if reason := network_namespaces.missing_requirement():
        pytest.skip(reason)
    folder, keys = tmp_path / "run", prepared | {"train.max_steps": 60, "train.checkpoint_every": 5}
    elastic = {"parallel.replicas": "auto", "parallel.max_replicas": 2}
    environment |= network_namespaces.health_check_settings()
    with network_namespaces.two_hosts(environment, tmp_path) as (head, worker, cluster_env):
        process = start(folder, keys | elastic, env=cluster_env, wrapper=head.wrapper)
        await_step(process, folder, 7)
        network_namespaces.cut_link(worker)
        nodes = {actor["node"] for actor in actors_of(folder)}
        code, _, errors = finish(process)
    assert code == 0, errors
    assert (len(nodes), len(actors_of(folder)), errors.count("An actor was lost")) == (2, 1, 1)
    assert "An actor was lost" in raynmt.status(folder)["last_error"]["message"]
    assert_equal_runs(folder, runs.train(tmp_path / "without-ray", keys)[0])
