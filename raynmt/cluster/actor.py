"""What runs in a Ray Train worker, or in the command's own process when the layout has one actor."""

import contextlib
import errno
import logging
import os
import socket
from collections.abc import Iterator
from datetime import timedelta

import psutil
import ray
import torch
import torch.distributed as dist
from ray.actor import ActorHandle

from raynmt.allocator import keep_freed_memory
from raynmt.cluster.data import read_window
from raynmt.cluster.mailbox import FatalError, MailboxChannel, MailboxLogHandler
from raynmt.cluster.placement import Placement, Resources
from raynmt.errors import OUT_OF_MEMORY, RaynmtError, TrainingError
from raynmt.parallel.mesh import Mesh
from raynmt.storage import Location
from raynmt.training import loop
from raynmt.training.events import Channel
from raynmt.training.run_folder import Job

_MIN_RENDEZVOUS_TIMEOUT = timedelta(minutes=5)  # Ranks start at different times, however short a step is.


@contextlib.contextmanager
def explaining_fatal_errors(role: str, run_folder: Location) -> Iterator[None]:
    """Turn the failures that a restart cannot cure into messages."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        # torch's CPU allocator and gloo raise plain RuntimeErrors, which only their text tells apart.
        text = str(error).lower()
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in text:
            raise TrainingError(f"The actor of {role} {OUT_OF_MEMORY}, and run this again.") from error
        if "timed out waiting" in text:
            raise TrainingError(
                f"An actor hangs: {role} timed out waiting for it. If it is only slow, raise parallel.timeout_minutes "
                "or parallel.validation_timeout_minutes. The same command goes on from the last checkpoint."
            ) from error
        raise
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        path = error.filename or run_folder  # A failed `write` names no file.
        raise TrainingError(f"The disk that holds {path} is full. Make room, and run this again.") from error


def _train(job: Job, mesh: Mesh, cpus: float, channel: Channel) -> None:
    keep_freed_memory()
    torch.set_num_threads(max(1, int(cpus)))
    with explaining_fatal_errors(mesh.layout.role(mesh.rank), job.run.folder):
        loop.train(job, mesh, ray.get_runtime_context().get_node_id(), channel, read_window)


def train_here(job: Job, demand: Resources, channel: Channel) -> None:
    """Train a layout of one actor in this process, without Ray Train."""
    device = torch.device("cuda:0" if "GPU" in demand else "cpu")
    _train(job, Mesh(job.config.parallel.layout(1), 0, device), demand["CPU"], channel)


def _init_process_group(rank: int, world_size: int, timeout: timedelta) -> None:
    """Meet the other ranks on the node's own address. Ray's set-up for torch would listen on every interface."""
    from ray.train import get_context
    from ray.train.collective import broadcast_from_rank_zero

    host = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == host for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    # Ray Train's first worker hosts the store, because only it can broadcast the address. It need not be our rank 0.
    if get_context().get_world_rank() == 0:
        listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        port = listener.getsockname()[1]
        store = dist.TCPStore(
            host,
            port,
            world_size,
            is_master=True,
            timeout=timeout,
            wait_for_workers=False,
            master_listen_fd=listener.detach(),
        )
        broadcast_from_rank_zero((host, port))
    else:
        host, port = broadcast_from_rank_zero(None)
        store = dist.TCPStore(host, port, world_size, is_master=False, timeout=timeout)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=world_size, timeout=timeout)


def _claim_rank(placement: Placement, mailbox: ActorHandle) -> int:
    """Take one of the ranks that the placement puts on this node. Ray Train's own ranks know nothing of replicas."""
    this_node = ray.get_runtime_context().get_node_id()
    ranks_here = [rank for rank, node in enumerate(placement.nodes) if node == this_node]
    local_rank = ray.get(mailbox.claim_local_rank.remote(this_node))
    return ranks_here[local_rank]


def _select_device(demand: Resources) -> torch.device:
    if "GPU" not in demand:
        return torch.device("cpu")
    from ray.train.torch import get_device

    device = get_device()
    torch.cuda.set_device(device)
    return device


def train_in_worker(job: Job, placement: Placement, mailbox: ActorHandle) -> None:
    """Train as one rank of several, in a Ray Train worker."""
    own_logger = logging.getLogger("raynmt")
    own_logger.setLevel(logging.INFO)
    own_logger.addHandler(MailboxLogHandler(mailbox))

    parallel = job.config.parallel
    layout = parallel.layout(placement.replicas)
    rank = _claim_rank(placement, mailbox)
    device = _select_device(placement.demand)
    backend = "nccl" if placement.demand.get("GPU") == 1 else "gloo"  # NCCL refuses two ranks on one GPU.
    timeout = timedelta(minutes=parallel.timeout_minutes)
    long_timeout = timedelta(minutes=parallel.validation_timeout_minutes)
    if layout.actors > 1:
        _init_process_group(rank, layout.actors, max(timeout, _MIN_RENDEZVOUS_TIMEOUT))
    try:
        mesh = Mesh(layout, rank, device, backend, timeout, long_timeout)
        _train(job, mesh, placement.demand["CPU"], MailboxChannel(mailbox))
    except RaynmtError as error:
        ray.get(mailbox.send.remote(FatalError(error)))
        raise
