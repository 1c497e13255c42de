"""Clusters that the user starts: a real head that takes jobs, and nodes that come and go."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import raynmt
from raynmt.cluster.translation import PART_LINES
from raynmt.corpus import demo
from tests.support import runs
from tests.support.commands import assert_equal_runs, await_step, finish, flags, free_port, serving, start, wait_until

ROOT = Path(__file__).parents[2]
RAY = Path(sys.executable).parent / "ray"


@pytest.fixture
def environment(tmp_path_factory):
    """A home in which Ray asks no cloud's metadata address, reports to nobody, and has a token of its own."""
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    variables = os.environ | {"HOME": str(home), "RAY_AUTH_MODE": "token", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    variables |= {"RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{free_port()}/", "RAY_worker_niceness": "0"}
    variables["PATH"] = f"{RAY.parent}{os.pathsep}{variables['PATH']}"
    del variables["RAY_ADDRESS"]
    subprocess.run([RAY, "get-auth-token", "--generate"], env=variables, check=True, capture_output=True)
    return variables


def node(environment, log, port, *options, host="127.0.0.1"):
    common = ["--block", f"--node-ip-address={host}", "--disable-usage-stats", "--object-store-memory=200000000"]
    return serving([RAY, "start", *common, *options], port, log, host, env=environment)


@pytest.mark.ray
def test_jobs_train_and_translate_on_a_real_head(tmp_path, environment, transformer):
    port = free_port()

    def submit(*arguments):
        options = [f"--address=http://127.0.0.1:{port}", "--runtime-env=jobs/runtime-env.yaml", "--", "python"]
        command = [RAY, "job", "submit", *options, *map(str, arguments)]
        return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=600)

    sources = [source for source, _ in demo.generate("demo:train")][: PART_LINES + 50]
    (tmp_path / "in").write_text("".join(f"{line}\n" for line in ["", *sources]))
    agent = free_port()
    ports = [f"--port={free_port()}", f"--dashboard-port={port}", f"--dashboard-agent-listen-port={agent}"]
    with node(environment, tmp_path / "head.log", agent, "--head", "--num-cpus=2", *ports):
        assert "vanish with it" in submit("jobs/train.py", "demo", "--out", "runs/lost").stdout
        trained = submit("jobs/train.py", "demo", *flags({}), "--out", tmp_path / "run")
        assert trained.returncode == 0, trained.stdout
        files = ["--input", tmp_path / "in", "--output", tmp_path / "out", "--beam", 1]
        translated = submit("jobs/translate.py", transformer, *files)
        assert translated.returncode == 0, translated.stdout
    assert_equal_runs(tmp_path / "run", runs.train(tmp_path / "plain", {})[0])
    assert (tmp_path / "out").read_text().splitlines() == raynmt.translate(transformer, ["", *sources], beam=1)


@pytest.mark.ray
def test_a_run_grows_and_shrinks_by_replicas_as_nodes_come_and_go(tmp_path, environment, prepared):
    port, folder = free_port(), tmp_path / "run"
    keys = prepared | {"train.max_steps": 500, "train.checkpoint_every": 50}
    elastic = {"parallel.replicas": "auto", "parallel.max_replicas": 2}
    environment |= {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "1000"}
    # Ray allows a second node only in the mode that rewrites 127.0.0.1, so these take other loopback addresses.
    environment |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1", "GLOO_SOCKET_IFNAME": "lo"}
    head = ["--head", f"--port={port}", "--num-cpus=1", "--include-dashboard=false"]

    def actors():
        with contextlib.suppress(FileNotFoundError):
            return json.loads((folder / "actors.json").read_text())

    with node(environment, tmp_path / "head.log", port, *head, host="127.0.0.2"):
        process = start(folder, keys | elastic, env=environment | {"RAY_ADDRESS": f"127.0.0.2:{port}"})
        await_step(process, folder, 3)
        os.kill(actors()[0]["pid"], signal.SIGSTOP)  # Hold the run still while the node starts, however slowly.
        own = free_port()
        joining = [f"--address=127.0.0.2:{port}", "--num-cpus=1", f"--node-manager-port={own}"]
        with node(environment, tmp_path / "worker.log", own, *joining, host="127.0.0.3"):
            early = list(itertools.takewhile(lambda line: "room for another replica" not in line, process.stderr))
            os.kill(actors()[0]["pid"], signal.SIGCONT)
            wait_until(lambda: process.poll() is not None or len(actors()) == 2)
            assert len({actor["node"] for actor in actors()}) == 2
            await_step(process, folder, len((folder / "metrics.jsonl").read_text().splitlines()) + 70)
        code, _, errors = finish(process)
    assert code == 0, errors
    assert [line.split()[1] for line in [*early, *errors.splitlines()] if line.startswith("Starting")] == ["1", "2", "1"]
    assert_equal_runs(folder, runs.train(tmp_path / "plain", keys)[0])


def test_cluster_yaml_fits_rays_schema_and_scales_from_zero():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    validate_config(prepare_config(config))
    workers = config["available_node_types"]["gpu"]
    assert (workers["min_workers"], workers["node_config"]["InstanceMarketOptions"]) == (0, {"MarketType": "spot"})
