"""When a batch job requeues itself. `scontrol` only records its arguments here.

benchmarks/cluster/slurm.py runs the same code under a real Slurm, on one node and on two.
"""

import os
import signal
import subprocess
import sys

import pytest

from raynmt.cluster import slurm
from raynmt.errors import InputError

# This command sends the batch process Slurm's signals, and exits with `code` once it is itself told to stop.
STOPS_WHEN_TOLD = """
trap 'told=1' USR1
sleep 0.1
for name in {signals}; do kill -$name $PPID; sleep 0.1; done
for attempt in $(seq 200); do [ $told ] && exit {code}; sleep 0.05; done
exit 99
"""


@pytest.fixture
def requeued(tmp_path, monkeypatch):
    """Puts this process in job 7. Returns a function that lists the calls of `scontrol`."""
    (calls := tmp_path / "calls").touch()
    (tmp_path / "scontrol").write_text(f'#!/bin/sh\necho "$@" >> {calls}\n')
    (tmp_path / "scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_JOB_NUM_NODES", "1")
    monkeypatch.setattr(slurm, "_MIN_SECONDS_BEFORE_WARNING", 0)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGUSR1, signal.SIGTERM)}
    yield lambda: calls.read_text().splitlines()
    for number, handler in handlers.items():
        signal.signal(number, handler)


def run_job(signals, code):
    return slurm.run_job(["sh", "-c", STOPS_WHEN_TOLD.format(signals=signals, code=code)])


@pytest.mark.parametrize(
    ("signals", "code", "calls"),
    [("USR1", 130, ["requeue 7"]), ("USR1", 0, []), ("USR1", 1, []), ("TERM", 130, []), ("USR1 TERM", 130, [])],
    ids=["warned", "finished meanwhile", "failed meanwhile", "cancelled", "cancelled while saving"],
)
def test_only_a_run_that_stopped_for_the_warning_is_requeued(requeued, signals, code, calls):
    assert (run_job(signals, code), requeued()) == (code, calls)


def test_a_task_of_an_array_requeues_only_itself(requeued):
    os.environ.update(SLURM_ARRAY_JOB_ID="7", SLURM_ARRAY_TASK_ID="0")
    assert (run_job("USR1", 130), requeued()) == (130, ["requeue 7_0"])


def test_a_job_that_is_warned_at_once_is_not_requeued_for_ever(requeued, monkeypatch):
    monkeypatch.setattr(slurm, "_MIN_SECONDS_BEFORE_WARNING", 60)
    with pytest.raises(InputError, match="Raise --time"):
        run_job("USR1", 130)
    assert requeued() == []


def test_each_job_has_a_ray_of_its_own_with_a_new_token(requeued, tmp_path):
    os.environ.update(RAY_AUTH_MODE="disabled", RAY_ADDRESS="auto")
    script, seen = 'echo $RAY_AUTH_TOKEN $RAY_TMPDIR $RAY_AUTH_MODE $RAY_ADDRESS $(stat -c %a $RAY_TMPDIR) > "$0"', []
    for _ in range(2):
        assert slurm.run_job(["sh", "-c", script, str(tmp_path / "seen")]) == 0
        token, folder, *rest = (tmp_path / "seen").read_text().split()
        assert (len(token), os.path.exists(folder), rest) == (64, False, ["token", "local", "700"])
        seen += [token, folder]
    assert len(set(seen)) == 4


def test_ray_is_not_imported_before_its_token_is_set():
    program = "import sys, raynmt.cluster.slurm; sys.exit('ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
