"""What runs in a Ray Train worker, or in the driver when the layout has one actor."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Literal, TypeVar

import ray
import torch
import torch.distributed as dist
from ray.actor import ActorHandle

from raynmt.cluster.gpus import Resources
from raynmt.cluster.hangs import Allow, Watchdog, hang_error, watching_this_thread
from raynmt.cluster.mailbox import FatalError, MailboxChannel, MailboxLogHandler, MailboxTimer
from raynmt.cluster.placement import Placement
from raynmt.config.schema import ParallelConfig
from raynmt.data.curriculum.stream import Reader
from raynmt.devices.allocator import keep_freed_memory
from raynmt.devices.network import confine_collectives, host_store
from raynmt.devices.selection import choose_device
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.errors import OUT_OF_MEMORY, RaynmtError, TrainingError
from raynmt.storage.full_disk import failed_path, is_full_disk
from raynmt.storage.location import Location
from raynmt.training import loop
from raynmt.training.monitor import Channel
from raynmt.training.run_folder import Job
from raynmt.training.worker import TrainStep

T = TypeVar("T")
_MIN_RENDEZVOUS_TIMEOUT = timedelta(minutes=5)  # Ranks start at different times, however short a step is.
_GROUP_TIMEOUT_MARGIN = timedelta(minutes=5)  # The watchdog must fire before the process groups time out.


class WatchedMesh(Mesh):
    """A mesh whose time-outs a watchdog keeps. `allow` is given the time-out of each command from the leader.

    When gloo times out, it raises an error. NCCL's calls are asynchronous, so on a time-out torch can only abort the
    process, which looks like a lost actor and would be restarted. A single actor makes no collective calls at all.
    """

    def __init__(
        self, layout: Layout, rank: int, device: torch.device, backend: str, parallel: ParallelConfig, allow: Allow
    ) -> None:
        self._allow = allow
        self._step_timeout = timedelta(minutes=parallel.timeout_minutes)
        self._long_timeout = timedelta(minutes=parallel.validation_timeout_minutes)
        group_timeout = max(self._step_timeout, self._long_timeout) + _GROUP_TIMEOUT_MARGIN
        super().__init__(layout, rank, device, backend, group_timeout, group_timeout)
        allow(self._long_timeout)  # This covers building the model, or loading a checkpoint.

    def broadcast_object(self, value: T | None, timeout: Literal["step", "long"] = "step") -> T:
        command = super().broadcast_object(value, timeout)
        self._allow(self._step_timeout if isinstance(command, TrainStep) else self._long_timeout)
        return command


@contextlib.contextmanager
def explaining_fatal_errors(role: str, run_folder: Location) -> Iterator[None]:
    """Turn the failures that a restart cannot fix into errors with a message for the user."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        # torch's CPU allocator and gloo raise plain RuntimeErrors, which only their text tells apart.
        text = str(error).lower()
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in text:
            raise TrainingError(f"The actor of {role} {OUT_OF_MEMORY}, and run this again.") from error
        if "timed out waiting" in text:
            raise hang_error(role) from error
        raise
    except OSError as error:
        if not is_full_disk(error):
            raise
        path = failed_path(error) or run_folder  # A failed `write` names no file.
        raise TrainingError(f"The disk that holds {path} is full. Make room, and run this again.") from error


def _train(job: Job, mesh: Mesh, cpus: float, channel: Channel, read: Reader) -> None:
    keep_freed_memory()
    torch.set_num_threads(max(1, int(cpus)))
    with explaining_fatal_errors(mesh.layout.role(mesh.rank), job.run.folder):
        loop.train(job, mesh, ray.get_runtime_context().get_node_id(), channel, read)


def train_here(job: Job, demand: Resources, channel: Channel, read: Reader) -> None:
    """Train a layout of one actor in this process, without Ray Train."""
    device = choose_device("cuda:0" if "GPU" in demand else "cpu")
    parallel, is_ray_worker = job.config.parallel, ray.get_runtime_context().get_actor_id() is not None
    long_timeout = timedelta(minutes=parallel.validation_timeout_minutes)
    with watching_this_thread(long_timeout, job.run.folder, is_ray_worker) as allow:
        _train(job, WatchedMesh(parallel.layout(1), 0, device, "gloo", parallel, allow), demand["CPU"], channel, read)


