"""Joining a Ray cluster, or starting a private one that nothing beyond this machine can reach."""

import contextlib
import io
import logging
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import ray
from ray.exceptions import AuthenticationError

from raynmt.cluster import discovery, ray_internals
from raynmt.errors import InputError
from raynmt.storage.full_disk import is_full_disk
from raynmt.storage.location import Location

log = logging.getLogger(__name__)
NODE_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",
    "RAY_kill_worker_timeout_milliseconds": "500",  # Ray sends SIGTERM first, from which the workers are shielded.
    # What Ray does in the background takes a core from the training threads, which then all wait.
    "RAY_task_events_report_interval_ms": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_raylet_report_resources_period_milliseconds": "500",
    "REPORTER_UPDATE_INTERVAL_MS": "600000",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_METRICS_ENABLED": "0",
}
"""The settings of every Ray node that raynmt starts itself."""
# Without this, Ray's processes rewrite 127.0.0.1 to the machine's network address.
_PRIVATE_ENVIRONMENT = NODE_ENVIRONMENT | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_NO_SPARE_WORKERS = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
_LIBRARY_LOGGERS = ("ray", "ray.data", "ray.train", "ray.tune", "optuna")


@dataclass(frozen=True)
class Session:
    """`private` says that Ray runs for this command alone. `output` is the log file for Ray and other libraries."""

    private: bool
    output: IO[str]


class _LogFile(io.FileIO):
    """Drops what a full disk refuses. Raising here would hide the more useful error from the run's own files."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if not is_full_disk(error):
                raise
            return len(data)


def _open_log(path: str | Path) -> IO[str]:
    return io.TextIOWrapper(io.BufferedWriter(_LogFile(path, "a")), "utf-8", "replace", line_buffering=True)


@contextlib.contextmanager
def _appending_to(file: Location) -> Iterator[IO[str]]:
    """An object store cannot append, so a remote file gets the new text when the block ends."""
    if file.is_local:
        with _open_log(file.path) as stream:
            yield stream
        return
    with tempfile.TemporaryDirectory() as scratch:
        local = Path(scratch) / "log"
        try:
            with _open_log(local) as stream:
                yield stream
        finally:
            earlier = file.read_bytes() if file.exists() else b""
            file.write_bytes(earlier + local.read_bytes())


@contextlib.contextmanager
def _redirect_logger(name: str, stream: IO[str]) -> Iterator[None]:
    logger = logging.getLogger(name)
    handlers, propagate = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [logging.StreamHandler(stream)], False
    try:
        yield
    finally:
        logger.handlers, logger.propagate = handlers, propagate


@contextlib.contextmanager
def redirect_library_output(file: Location) -> Iterator[IO[str]]:
    """Append what Ray and Optuna print and log to `file`. raynmt's own log keeps its handlers."""
    with contextlib.ExitStack() as stack:
        output = stack.enter_context(_appending_to(file))
        own_logger = logging.getLogger("raynmt")
        if not own_logger.hasHandlers():
            # Python's default handler would follow the redirection, and hide raynmt's warnings in the file.
            terminal = logging.StreamHandler(sys.stderr)
            own_logger.addHandler(terminal)
            stack.callback(own_logger.removeHandler, terminal)
        stack.enter_context(contextlib.redirect_stdout(output))
        stack.enter_context(contextlib.redirect_stderr(output))
        for name in _LIBRARY_LOGGERS:
            stack.enter_context(_redirect_logger(name, output))
        yield output


@contextlib.contextmanager
def _temporary_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set `variables`, and afterwards undo every change to the environment, since Ray makes some of its own."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def has_cluster() -> bool:
    """Whether `connected` would use a Ray that is running already."""
    return ray.is_initialized() or discovery.cluster_address() is not None


@contextlib.contextmanager
def native_output_to_log() -> Iterator[None]:
    """Send what Ray's C++ code writes to the file descriptors 1 and 2 to `sys.stderr`, which is the log."""
    with tempfile.TemporaryFile() as printed:
        originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
        try:
            for descriptor in originals:
                os.dup2(printed.fileno(), descriptor)
            yield
        finally:
            for descriptor, original in originals.items():
                os.dup2(original, descriptor)
                os.close(original)
            printed.seek(0)
            sys.stderr.write(printed.read().decode(errors="replace"))


@contextlib.contextmanager
def _initialized(address: str) -> Iterator[None]:
    """Connect to Ray for the block. `ray.init` replaces the handler of SIGTERM, so the program's own is restored."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    handler = signal.getsignal(signal.SIGTERM) if is_main_thread else None
    try:
        ray.init(address=address, configure_logging=False)
        if callable(handler):
            signal.signal(signal.SIGTERM, handler)
        yield
    finally:
        ray.shutdown()
        if handler is not None:
            signal.signal(signal.SIGTERM, handler)


@contextlib.contextmanager
def private_ray(
    num_cpus: int | None = None, on_starting: Callable[[], None] = lambda: None, needs_workers: bool = True
) -> Iterator[None]:
    """Start a Ray for this process alone: on loopback only, with no dashboard and no usage statistics.

    `on_starting` may begin other work for the seconds that this takes. Unless the command `needs_workers`, none is
    started in advance, and what they print stays in Ray's own folder.
    """
    with _temporary_environment(_PRIVATE_ENVIRONMENT | ({} if needs_workers else _NO_SPARE_WORKERS)):
        with native_output_to_log():
            ray_internals.ensure_token()
        on_starting()
        with ray_internals.private_head(num_cpus, relays_logs=needs_workers) as address, _initialized(address):
            yield


@contextlib.contextmanager
def _joined_ray(address: str) -> Iterator[None]:
    with _temporary_environment({}), contextlib.ExitStack() as stack:
        try:
            stack.enter_context(_initialized(address))
        except AuthenticationError as error:
            raise InputError(
                f"The Ray cluster at {address} did not accept this command's token. Put the cluster's token in "
                "RAY_AUTH_TOKEN or ~/.ray/auth_token, and set RAY_AUTH_MODE as it is set on the head."
            ) from error
        except (ConnectionError, ValueError) as error:
            raise InputError(f"No Ray cluster answers at {address}. Start it, or set RAY_ADDRESS=local.") from error
        yield


@contextlib.contextmanager
def connected(
    output: IO[str], on_starting: Callable[[], None] = lambda: None, needs_workers: bool = True
) -> Iterator[Session]:
    """Join a cluster if there is one, or else start a private Ray. The caller's own connection is left open."""
    if ray.is_initialized():
        yield Session(private=False, output=output)
    elif address := discovery.cluster_address():
        log.info("Joining the Ray cluster at %s", address)
        with _joined_ray(address):
            yield Session(private=False, output=output)
    else:
        log.info("Starting Ray on this machine")
        with private_ray(on_starting=on_starting, needs_workers=needs_workers):
            yield Session(private=True, output=output)
