"""Which running Ray cluster a command joins, if any. On a shared node, it must not be another user's or job's."""

import contextlib
import os
import re
import socket
from collections.abc import Mapping

import psutil

from raynmt.cluster import ray_internals
from raynmt.errors import InputError

_HOST_AND_PORT = re.compile(r"([\w.-]+|\[[\w:.%]+\]):\d{1,5}")
_JOB_ID_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID")


def _job_id(environment: Mapping[str, str]) -> str | None:
    return next(filter(None, map(environment.get, _JOB_ID_VARIABLES)), None)


def _own_clusters() -> set[str]:
    """The heads of the Ray nodes on this machine that this user started in this batch job, or outside of any."""
    user, addresses = psutil.Process().username(), set[str]()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            is_own = process.name() in ("raylet", "raylet.exe") and process.username() == user
            if is_own and _job_id(process.environ()) == _job_id(os.environ):
                addresses.update(filter(None, [ray_internals.head_address_of(process)]))
    return addresses


def _is_listening(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=2).close()
    except (OSError, ValueError):
        return False
    return True


def _ray_start_cluster() -> str | None:
    """The cluster that the last `ray start` on this machine recorded, if it is this job's and its head is alive."""
    try:
        recorded = ray_internals.ray_start_address()
    except PermissionError:  # Another user wrote it.
        return None
    return recorded if recorded and recorded in _own_clusters() and _is_listening(recorded) else None


def _cluster_of_this_job() -> str:
    """What `auto` means in a batch job. Ray itself would take the newest cluster on the node, whoever started it."""
    clusters = _own_clusters()
    if len(clusters) != 1:
        raise InputError(
            f"RAY_ADDRESS is auto, but this job has {len(clusters) or 'no'} Ray clusters on this node. "
            "Set it to a head's HOST:PORT, or to local."
        )
    return clusters.pop()


def cluster_address() -> str | None:
    """The address to give `ray.init`, or None if the command is to start a private Ray."""
    address = os.environ.get("RAY_ADDRESS")
    if not address:
        return _ray_start_cluster()
    if address == "local":
        return None
    if address == "auto" and _job_id(os.environ):
        return _cluster_of_this_job()
    if address != "auto" and not _HOST_AND_PORT.fullmatch(address):
        # Such an address may hold a password or a token, so it is neither quoted here nor given to Ray, which logs it.
        raise InputError(
            "RAY_ADDRESS must be a head's HOST:PORT, such as 10.0.0.1:6379, or auto, or local. To use a cluster from "
            "outside it, submit a job with `ray job submit`. A token goes in RAY_AUTH_TOKEN."
        )
    return address
