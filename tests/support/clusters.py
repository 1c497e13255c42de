"""Real Ray clusters of several nodes on this machine's loopback addresses."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import free_port, serving, wait_until

ROOT = Path(__file__).parents[2]
RAY = Path(sys.executable).parent / "ray"
ONE_AT_A_TIME = pytest.mark.xdist_group("ray_start")  # For tests with `ray start`, whose nodes take fixed ports.
HEAD = "127.0.0.2"
# Ray allows a second node only in the mode that rewrites 127.0.0.1, so such clusters take other loopback addresses.
SEVERAL_NODES = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1", "GLOO_SOCKET_IFNAME": "lo"}
SEVERAL_NODES |= {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "1000"}


def private_environment(home):
    """Variables under which Ray queries no cloud's metadata service, sends no statistics, and has its own token."""
    home.mkdir(parents=True, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    variables = os.environ | {"HOME": str(home), "RAY_AUTH_MODE": "token", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    variables |= {"RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{free_port()}/", "RAY_worker_niceness": "0"}
    variables["PATH"] = f"{RAY.parent}{os.pathsep}{variables['PATH']}"
    variables.pop("RAY_ADDRESS", None)
    subprocess.run([RAY, "get-auth-token", "--generate"], env=variables, check=True, capture_output=True)
    return variables


@contextlib.contextmanager
def node(environment, log, port, *options, host="127.0.0.1", wrapper=()):
    """A node that lasts for a `with` block, and then dies without notice."""
    common = ["--block", f"--node-ip-address={host}", "--disable-usage-stats", "--object-store-memory=200000000"]
    log.write_text("")
    command = [*wrapper, RAY, "start", *common, *options]
    with serving(command, port, log, host, env=environment | {"PYTHONUNBUFFERED": "1"}) as process:
        wait_until(lambda: "Ray runtime started" in log.read_text())  # Its port opens before it has joined.
        yield process


@contextlib.contextmanager
def head(environment, log, cpus):
    """Yields the environment of a command, or a `worker`, that joins it."""
    port, environment = free_port(), environment | SEVERAL_NODES
    options = ["--head", f"--port={port}", f"--num-cpus={cpus}", "--include-dashboard=false"]
    with node(environment, log, port, *options, host=HEAD):
        yield environment | {"RAY_ADDRESS": f"{HEAD}:{port}"}


def worker(cluster_env, log, cpus, host="127.0.0.3", wrapper=()):
    """A worker node. `cluster_env` is the environment that `head` yields."""
    port = free_port()
    options = [f"--address={cluster_env['RAY_ADDRESS']}", f"--num-cpus={cpus}", f"--node-manager-port={port}"]
    return node(cluster_env, log, port, *options, host=host, wrapper=wrapper)


def job_command(environment, port, verb, *arguments):
    """`ray job VERB` to the dashboard on `port`."""
    command = [RAY, "job", verb, f"--address=http://127.0.0.1:{port}", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=900)


def submit(environment, port, *arguments, wrapper=(), options=()):
    """`ray job submit`, as docs/cluster.md has it."""
    script = ["--", *wrapper, "python", *arguments]
    return job_command(environment, port, "submit", "--runtime-env=jobs/runtime-env.yaml", *options, *script)


def drain(cluster_env, node_id):
    """Give a node the notice that a cloud gives a spot instance before taking it away."""
    notice = ["--reason=DRAIN_NODE_REASON_PREEMPTION", "--reason-message=spot", "--deadline-remaining-seconds=600"]
    subprocess.run([RAY, "drain-node", f"--node-id={node_id}", *notice], env=cluster_env, check=True)


def actors_of(run):
    """The contents of a run's actors.json, or None before its actors have started."""
    with contextlib.suppress(FileNotFoundError):
        return json.loads((run / "actors.json").read_text())


def await_restart(process, run, earlier_actors):
    """Wait until new actors have replaced `earlier_actors`, or the command has ended."""
    wait_until(lambda: process.poll() is not None or actors_of(run) != earlier_actors)
