"""jobs/slurm.sbatch under a real Slurm, on one node and on two. It needs root, and Debian's slurm-wlm and munge."""

import functools
import json
import os
import re
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.cluster import slurm_hosts
from benchmarks.cluster.slurm_hosts import SlurmNode
from benchmarks.common import arguments, saved
from raynmt.storage.location import Location
from raynmt.training.run_folder import RunFolder
from tests.support import clusters, runs
from tests.support.commands import flags, wait_until

# There are no periodic checkpoints, so any checkpoint before the last step was saved on a signal.
KEYS = {"parallel.replicas": 2, "model.dropout": 0.1, "train.precision": "float32", "data.test": None}
KEYS |= {"train.max_steps": 150, "train.checkpoint_every": None, "train.checkpoint_minutes": None}
HOLD_AT_STEP, WARNING_MINUTES, WAIT_SECONDS = 20, 5, 1200
ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")
_LOCAL_SETTINGS = ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "GLOO_SOCKET_IFNAME", "RAY_TMPDIR", "TMPDIR")
Findings = dict[str, object]


class BatchJob:
    """One submission of the script, with one CPU on each node."""

    def __init__(self, nodes: dict[str, SlurmNode], log: Path, options: list[str], command: list[object]) -> None:
        self._nodes, self.log, self.slurm = nodes, log, nodes["node1"].run
        log.write_text("")
        sbatch = ["sbatch", "--parsable", "--cpus-per-task=1", "--mem=4G", f"--output={log}", *options]
        self.id = self.slurm(*sbatch, clusters.ROOT / "jobs/slurm.sbatch", *command).strip()

    def field(self, name: str) -> str:
        return re.findall(rf"\b{name}=(\S+)", self.slurm("scontrol", "show", "job", self.id))[0]

    def wait_for(self, condition: Callable[[], object]) -> None:
        """Fails if the job ends first. Slurm is asked only now and then, since that is slow."""
        for _ in range(WAIT_SECONDS // 5):
            for _ in range(100):
                if condition():
                    return
                time.sleep(0.05)
            if self.field("JobState") in ENDED and not condition():
                break
        raise RuntimeError(f"Job {self.id} did not get that far:\n{self.log.read_text()}")

    def _processes(self, name: str) -> list[tuple[SlurmNode, str]]:
        """The node and the id of each process that has `name` in its command line."""
        listings = {node: node.run("ps", "-e", "-ww", "-o", "pid=,args=").splitlines() for node in self._nodes.values()}
        return [(node, line.split()[0]) for node, lines in listings.items() for line in lines if name in line]

    def signal_actors(self, name: str) -> None:
        actors = self._processes("ray::RayTrainWorker")
        assert len(actors) == KEYS["parallel.replicas"]
        for node, pid in actors:
            node.run("kill", f"-{name}", pid)

    def delay_the_command(self, seconds: float) -> None:
        ((node, pid),) = wait_until(lambda: self._processes("-m raynmt train"))
        node.run("kill", "-STOP", pid)
        time.sleep(seconds)
        node.run("kill", "-CONT", pid)

    def update(self, setting: str) -> None:
        self.slurm("scontrol", "update", f"JobId={self.id}", setting)

    def outcome(self) -> Findings:
        while self.field("JobState") not in ENDED:
            time.sleep(3)
        fields = {name: self.field(name) for name in ("JobState", "ExitCode", "Restarts", "NumNodes")}
        return fields | {"log": self.log.read_text().splitlines()}


class Cases:
    def __init__(self, work: Path, nodes: dict[str, SlurmNode]) -> None:
        self.work, self.nodes = work, nodes
        self.keys = KEYS | {"data.prepared": str(runs.prepare(work / "corpus", KEYS).folder)}

    def _train(self, name: str, options: list[str], keys: dict[str, object]) -> tuple[Path, BatchJob]:
        shutil.rmtree(run := self.work / name, ignore_errors=True)
        command = ["train", "demo", *flags(self.keys | keys), "--out", run]
        return run, BatchJob(self.nodes, self.work / f"{name}.log", options, command)

    def _train_and_hold(self, name: str, node_count: int, delay: float = 0) -> tuple[Path, BatchJob]:
        """Its actors are stopped, since Slurm may take longer to signal the job than the run would take to finish."""
        run, job = self._train(name, [f"--nodes={node_count}"], {})
        if delay:
            job.delay_the_command(delay)
        metrics = run / "metrics.jsonl"
        job.wait_for(lambda: metrics.exists() and metrics.read_bytes().count(b"\n") >= HOLD_AT_STEP)
        job.signal_actors("STOP")
        return run, job

    def _compare_with_undisturbed(self, run: Path) -> Findings:
        shutil.rmtree(self.work / "undisturbed", ignore_errors=True)  # An earlier one may be from other code.
        both = [RunFolder(Location.of(run)), runs.train(self.work / "undisturbed", self.keys)[0]]
        losses = [[row.loss for row in each.metric_rows()] for each in both]
        return {
            "steps": len(losses[0]),
            "same_losses": losses[0] == losses[1],
            "same_weights": len({(each.model / "model.safetensors").read_bytes() for each in both}) == 1,
            "resumed_from": both[0].read_summary().resumed_from,
        }

    def _left_behind(self) -> list[str]:
        """Ray's processes and temporary folders, on either node."""
        listings = [node.run("sh", "-c", "ps -e -o comm=; ls /tmp") for node in self.nodes.values()]
        return re.findall(r"^(?:ray|gcs_server).*", "".join(listings), re.MULTILINE)

    def warning(self, node_count: int) -> Findings:
        """Two replicas get Slurm's warning of the time limit. The job must save, requeue itself, and finish."""
        run, job = self._train_and_hold(f"warning-{node_count}", node_count, delay=60)  # A younger job is not requeued.
        job.update(f"EndTime=now+{WARNING_MINUTES}minutes")  # The warning is then due, at Slurm's next check.
        job.wait_for(lambda: "Saving a checkpoint" in job.log.read_text())
        job.signal_actors("CONT")
        job.wait_for(lambda: "Requeueing" in job.log.read_text())
        job.update("TimeLimit=60")
        found = job.outcome() | {"nodes_of_actors": len({actor["node"] for actor in clusters.actors_of(run)})}
        return found | self._compare_with_undisturbed(run) | {"left_behind": self._left_behind()}

    def sigterm(self, node_count: int) -> Findings:
        """`scancel` sends SIGTERM to every process, with no warning. The job must save, and stay cancelled."""
        run, job = self._train_and_hold(f"sigterm-{node_count}", node_count)
        found = self._neighbour() if node_count > 1 else {}
        job.slurm("scancel", job.id)  # Slurm sends SIGCONT first.
        found |= job.outcome() | {"checkpoint": RunFolder(Location.of(run)).newest_checkpoint()}
        runs.train(run, self.keys)
        return found | self._compare_with_undisturbed(run) | {"left_behind": self._left_behind()}

    def _neighbour(self) -> Findings:
        """While a job runs, another starts and ends its Ray on the same nodes, and a client tries without a token."""
        first = self.nodes["node1"]
        address = re.findall(r"--gcs-address=(\S+)", first.run("ps", "-e", "-ww", "-o", "args="))[0]
        program = f"import ray; ray.init({address!r})"
        refusal = first.run("env", "RAY_AUTH_MODE=disabled", sys.executable, "-c", program, check=False)
        neighbour = BatchJob(self.nodes, self.work / "neighbour.log", ["--nodes=2"], ["--version"])
        return {"neighbour": neighbour.outcome(), "without_a_token": refusal.splitlines()[-1]}

    def unattended(self) -> Findings:
        """One actor trains for longer than its job may last, and nothing is stopped or changed from outside."""
        keys = {"parallel.replicas": 1, "train.max_steps": None, "train.max_minutes": 2.5, "train.log_every": 100}
        run, job = self._train("unattended", [f"--time={WARNING_MINUTES + 2}"], keys)
        return job.outcome() | {"resumed_from": RunFolder(Location.of(run)).read_summary().resumed_from}

    def failure(self) -> Findings:
        """The layout needs two CPUs, which the machine has and the job has not. The job must fail, and stay failed."""
        return self._train("failure", [], {"parallel.cpus_per_actor": 1})[1].outcome()


def job_environment(home: Path) -> dict[str, str]:
    """As on a cluster, nothing keeps Ray or gloo to loopback, and `python` is the one that has raynmt."""
    environment = {name: value for name, value in os.environ.items() if name not in _LOCAL_SETTINGS}
    home.mkdir(parents=True, exist_ok=True)
    return environment | {"HOME": str(home), "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def main() -> None:
    cases: dict[str, Callable[[Cases], Findings]] = {"failure": Cases.failure, "unattended": Cases.unattended}
    for case in (Cases.warning, Cases.sigterm):
        cases |= {f"{case.__name__}-{count}": functools.partial(case, node_count=count) for count in (1, 2)}
    parser = arguments(__doc__, data=False)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    options = parser.parse_args()
    work = options.out.resolve() / "work"
    if reason := slurm_hosts.why_not(work):
        parser.error(reason)

    def measure(name: str) -> Findings:
        with slurm_hosts.two_nodes(work / "slurm", job_environment(work / "home")) as nodes:
            return {"slurm": nodes["node1"].run("sinfo", "--version").strip()} | cases[name](Cases(work, nodes))

    for name in options.cases:
        result = saved(options.out / f"slurm-{name}.json", functools.partial(measure, name))
        print(name, json.dumps(result, indent=1), flush=True)


if __name__ == "__main__":
    main()
