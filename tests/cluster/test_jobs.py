"""Clusters that the user starts: a real head that takes jobs, and nodes that come and go."""

import contextlib
import functools
import os
import signal

import pytest

import raynmt
from raynmt.cluster.translation import PART_LINES
from raynmt.corpus import demo
from raynmt.storage import Location
from raynmt.training.run_folder import RunFolder
from tests.support import clusters, runs
from tests.support.clusters import actors_of, await_restart
from tests.support.commands import (
    assert_equal_runs,
    await_line,
    await_step,
    finish,
    flags,
    free_port,
    start,
)
from tests.support.runs import metrics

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


def test_a_run_follows_nodes_that_join_are_drained_and_die(tmp_path, environment, prepared):
    folder, keys = tmp_path / "run", prepared | {"train.max_steps": 500, "train.checkpoint_every": 50}
    run = RunFolder(Location.of(folder))
    elastic = {"parallel.replicas": "auto", "parallel.max_replicas": 2}

    @contextlib.contextmanager
    def held_still():
        """Keep the run from ending while a node starts, however slowly, and then wait for it to restart."""
        actors = actors_of(folder)
        os.kill(actors[0]["pid"], signal.SIGSTOP)
        yield
        os.kill(actors[0]["pid"], signal.SIGCONT)
        await_restart(process, folder, actors)

    def nodes_in_use():
        return {actor["node"] for actor in actors_of(folder)}

    with clusters.head(environment, tmp_path / "head.log", cpus=1) as joining, contextlib.ExitStack() as workers:
        process = start(folder, keys | elastic, env=joining)
        await_step(process, folder, 3)
        (head,) = nodes_in_use()

        with held_still():
            workers.enter_context(clusters.worker(joining, tmp_path / "first.log", cpus=1))
            errors = await_line(process, "room for another replica")
        (drained,) = nodes_in_use() - {head}
        await_step(process, folder, len(metrics(run)) + 3)

        with held_still():
            workers.enter_context(clusters.worker(joining, tmp_path / "second.log", cpus=1, host="127.0.0.4"))
            clusters.drain(joining, drained)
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
    assert errors.count("An actor was lost") == 1  # Only the nodes' death is a failure.
    assert run.summary.read_json()["resumed_from"][1] >= step_at_notice  # The drain cost no step.
    assert_equal_runs(folder, runs.train(tmp_path / "plain", keys)[0])
