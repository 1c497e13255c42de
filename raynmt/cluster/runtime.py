"""Joining a Ray cluster, or starting a private one that nothing beyond this machine can reach."""

import contextlib
import logging
import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from unittest import mock

import ray
import ray._private.node
import ray._private.ray_constants
import ray._private.utils

from raynmt.errors import InputError
from raynmt.storage import Location

log = logging.getLogger(__name__)
_PRIVATE_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Else Ray rewrites 127.0.0.1 to the machine's network address.
    "RAY_worker_niceness": "0",
    # What Ray does in the background takes a core from the training threads, which then all wait.
    "RAY_task_events_report_interval_ms": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_raylet_report_resources_period_milliseconds": "500",
    "REPORTER_UPDATE_INTERVAL_MS": "600000",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_METRICS_ENABLED": "0",
}


@dataclass(frozen=True)
class Session:
    """`private` says that Ray runs for this command alone. `output` is the file for other programs' chatter."""

    private: bool
    output: IO[str]


@contextlib.contextmanager
def chatter_to(file: Location) -> Iterator[IO[str]]:
    """Send what Ray prints and logs to `file`. raynmt's own log keeps its handlers."""
    with contextlib.ExitStack() as stack:
        path = Path(file.path if file.is_local else stack.enter_context(tempfile.TemporaryDirectory()) + "/log")
        if not file.is_local:
            stack.callback(lambda: file.write_bytes((file.read_bytes() if file.exists() else b"") + path.read_bytes()))
        output = stack.enter_context(path.open("a", buffering=1, errors="replace"))
        own = logging.getLogger("raynmt")
        if not own.hasHandlers():
            own.addHandler(fallback := logging.StreamHandler(sys.stderr))
            stack.callback(own.removeHandler, fallback)
        stack.enter_context(contextlib.redirect_stdout(output))
        stack.enter_context(contextlib.redirect_stderr(output))
        for name in ("ray", "ray.data", "ray.train", "ray.tune", "optuna"):
            logger = logging.getLogger(name)
            stack.enter_context(mock.patch.multiple(logger, handlers=[logging.StreamHandler(output)], propagate=False))
        yield output


def _running_cluster() -> str | None:
    """The address in RAY_ADDRESS, or that of a `ray start` on this machine, unless its head has died."""
    if address := os.environ.get("RAY_ADDRESS"):
        return None if address == "local" else address
    if address := ray._private.utils.read_ray_address():
        host, _, port = address.rpartition(":")
        with contextlib.suppress(OSError), socket.create_connection((host, int(port)), timeout=2):
            return str(address)
    return None


@contextlib.contextmanager
def private_ray(**options: object) -> Iterator[None]:
    # Even with statistics and the dashboard off, the dashboard's process asks cloud metadata addresses where it is.
    # Ray has no switch for that process, so its start is skipped.
    with (
        mock.patch.dict(os.environ, _PRIVATE_ENVIRONMENT),
        mock.patch.object(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        with mock.patch.object(ray._private.node.Node, "start_api_server"):
            ray.init(address="local", include_dashboard=False, configure_logging=False, **options)
        try:
            yield
        finally:
            ray.shutdown()


@contextlib.contextmanager
def connected(output: IO[str]) -> Iterator[Session]:
    """A connection that the caller made is used, and left open."""
    if ray.is_initialized():
        yield Session(False, output)
    elif address := _running_cluster():
        log.info("Joining the Ray cluster at %s", address)
        try:
            ray.init(address=address, configure_logging=False)
        except (ConnectionError, ValueError) as error:
            raise InputError(f"No Ray cluster answers at {address}. Start it, or unset RAY_ADDRESS.") from error
        try:
            yield Session(False, output)
        finally:
            ray.shutdown()
    else:
        log.info("Starting Ray on this machine")
        with private_ray():
            yield Session(True, output)
