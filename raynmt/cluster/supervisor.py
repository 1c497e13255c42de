"""Keeps a run going on Ray Train: restarts it after a failure, and resizes it by whole replicas.

Ray Train's own elastic groups count single workers and its failure count never resets, so each attempt here is one
`fit` of a fixed size.
"""

import logging
import tempfile
import threading
import time
from concurrent.futures import Future, wait
from datetime import timedelta

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.backend import BackendConfig

from raynmt.cluster import ray_internals, spot
from raynmt.cluster.hangs import Countdown, hang_error
from raynmt.cluster.mailbox import ControllerStarted, FatalError, Flush, LogMessage, Message, TimeAllowed, start_mailbox
from raynmt.cluster.paths import check_shared
from raynmt.cluster.placement import Placement
from raynmt.cluster.reservations import Reservations
from raynmt.errors import OUT_OF_MEMORY, TrainingError
from raynmt.training import last_error
from raynmt.training.monitor import Monitor, Stop
from raynmt.training.run_folder import Job

log = logging.getLogger(__name__)
_MAX_FAILURES_WITHOUT_CHECKPOINT = 4
_MAILBOX_POLL_SECONDS = 0.1
_CLUSTER_POLL_SECONDS = 2.0
_ABORT_SECONDS = 30
_SUBMIT_SECONDS = 5  # From its start, within which `fit` has handed its controller to Ray.
_ACTOR_LOST = "An actor was lost; ray.log has the details. Restarting from the last checkpoint."


def _drain_for_spot_notice() -> bool:
    """This runs in an actor. The driver then sees that the actor's node is draining."""
    log.warning("The spot node %s has its notice.", ray.util.get_node_ip_address())
    return ray_internals.drain_this_node("EC2's spot notice", spot.NOTICE_SECONDS)


def _fit(job: Job, placement: Placement, mailbox: ActorHandle) -> None:
    """Run one worker for each rank on the placement's nodes, with Ray Train's own restarts turned off."""

    def train() -> None:
        from raynmt.cluster.actor import train_in_worker  # This imports torch, which only the workers need.

        with spot.watching(_drain_for_spot_notice):
            train_in_worker(job, placement, mailbox)

    def report_controller(controller: ActorHandle) -> None:
        mailbox.send.remote(ControllerStarted(controller))

    scaling = ScalingConfig(
        num_workers=len(placement.nodes),
        resources_per_worker={"CPU": 0, "memory": 1},  # `Reservations` holds the real ones. Ray requires one.
        label_selector=[{"ray.io/node-id": node} for node in placement.nodes],
    )
    no_restarts = FailureConfig(max_failures=0, controller_failure_limit=0, max_preemption_failures=0)
    with tempfile.TemporaryDirectory() as scratch:
        run = RunConfig(storage_path=scratch, failure_config=no_restarts)
        # The actors make their own process group, so Ray Train's controller never has to import torch.
        ray_internals.make_trainer(train, BackendConfig(), scaling, run, report_controller).fit()


def _start_fit(job: Job, placement: Placement, mailbox: ActorHandle) -> Future[None]:
    """Run `_fit` in a thread, where Ray Train leaves the signal handlers alone.

    An executor's thread would keep the command from exiting while a `fit` is stuck, so this one is a daemon.
    """
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            _fit(job, placement, mailbox)
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    threading.Thread(target=run, daemon=True).start()
    return outcome


