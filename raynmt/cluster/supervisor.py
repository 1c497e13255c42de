"""Keeps a run going on Ray Train: restarts it after a loss, and resizes it by whole replicas.

Ray Train's own elastic groups count single workers and its failure count never resets, so each try here is one
`fit` of a fixed size.
"""

import logging
import tempfile
import threading
import time
from concurrent.futures import Future, wait
from typing import Any

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.backend import Backend, BackendConfig
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.execution.callback import ControllerCallback
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raynmt.cluster.mailbox import Mailbox
from raynmt.cluster.paths import check_shared
from raynmt.cluster.placement import Placement, Reservations, draining_nodes
from raynmt.errors import OUT_OF_MEMORY, RaynmtError, TrainingError
from raynmt.training.events import Stop
from raynmt.training.monitor import Monitor
from raynmt.training.run_folder import Job

log = logging.getLogger(__name__)
_MOST_FRUITLESS_TRIES = 4
_POLL_SECONDS, _WATCH_SECONDS = 0.1, 2.0


class _Backend(Backend):
    share_cuda_visible_devices = True  # NCCL reaches a neighbour's GPU directly only if it can see it.


class _BackendConfig(BackendConfig):
    """The actors make their own process group, so Ray Train's controller never has to import torch."""

    backend_cls = _Backend


class _Introduction(ControllerCallback):
    """Hands the command the controller, which is the only way to abort a `fit` from outside."""

    def __init__(self, mailbox: Any) -> None:
        self._mailbox = mailbox

    def after_controller_start(self, train_run_context: Any) -> None:
        self._mailbox.post.remote(ray.get_runtime_context().current_actor)


class _Trainer(DataParallelTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        """The cleaner is one more process, which needs the dashboard. `_Attempt` always aborts in good order."""
        return [c for c in super()._create_default_callbacks() if not isinstance(c, PlacementGroupCleanerCallback)]


def _work(arguments: dict[str, Any]) -> None:
    from raynmt.cluster.actor import train_in_worker

    train_in_worker(**arguments)


def _fit(job: Job, placement: Placement, mailbox: Any) -> Future[None]:
    """Run Ray Train in a thread, where it leaves the signal handlers alone."""
    outcome: Future[None] = Future()

    def fit() -> None:
        try:
            with tempfile.TemporaryDirectory() as scratch:
                scaling = ScalingConfig(
                    num_workers=len(placement.nodes),
                    use_gpu="GPU" in placement.demand,
                    resources_per_worker=placement.demand,
                    label_selector=[{"ray.io/node-id": node} for node in placement.nodes],
                )
                failures = FailureConfig(max_failures=0, controller_failure_limit=0, max_preemption_failures=0)
                _Trainer(
                    _work,
                    train_loop_config={"job": job, "placement": placement, "mailbox": mailbox},
                    backend_config=_BackendConfig(),
                    scaling_config=scaling,
                    run_config=RunConfig(
                        storage_path=scratch, failure_config=failures, callbacks=[_Introduction(mailbox)]
                    ),
                ).fit()
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=fit, daemon=True).start()
    return outcome


class _Attempt:
    def __init__(self, job: Job, placement: Placement, monitor: Monitor, reservations: Reservations) -> None:
        self._placement, self._monitor, self._reservations = placement, monitor, reservations
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._mailbox = Mailbox.options(scheduling_strategy=here).remote()  # type: ignore[attr-defined]
        self._controller: Any = None
        self._moving = False
        monitor.started = monitor.ended = None
        self._fit = _fit(job, placement, self._mailbox)

    def _deliver(self) -> None:
        stop = self._monitor.stop or (Stop.PAUSE if self._moving else None)
        for letter in ray.get(self._mailbox.collect.remote(stop)):
            if isinstance(letter, RaynmtError):
                raise letter
            if isinstance(letter, logging.LogRecord):
                if (logger := logging.getLogger(letter.name)).isEnabledFor(letter.levelno):
                    logger.handle(letter)
            elif isinstance(letter, ray.actor.ActorHandle):
                self._controller = letter
            else:
                self._monitor.send(letter)

    def _reason_to_move(self) -> str | None:
        if draining_nodes() & set(self._placement.nodes):
            return "A node is being taken away"
        self._reservations.ask(self._reservations.most - self._placement.replicas, self._placement.demand)
        return "There is room for another replica" if self._reservations.granted() else None

    def follow(self) -> BaseException | None:
        """Relay the actors' letters until they end. Returns the failure, if a restart may cure it."""
        watched = 0.0
        try:
            while not self._fit.done():
                time.sleep(_POLL_SECONDS)
                self._deliver()
                if self._monitor.stop is Stop.PAUSE and self._monitor.started is None:
                    return None
                if self._monitor.started and not self._moving and time.monotonic() - watched > _WATCH_SECONDS:
                    watched = time.monotonic()
                    if reason := self._reason_to_move():
                        log.info("%s: saving, to go on from there", reason)
                        self._moving = True
            self._deliver()
            return self._fit.exception()
        finally:
            self._reservations.release()
            if self._controller is not None and not self._fit.done():
                self._controller.abort.remote()
                wait([self._fit], timeout=30)
            ray.kill(self._mailbox)


def supervise(job: Job, monitor: Monitor) -> None:
    """Return when the run has finished, or has paused at the monitor's request."""
    reservations, fruitless = Reservations(job.config.parallel), 0
    while placement := reservations.wait(lambda: monitor.stop is Stop.PAUSE):
        check_shared([job.run.config_file, job.corpus.folder / "manifest.json"], placement.nodes)
        layout, before = job.config.parallel.layout(placement.replicas), job.run.newest_checkpoint()
        log.info("Starting %s actors (replicas x stages x softmax shards)", layout)
        failure = _Attempt(job, placement, monitor, reservations).follow()
        if monitor.ended and monitor.ended.summary:
            return
        if failure is None:
            continue
        logging.getLogger("ray").error("The actors failed", exc_info=failure)
        if "running low on memory" in str(failure):
            raise TrainingError(f"A node {OUT_OF_MEMORY}, and run this again.")
        fruitless = 0 if job.run.newest_checkpoint() > before else fruitless + 1
        if fruitless == _MOST_FRUITLESS_TRIES:
            raise TrainingError(f"{fruitless} tries in a row failed before their next checkpoint. The last:\n{failure}")
        log.warning("An actor was lost; ray.log has the details. Restarting from the last checkpoint.")
