"""Clusters that the user starts: a real head that takes jobs, and nodes that come and go."""

import functools
import itertools
import os
import signal

import pytest

import raynmt
from raynmt.cluster.translation import PART_LINES
from raynmt.corpus import demo
from tests.support import clusters, runs
from tests.support.clusters import actors_of
from tests.support.commands import assert_equal_runs, await_step, finish, flags, free_port, start, wait_until

pytestmark = pytest.mark.ray


@pytest.fixture
def environment(tmp_path_factory):
    return clusters.private_environment(tmp_path_factory.mktemp("home"))


def test_jobs_train_and_translate_on_a_real_head(tmp_path, environment, transformer):
    port, agent = free_port(), free_port()
    submit = functools.partial(clusters.submit, environment, port)
    sources = [source for source, _ in demo.generate("demo:train")][: PART_LINES + 50]
    (tmp_path / "in").write_text("".join(f"{line}\n" for line in ["", *sources]))
    ports = [f"--port={free_port()}", f"--dashboard-port={port}", f"--dashboard-agent-listen-port={agent}"]
    with clusters.node(environment, tmp_path / "head.log", agent, "--head", "--num-cpus=2", *ports):
        assert "vanish with it" in submit("jobs/train.py", "demo", "--out", "runs/lost").stdout
        trained = submit("jobs/train.py", "demo", *flags({}), "--out", tmp_path / "run")
        assert trained.returncode == 0, trained.stdout
        assert "MLflow does not have" not in trained.stdout
        files = ["--input", tmp_path / "in", "--output", tmp_path / "out", "--beam", 1]
        translated = submit("jobs/translate.py", transformer, *files)
        assert translated.returncode == 0, translated.stdout
    assert_equal_runs(tmp_path / "run", runs.train(tmp_path / "plain", {})[0])
    assert (tmp_path / "out").read_text().splitlines() == raynmt.translate(transformer, ["", *sources], beam=1)


def test_a_run_grows_and_shrinks_by_replicas_as_nodes_come_and_go(tmp_path, environment, prepared):
    folder, keys = tmp_path / "run", prepared | {"train.max_steps": 500, "train.checkpoint_every": 50}
    elastic = {"parallel.replicas": "auto", "parallel.max_replicas": 2}
    with clusters.head(environment, tmp_path / "head.log", cpus=1) as joining:
        process = start(folder, keys | elastic, env=joining)
        await_step(process, folder, 3)
        leader = actors_of(folder)[0]["pid"]
        os.kill(leader, signal.SIGSTOP)  # Hold the run still while the node starts, however slowly.
        with clusters.worker(joining, tmp_path / "worker.log", cpus=1):
            early = list(itertools.takewhile(lambda line: "room for another replica" not in line, process.stderr))
            os.kill(leader, signal.SIGCONT)
            wait_until(lambda: process.poll() is not None or len(actors_of(folder)) == 2)
            assert len({actor["node"] for actor in actors_of(folder)}) == 2
            await_step(process, folder, len((folder / "metrics.jsonl").read_text().splitlines()) + 70)
        code, _, errors = finish(process)
    assert code == 0, errors
    starts = [line.split()[1] for line in [*early, *errors.splitlines()] if line.startswith("Starting")]
    assert starts == ["1", "2", "1"]
    assert_equal_runs(folder, runs.train(tmp_path / "plain", keys)[0])