class _Attempt:
    """One group of actors, from its start until it finishes, pauses or fails."""

    def __init__(self, job: Job, placement: Placement, monitor: Monitor, reservations: Reservations) -> None:
        self._placement = placement
        self._monitor = monitor
        self._reservations = reservations
        self._controller: ActorHandle | None = None
        self._pausing = False
        self._cluster_polled_at = 0.0
        self._countdown = Countdown(timedelta.max)  # Only a single actor asks the driver to keep its time-outs.
        monitor.started = monitor.ended = None
        self._mailbox = start_mailbox()
        self._fit = _start_fit(job, placement, self._mailbox)
        self._submitted_by = time.monotonic() + _SUBMIT_SECONDS

    def run(self) -> BaseException | None:
        """Relay the actors' messages until they end. Returns their failure, if a restart may fix it."""
        try:
            while not self._fit.done():
                time.sleep(_MAILBOX_POLL_SECONDS)
                self._relay_messages()
                if self._countdown.has_run_out():
                    raise hang_error()
                if self._monitor.started is not None:
                    self._pause_if_needed()
                elif self._monitor.stop is Stop.PAUSE:
                    return None  # Nothing was trained yet, so there is nothing to save.
            self._relay_messages()
            return self._fit.exception()
        except RayError as error:  # The mailbox is an actor too, and can be killed like any other.
            return error
        finally:
            self._shut_down()

    def _relay_messages(self) -> None:
        stop = self._monitor.stop or (Stop.PAUSE if self._pausing else None)
        for message in ray.get(self._mailbox.receive.remote(stop)):
            self._handle(message)

    def _handle(self, message: Message) -> None:
        if isinstance(message, FatalError):
            raise message.error
        if isinstance(message, LogMessage):
            logging.getLogger(message.logger).log(message.level, "%s", message.text)
        elif isinstance(message, ControllerStarted):
            self._controller = message.controller
        elif isinstance(message, TimeAllowed):
            self._countdown.allow(message.allowed)
        elif isinstance(message, Flush):
            self._monitor.flush()
        else:
            self._monitor.send(message)

    def _pause_if_needed(self) -> None:
        if self._pausing:
            return
        if self._monitor.stop is Stop.PAUSE:
            log.info("Saving a checkpoint before stopping. A second Ctrl-C stops at once.")
            self._pausing = True
        elif time.monotonic() - self._cluster_polled_at > _CLUSTER_POLL_SECONDS:
            self._cluster_polled_at = time.monotonic()
            if reason := self._reason_to_reschedule():
                log.info("%s: saving a checkpoint, to restart from it", reason)
                self._pausing = True

    def _reason_to_reschedule(self) -> str | None:
        if ray_internals.draining_nodes().intersection(self._placement.nodes):
            return "A node is being drained"
        missing_replicas = self._reservations.max_replicas - self._placement.replicas
        self._reservations.request(missing_replicas, self._placement.demand)
        return "There is room for another replica" if self._reservations.granted() else None

    def _shut_down(self) -> None:
        if self._controller is None:  # Shutting Ray down while that thread creates an actor crashes the process.
            wait([self._fit], timeout=max(0.0, self._submitted_by - time.monotonic()))
        elif not self._fit.done():
            ray_internals.abort_fit(self._controller)
            wait([self._fit], timeout=_ABORT_SECONDS)
        self._reservations.release()
        ray.kill(self._mailbox)


def supervise(job: Job, monitor: Monitor) -> None:
    """Return when the run has finished, or has paused at the monitor's request."""
    reservations = Reservations(job.config.parallel)
    try:
        _supervise(job, monitor, reservations)
    finally:
        reservations.release()


def _supervise(job: Job, monitor: Monitor, reservations: Reservations) -> None:
    failures_without_checkpoint = 0
    while placement := reservations.wait(interrupted=lambda: monitor.stop is Stop.PAUSE):
        check_shared([job.run.config_file, job.corpus.folder / "manifest.json"], placement.nodes)
        first_step = job.run.newest_checkpoint()
        layout = job.config.parallel.layout(placement.replicas)
        log.info("Starting %s actors (replicas x stages x softmax shards)", layout)
        failure = _Attempt(job, placement, monitor, reservations).run()
        if monitor.ended is not None and monitor.ended.summary is not None:
            return
        if failure is None:
            continue  # It paused. If the monitor asked for that, `wait` returns None.

        logging.getLogger("ray").error("The actors failed", exc_info=failure)  # This logger writes to ray.log.
        if ray_internals.killed_for_memory(failure):
            raise TrainingError(f"A node {OUT_OF_MEMORY}, and run this again.")
        if job.run.newest_checkpoint() > first_step:
            failures_without_checkpoint = 0
        else:
            failures_without_checkpoint += 1
        if failures_without_checkpoint == _MAX_FAILURES_WITHOUT_CHECKPOINT:
            raise TrainingError(
                f"{failures_without_checkpoint} attempts in a row failed before their next checkpoint. "
                f"The last:\n{failure}"
            )
        log.warning("%s", _ACTOR_LOST)
        last_error.record(job.run.folder, _ACTOR_LOST)
