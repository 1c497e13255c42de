"""A real Slurm of two nodes on one machine. It needs root, and Debian's packages slurm-wlm and munge.

Each node has its own network, host name, processes and /tmp. A cable joins the two, and they reach nothing else.
"""

import contextlib
import os
import secrets
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from tests.support.commands import wait_until

ADDRESSES = {"node1": "10.77.0.1", "node2": "10.77.0.2"}
# Without cgroups, only Slurm's variables tell a job its size. linuxproc sends a job's SIGTERM to all its processes.
_CONFIG = """
ClusterName=raynmt
SlurmctldHost=node1({node1})
SlurmUser=root
AuthInfo=socket={work}/munge.socket,cred_expire=10
StateSaveLocation={work}/state
SlurmdSpoolDir=/tmp/slurmd
SlurmctldPidFile=/tmp/slurmctld.pid
SlurmdPidFile=/tmp/slurmd.pid
SlurmdLogFile={work}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2
MessageTimeout=60
MinJobAge=3600
KillWait=60
MailProg=/bin/true
NodeName=node1 NodeAddr={node1} CPUs=2 RealMemory=8192
NodeName=node2 NodeAddr={node2} CPUs=2 RealMemory=8192
PartitionName=all Nodes=ALL Default=YES MaxTime=INFINITE
"""


def why_not(work: Path) -> str | None:
    if missing := [name for name in ("slurmctld", "slurmd", "munged", "ip", "nsenter") if not shutil.which(name)]:
        return f"there is no {missing[0]}"
    if any(folder.resolve().is_relative_to("/tmp") for folder in (work, Path(__file__))):
        return "each node has its own /tmp, so neither --out nor the checkout may be in it"
    return "making the nodes needs root" if os.geteuid() else None


class SlurmNode:
    """All its processes end with the `stack`, since the first of them is the init of their PID namespace."""

    def __init__(self, name: str, environment: dict[str, str], stack: contextlib.ExitStack) -> None:
        init = f"hostname {name} && mount -t tmpfs tmpfs /tmp && ip link set lo up && echo && read line"
        unshare = ["unshare", "--net", "--uts", "--mount", "--pid", "--mount-proc", "--kill-child", "bash", "-c", init]
        process = subprocess.Popen(unshare, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.pid, self._environment = stack.enter_context(process).pid, environment
        assert process.stdout and process.stdout.readline()
        self._enter = ["nsenter", f"--target={self.pid}", "--net", "--uts", "--mount", f"--wd={Path.cwd()}"]
        self._enter.append(f"--pid=/proc/{self.pid}/ns/pid_for_children")

    def run(self, *command: object, check: bool = True) -> str:
        """Returns what the command printed."""
        words = [*self._enter, *map(str, command)]
        done = subprocess.run(words, env=self._environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if check and done.returncode:
            raise RuntimeError(f"{command} failed: {done.stdout}")
        return done.stdout


@contextlib.contextmanager
def two_nodes(work: Path, environment: dict[str, str]) -> Iterator[dict[str, SlurmNode]]:
    """Yield the nodes by name, once Slurm is ready. The controller is on node1. `work` gets its state and logs."""
    shutil.rmtree(work, ignore_errors=True)
    (work / "state").mkdir(parents=True)
    (work / "slurm.conf").write_text(_CONFIG.format(work=work, **ADDRESSES))
    (work / "munge.key").touch(0o600)
    (work / "munge.key").write_bytes(secrets.token_bytes(128))
    environment = environment | {"SLURM_CONF": str(work / "slurm.conf")}
    with contextlib.ExitStack() as stack:
        nodes = {name: SlurmNode(name, environment, stack) for name in ADDRESSES}
        first, second = nodes.values()
        ends = [["name", "cable", "netns", str(node.pid)] for node in (first, second)]
        subprocess.run(["ip", "link", "add", *ends[0], "type", "veth", "peer", *ends[1]], check=True)
        for name, node in nodes.items():
            node.run("ip", "address", "add", f"{ADDRESSES[name]}/24", "dev", "cable")
            node.run("ip", "link", "set", "cable", "up")
        files = [f"--{kind}-file={work}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
        first.run("munged", "--force", f"--socket={work}/munge.socket", *files)
        first.run("slurmctld", "-L", work / "controller.log")
        for node in nodes.values():
            node.run("slurmd")
        wait_until(lambda: first.run("sinfo", "--noheader", "--format=%D %t", check=False) == "2 idle\n", 120)
        yield nodes