def _init_process_group(rank: int, world_size: int, timeout: timedelta) -> None:
    """Rendezvous on the node's own address. Ray Train's torch backend would listen on every interface."""
    # Ray Train is slow to import, and a single actor in the driver does without it.
    from ray.train import get_context
    from ray.train.collective import broadcast_from_rank_zero

    host = ray.util.get_node_ip_address()
    confine_collectives(host)
    # Ray Train's first worker hosts the store, because only it can broadcast the address. It need not be our rank 0.
    if get_context().get_world_rank() == 0:
        store = host_store(host, timeout)
        broadcast_from_rank_zero((host, store.port))
    else:
        host, port = broadcast_from_rank_zero(None)
        store = dist.TCPStore(host, port, is_master=False, timeout=timeout)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=world_size, timeout=timeout)


def _claim_rank(placement: Placement, mailbox: ActorHandle) -> int:
    """Take one of the ranks that the placement puts on this node. Ray Train's own ranks know nothing of replicas."""
    this_node = ray.get_runtime_context().get_node_id()
    ranks_here = [rank for rank, node in enumerate(placement.nodes) if node == this_node]
    local_rank = ray.get(mailbox.claim_local_rank.remote(this_node))
    return ranks_here[local_rank]


def _select_device(placement: Placement, rank: int) -> torch.device:
    """Select the GPU reserved for this rank. All of the node's GPUs stay visible, for NCCL's peer-to-peer copies."""
    if not placement.gpu_ids:
        return torch.device("cpu")
    own, visible = placement.gpu_ids[rank], os.environ.get("CUDA_VISIBLE_DEVICES")
    device = choose_device(f"cuda:{visible.split(',').index(own) if visible else own}")
    torch.cuda.set_device(device)
    return device


@contextlib.contextmanager
def _joining(
    job: Job, placement: Placement, rank: int, fail: Callable[[RaynmtError], object], driver_timer: Allow
) -> Iterator[Mesh]:
    """Join the process group, and yield this rank's mesh. `fail` reports a hang under NCCL, from another thread.

    The driver keeps the time-outs of a single actor, since no other rank would notice if its whole process froze.
    """
    parallel = job.config.parallel
    layout = parallel.layout(placement.replicas)
    device = _select_device(placement, rank)
    timeout = timedelta(minutes=parallel.timeout_minutes)
    long_timeout = timedelta(minutes=parallel.validation_timeout_minutes)
    rendezvous_timeout = max(timeout, _MIN_RENDEZVOUS_TIMEOUT)
    if layout.actors == 1:
        yield WatchedMesh(layout, rank, device, "gloo", parallel, driver_timer)
        return
    _init_process_group(rank, layout.actors, rendezvous_timeout)
    if placement.demand.get("GPU") == 1:  # NCCL refuses two ranks on one GPU.
        with Watchdog(rendezvous_timeout, lambda: fail(hang_error(layout.role(rank)))) as watchdog:
            yield WatchedMesh(layout, rank, device, "nccl", parallel, watchdog.allow)
    else:
        yield Mesh(layout, rank, device, "gloo", timeout, long_timeout)


def train_in_worker(job: Job, placement: Placement, mailbox: ActorHandle) -> None:
    """Train as one rank of several, in a Ray Train worker."""
    from raynmt.cluster.data import WindowReader  # Ray Data is slow to import, and `train_here` may do without it.

    own_logger = logging.getLogger("raynmt")
    own_logger.setLevel(logging.INFO)
    own_logger.addHandler(MailboxLogHandler(mailbox))

    def fail(error: RaynmtError) -> None:
        ray.get(mailbox.send.remote(FatalError(error)))

    try:
        with _joining(job, placement, _claim_rank(placement, mailbox), fail, MailboxTimer(mailbox)) as mesh:
            _train(job, mesh, placement.demand["CPU"], MailboxChannel(mailbox), WindowReader())
    except RaynmtError as error:
        fail(error)
        raise
