"""`python -m raynmt.cluster.slurm ARGUMENTS...` runs `raynmt ARGUMENTS...` as a Slurm batch job: see jobs/slurm.sbatch.

This process is the batch script's own. It starts a Ray on the job's nodes, runs the command, passes Slurm's signals on,
and requeues the job if the command stopped for the time limit. The Ray has a new token, free ports and a private
temporary folder, so it shares nothing with other jobs on the same nodes. It has not been run with GPUs.
"""

import contextlib
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence

from raynmt.errors import InputError, Interrupted, RaynmtError, TrainingError

_JOIN_FLAG = "--join-head"
_JOINED = "raynmt: this node has joined"
_MIN_SECONDS_BEFORE_WARNING = 60  # A job that is warned sooner would be requeued for ever, and never train.


def _report(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _scontrol(*arguments: str) -> str:
    result = subprocess.run(["scontrol", *arguments], capture_output=True, text=True)
    if result.returncode:
        raise TrainingError(f"`scontrol {' '.join(arguments)}` failed: {(result.stderr or result.stdout).strip()}")
    return result.stdout


def _own_address_toward(peer: str) -> str:
    """This node's IP address on the network that leads to `peer`. Its host name may resolve to loopback."""
    try:
        family, kind, _, _, address = socket.getaddrinfo(peer, 1, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(address)  # For UDP this only chooses a route, and sends nothing.
            return str(probe.getsockname()[0])
    except OSError as error:
        raise TrainingError(f"The node {socket.gethostname()} has no route to {peer}: {error}") from error


@contextlib.contextmanager
def _private_temporary_folder() -> Iterator[str]:
    """It is not under TMPDIR, which on a cluster is often shared between nodes, or too long for Ray's socket paths."""
    parent = os.environ.get("RAY_TMPDIR", "/tmp")
    with tempfile.TemporaryDirectory(prefix="raynmt-", dir=parent, ignore_cleanup_errors=True) as folder:
        yield folder


@contextlib.contextmanager
def _ray_node(peer: str, head_address: str | None) -> Iterator[str]:
    """Run this node's Ray, on the network that leads to `peer`. Yields the head's address."""
    # Ray reads its authentication mode when it is imported, which must therefore come after `run_job` has set it.
    from raynmt.cluster import ray_internals, runtime

    os.environ.update(runtime.NODE_ENVIRONMENT)
    with (
        _private_temporary_folder() as folder,
        ray_internals.running_node(_own_address_toward(peer), head_address, temp_dir=folder) as address,
    ):
        yield address


def _serve_as_worker_node(head_address: str) -> None:
    """What srun runs on each further node. It ends when the batch process closes its input, and not on a signal."""
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    with _ray_node(head_address.rpartition(":")[0].strip("[]"), head_address):
        print(_JOINED, flush=True)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Nobody reads the pipe from here on.
        sys.stdin.read()


@contextlib.contextmanager
def _worker_nodes(names: Sequence[str], head_address: str) -> Iterator[None]:
    """Start a Ray node on each of these Slurm nodes, and wait until all have joined."""
    count = len(names)
    srun = ["srun", f"--nodelist={','.join(names)}", f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1"]
    # Each task gets all of the job's CPUs and GPUs on its node. The token travels in its environment.
    srun += ["--whole", "--cpu-bind=none", "--mpi=none", "--export=ALL", "--input=all", "--kill-on-bad-exit=1"]
    command = [*srun, sys.executable, "-m", "raynmt.cluster.slurm", _JOIN_FLAG, head_address]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, errors="replace") as step:
        assert step.stdout
        try:
            for _ in names:
                if not any(_JOINED in line for line in step.stdout):
                    raise TrainingError("Ray did not start on all of the job's nodes. The lines above say why.")
        except KeyboardInterrupt:
            step.terminate()  # It may still be waiting for its nodes.
            raise
        yield


@contextlib.contextmanager
def _job_cluster() -> Iterator[dict[str, str]]:
    """Yield the variables that give a command this job's own Ray."""
    if os.environ.get("SLURM_JOB_NUM_NODES", "1") == "1":
        with _private_temporary_folder() as folder:
            yield {"RAY_ADDRESS": "local", "RAY_TMPDIR": folder}
        return
    names = _scontrol("show", "hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
    others = [name for name in names if name != os.environ["SLURMD_NODENAME"]]
    # A node's name in Slurm need not be its name on the network.
    peer = re.findall(r"\bNodeAddr=(\S+)", _scontrol("show", "node", others[0]))[0]
    _report(f"Starting Ray on {len(names)} nodes")
    with _ray_node(peer, head_address=None) as address, _worker_nodes(others, address):
        yield {"RAY_ADDRESS": address}


class _SignalRelay:
    """Passes SIGUSR1 and SIGTERM on to the `command`, or raises KeyboardInterrupt if that has not started yet."""

    def __init__(self) -> None:
        self.command: subprocess.Popen[bytes] | None = None
        self.seconds_until: dict[int, float] = {}  # The first arrival of each signal, from the job's start.
        self._began = time.monotonic()
        for number in (signal.SIGUSR1, signal.SIGTERM):
            signal.signal(number, self._handle)

    def _handle(self, number: int, _: object) -> None:
        is_first = not self.seconds_until
        self.seconds_until.setdefault(number, time.monotonic() - self._began)
        if not is_first:
            return
        if self.command is None:
            raise KeyboardInterrupt
        # Slurm may have sent the command SIGTERM itself, and a second one would make it stop without saving.
        self.command.send_signal(signal.SIGUSR1)


def _requeue_if_warned(relay: _SignalRelay) -> None:
    """The command has stopped on a signal. SIGTERM comes from `scancel` too, so only the warning requeues the job."""
    if signal.SIGUSR1 not in relay.seconds_until or signal.SIGTERM in relay.seconds_until:
        _report("The job was ended, so it does not requeue itself. The same sbatch command resumes it.")
        return
    if (seconds := relay.seconds_until[signal.SIGUSR1]) < _MIN_SECONDS_BEFORE_WARNING:
        raise InputError(
            f"The warning of the time limit came after only {seconds:.0f} s, so the job is not requeued. "
            "Raise --time, or lower the seconds in --signal."
        )
    job = os.environ["SLURM_JOB_ID"]
    if task := os.environ.get("SLURM_ARRAY_TASK_ID"):  # One task has the array's own id, which would requeue them all.
        job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{task}"
    _report(f"Requeueing job {job}")
    _scontrol("requeue", job)


def run_job(command: Sequence[str]) -> int:
    """Run `command` on this job's own Ray, and return its exit code."""
    if "SLURM_JOB_ID" not in os.environ:
        raise InputError("This runs only in a Slurm job. Submit it with `sbatch jobs/slurm.sbatch`.")
    # Other users can reach Ray's ports, even those on loopback. They cannot read a process's environment.
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    relay = _SignalRelay()
    try:
        with _job_cluster() as variables:
            relay.command = subprocess.Popen(command, env=os.environ | variables)
            code = relay.command.wait()
    except KeyboardInterrupt:
        code = Interrupted.exit_code
    # A command that is still importing has no handlers yet, and dies of the signal.
    if relay.seconds_until and code in (Interrupted.exit_code, -signal.SIGUSR1, -signal.SIGTERM):
        _requeue_if_warned(relay)
        return Interrupted.exit_code
    return code if code >= 0 else 128 - code


def main(arguments: Sequence[str]) -> int:
    try:
        if arguments and arguments[0] == _JOIN_FLAG:
            _serve_as_worker_node(arguments[1])
            return 0
        return run_job([sys.executable, "-m", "raynmt", *arguments])
    except RaynmtError as error:
        _report(f"Error: {error}")
        return error.exit_code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
