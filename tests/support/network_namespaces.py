"""Two hosts on one machine: network namespaces that are joined by a veth pair, the "cable", and reach nothing else."""

import contextlib
import re
import shutil
import subprocess

import psutil
import yaml

from tests.support.clusters import RAY, ROOT
from tests.support.commands import kill_process_tree, wait_until

HEAD_ADDRESS, WORKER_ADDRESS, PORT = "10.77.0.1", "10.77.0.2", 6379


def missing_requirement():
    """What this machine lacks to create the namespaces, or None."""
    if missing := [name for name in ("ip", "nsenter", "unshare") if not shutil.which(name)]:
        return f"there is no {missing[0]}"
    probe = subprocess.run(["unshare", "--net", "ip", "link", "add", "type", "veth"], capture_output=True, text=True)
    return f"making network namespaces needs root: {probe.stderr.strip()}" if probe.returncode else None


def health_check_settings():
    """The variables with which cluster.yaml's head decides that a silent node is dead."""
    commands = " ".join(yaml.safe_load((ROOT / "cluster.yaml").read_text())["head_start_ray_commands"])
    return dict(re.findall(r"(RAY_health_check_\w+)=(\d+)", commands))


class Host:
    """`wrapper` is what to put before a command to run it on this host."""

    def __init__(self, stack):
        self._stack = stack
        holder = ["unshare", "--net", "sh", "-c", "echo && read line"]  # The namespace lasts as long as this process.
        process = stack.enter_context(subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert process.stdout.readline()
        self.pid, self.wrapper = process.pid, ("nsenter", f"--target={process.pid}", "--net")
        self.ip("link set lo up")

    def ip(self, arguments):
        subprocess.run([*self.wrapper, "ip", *arguments.split()], check=True)

    def start_ray(self, address, environment, log, *options):
        common = ["--block", f"--node-ip-address={address}", "--num-cpus=1", "--object-store-memory=200000000"]
        with log.open("w") as output:
            command = [*self.wrapper, RAY, "start", *common, "--disable-usage-stats", *options]
            process = psutil.Popen(command, stdout=output, stderr=output, env=environment | {"PYTHONUNBUFFERED": "1"})
        self._stack.callback(kill_process_tree, process)
        wait_until(lambda: process.poll() is not None or "Ray runtime started" in log.read_text())
        assert process.poll() is None, log.read_text()


@contextlib.contextmanager
def two_hosts(environment, logs):
    """A Ray node with one CPU on each. Yields the head, the worker, and the environment of a command on the head."""
    environment = environment | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
    environment.pop("GLOO_SOCKET_IFNAME", None)
    with contextlib.ExitStack() as stack:
        head, worker = Host(stack), Host(stack)
        head.ip(f"link add cable type veth peer name cable netns {worker.pid}")
        for host, address in ((head, HEAD_ADDRESS), (worker, WORKER_ADDRESS)):
            host.ip(f"address add {address}/24 dev cable")
            host.ip("link set cable up")
            host.ip("route add default dev cable")  # Ray finds a host's address by its route to the outside.
        options = ["--head", f"--port={PORT}", "--include-dashboard=false"]
        head.start_ray(HEAD_ADDRESS, environment, logs / "head.log", *options)
        worker.start_ray(WORKER_ADDRESS, environment, logs / "worker.log", f"--address={HEAD_ADDRESS}:{PORT}")
        yield head, worker, environment | {"RAY_ADDRESS": f"{HEAD_ADDRESS}:{PORT}"}


def cut_link(host):
    """Drop all packets without closing any connection, as when a node loses its network or its power."""
    host.ip("link set cable down")
