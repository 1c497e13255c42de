"""Which `ray start` a command joins on a shared node. A sleeping process of the raylet's name is the placeholder."""

import contextlib
import os
import socket
import subprocess

import psutil
import pytest
from ray._private import utils

from raynmt.cluster import discovery
from raynmt.errors import InputError


@pytest.fixture
def ray_start(tmp_path, monkeypatch):
    """Leaves what `ray start` leaves in the batch job `job`: a port, a raylet and a record. Returns the address."""
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    for name in ("RAY_ADDRESS", "SLURM_JOB_ID"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "ray").mkdir()
    (raylet := tmp_path / "raylet").symlink_to("/bin/sh")
    with contextlib.ExitStack() as stack:

        def start(job):
            address = f"127.0.0.1:{stack.enter_context(socket.create_server(('127.0.0.1', 0))).getsockname()[1]}"
            command = [raylet, "-c", "echo && read line", f"--gcs-address={address}"]
            environment = {"SLURM_JOB_ID": job} if job else {}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            assert stack.enter_context(subprocess.Popen(command, env=environment, **pipes)).stdout.readline()
            utils.write_ray_address(address)
            return address

        yield start


@pytest.mark.parametrize(
    ("started_in", "running_in", "joins"),
    [(None, None, True), ("7", "7", True), ("7", "8", False), ("7", None, False), (None, "8", False)],
)
def test_only_the_same_jobs_ray_is_joined(ray_start, monkeypatch, started_in, running_in, joins):
    address = ray_start(started_in)
    if running_in:
        monkeypatch.setenv("SLURM_JOB_ID", running_in)
    assert discovery.cluster_address() == (address if joins else None)


def test_another_users_ray_is_joined_only_by_its_address(ray_start, monkeypatch):
    address = ray_start(None)
    monkeypatch.setattr(psutil.Process, "username", lambda process: "me" if process.pid == os.getpid() else "other")
    assert discovery.cluster_address() is None
    monkeypatch.setenv("RAY_ADDRESS", address)
    assert discovery.cluster_address() == address


def test_auto_means_this_jobs_ray_and_not_the_newest(ray_start, monkeypatch):
    own, _ = ray_start("7"), ray_start("8")
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert discovery.cluster_address() == own
    monkeypatch.setenv("SLURM_JOB_ID", "9")
    with pytest.raises(InputError, match="this job has no Ray clusters on this node"):
        discovery.cluster_address()
