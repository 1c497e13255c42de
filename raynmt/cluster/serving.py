"""`serve --actors`: the server's back end as an application of Ray Serve, whose replicas autoscale.

The command's own process answers HTTP, and calls the replicas through a handle. Ray Serve's proxy is not used: its
address is one for the whole cluster, it fails the requests of a replica that dies, and it would see the clients' keys.
So replicas keep no state. A job brings its glossary along, and any replica can repeat it.
"""

import contextlib
import logging
import socket
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ray import serve
from ray.exceptions import RayActorError
from ray.serve.handle import DeploymentHandle

from raynmt.cluster import gpus, runtime
from raynmt.cluster.paths import check_shared
from raynmt.cluster.pool import ActorPool, check_actors
from raynmt.errors import RaynmtError
from raynmt.serving.batching import Batcher
from raynmt.serving.jobs import Backend, Job, Refusal, Result
from raynmt.serving.privacy import without_message
from raynmt.serving.worker import Worker, WorkerSettings
from raynmt.storage.location import Location
from raynmt.storage.ownership import LOG_FILE
from raynmt.translation.memory.memory import memory_files

log = logging.getLogger(__name__)

TARGET_JOBS = 16  # For each replica, waiting or running. Fewer would make small batches, which waste a replica.
UPSCALE_SECONDS, DOWNSCALE_SECONDS = 10, 600  # For which the load must have asked for more replicas, or for fewer.
_MAX_JOBS = 64  # For each replica. The others wait for whichever has room first, which may be a new one.
_ATTEMPTS = 3  # A job that has lost this many replicas may be what kills them.
_LOGGING = {"log_level": "WARNING", "enable_access_log": False}


@dataclass(frozen=True)
class _Reply:
    """A refusal is returned, since Ray would log one that is raised. `messages` are for the command's log."""

    answer: list[Result] | Refusal
    messages: list[tuple[int, str]]


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[tuple[int, str]] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append((record.levelno, record.getMessage()))


class Replica:
    def __init__(self, settings: WorkerSettings) -> None:
        try:
            worker = Worker(settings)
            worker.warm_up()
        except Exception as error:  # Its message may quote the memory.
            raise RaynmtError(f"The replica failed with {without_message(error)}") from None
        self._batcher, self._log = Batcher(worker.translate), _Collector()
        logging.getLogger("raynmt").addHandler(self._log)

    async def translate(self, job: Job) -> _Reply:
        answer: list[Result] | Refusal
        try:
            answer = await self._batcher(job)
        except Refusal as refusal:
            answer = refusal
        messages, self._log.messages = self._log.messages, []
        return _Reply(answer, messages)


@dataclass(frozen=True)
class _Replicas:
    """A `Backend`."""

    handle: DeploymentHandle

    async def __call__(self, job: Job) -> list[Result]:
        for _ in range(_ATTEMPTS):
            try:
                reply: _Reply = await self.handle.translate.remote(job)
            except RayActorError:
                continue
            for level, message in reply.messages:
                log.log(level, "%s", message)
            if isinstance(reply.answer, Refusal):
                raise reply.answer
            return reply.answer
        log.error("A request was given up after it had lost %d replicas. They may lack memory.", _ATTEMPTS)
        raise Refusal(503, "The replicas that had this request were lost. Try again later.")


def _deploy(name: str, settings: WorkerSettings, actors: int) -> DeploymentHandle:
    pool = ActorPool.for_models(settings.models, settings.device, f"The device {settings.device}", "--device cpu")
    check_shared(file for file in map(Location.of, memory_files(settings.memory)) if file.exists())
    most = actors or max(1, pool.capacity)
    initial = max(1, min(most, pool.capacity))
    log.info("Starting %d %s on Ray Serve, as %s", initial, "replica" if initial == 1 else "replicas", name)
    resources: dict[str, object] = {"num_cpus": 1, "num_gpus": int(pool.on_gpus)}
    if pool.on_gpus and (selector := gpus.avoiding(gpus.unusable_nodes())):
        resources["label_selector"] = selector
    deployment = serve.deployment(
        Replica,
        ray_actor_options=resources,
        max_ongoing_requests=_MAX_JOBS,
        autoscaling_config={
            "min_replicas": 1,
            "initial_replicas": initial,
            "max_replicas": most,
            "target_ongoing_requests": TARGET_JOBS,
            "upscale_delay_s": UPSCALE_SECONDS,
            "downscale_delay_s": DOWNSCALE_SECONDS,
        },
        health_check_period_s=2,
        max_constructor_retry_count=3,
        graceful_shutdown_wait_loop_s=0.2,
        graceful_shutdown_timeout_s=600,
        logging_config=_LOGGING,
    )
    serve.start(proxy_location="Disabled", logging_config=_LOGGING)
    application = deployment.bind(replace(settings, device="cuda" if pool.on_gpus else "cpu"))
    try:
        return serve.run(application, name=name, route_prefix=None)
    except RuntimeError as error:
        raise RaynmtError(f"The replicas did not start. Ray Serve: {error}") from error


def _remove(name: str) -> None:
    """Leave a shared cluster as it was. A Ray Serve without proxies would keep others from starting theirs."""
    serve.delete(name)
    status = serve.status()
    if not status.applications and not status.proxies:
        serve.shutdown()


@contextlib.contextmanager
def replicas(settings: WorkerSettings, actors: int, port: int) -> Iterator[Backend]:
    """Run from one to `actors` replicas during the block. With 0, the limit is what the cluster can hold now.

    The application is named after the server's address, so a new server replaces one that a killed command has left.
    """
    check_actors(actors, settings.device)
    Worker(replace(settings, device="cpu"), weights=False)  # A mistake shows here, not as a replica's failure.
    name = f"raynmt-{socket.gethostname()}-{port}"
    with contextlib.ExitStack() as stack:
        # In this process Ray Serve logs each step of its start, and a lost replica once for each of its jobs.
        serve_log = logging.getLogger("ray.serve")
        stack.callback(serve_log.setLevel, serve_log.level)
        serve_log.setLevel(logging.ERROR)
        scratch = Location.of(stack.enter_context(tempfile.TemporaryDirectory()))
        with runtime.redirect_library_output(scratch / LOG_FILE) as output:
            session = stack.enter_context(runtime.connected(output, needs_workers=False))
            if not session.private:
                stack.callback(_remove, name)
            handle = _deploy(name, settings, actors)
        stack.callback(handle.shutdown)  # It would go on reporting its load, and start a new Ray to do so.
        yield _Replicas(handle)
