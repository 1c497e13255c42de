"""What runs in a Ray Train worker, or in the command's own process when the layout has one actor."""

import contextlib
import errno
import logging
import os
import socket
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import psutil
import ray
import torch
import torch.distributed as dist

from raynmt.allocator import keep_freed_memory
from raynmt.cluster.data import read_window
from raynmt.cluster.mailbox import MailChannel, MailLog
from raynmt.cluster.placement import Placement
from raynmt.errors import OUT_OF_MEMORY, RaynmtError, TrainingError
from raynmt.parallel.mesh import Mesh
from raynmt.training import loop
from raynmt.training.events import Channel
from raynmt.training.run_folder import Job


@contextlib.contextmanager
def _explained(role: str) -> Iterator[None]:
    """Turn the failures that a restart cannot cure into messages."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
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
        if error.errno != errno.ENOSPC:
            raise
        raise TrainingError(f"The disk is full: {error}. Make room, and run this again.") from error


def _train(job: Job, mesh: Mesh, threads: float, channel: Channel) -> None:
    keep_freed_memory()
    torch.set_num_threads(max(1, int(threads)))
    with _explained(mesh.layout.role(mesh.rank)):
        loop.train(job, mesh, ray.get_runtime_context().get_node_id(), channel, read_window)


def train_here(job: Job, demand: dict[str, float], channel: Channel) -> None:
    device = torch.device("cuda:0" if "GPU" in demand else "cpu")
    _train(job, Mesh(job.config.parallel.layout(1), 0, device), demand["CPU"], channel)


def _join_process_group(rank: int, size: int, timeout: timedelta) -> None:
    """Meet the other ranks on the node's own address. Ray's set-up for torch would listen on every interface."""
    from ray.train import get_context
    from ray.train.collective import broadcast_from_rank_zero

    host = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == host for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    if get_context().get_world_rank() == 0:
        listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        port = listener.getsockname()[1]
        store = dist.TCPStore(host, port, size, True, timeout, False, master_listen_fd=listener.detach())
        broadcast_from_rank_zero((host, port))
    else:
        host, port = broadcast_from_rank_zero(None)
        store = dist.TCPStore(host, port, size, False, timeout)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=timeout)


def train_in_worker(job: Job, placement: Placement, mailbox: Any) -> None:
    parallel, node = job.config.parallel, ray.get_runtime_context().get_node_id()
    layout = parallel.layout(placement.replicas)
    rank = [rank for rank, where in enumerate(placement.nodes) if where == node][ray.get(mailbox.arrive.remote(node))]
    own_log = logging.getLogger("raynmt")
    own_log.setLevel(logging.INFO)
    own_log.addHandler(MailLog(mailbox))

    device = torch.device("cpu")
    if "GPU" in placement.demand:
        from ray.train.torch import get_device

        torch.cuda.set_device(device := get_device())
    backend = "nccl" if placement.demand.get("GPU") == 1 else "gloo"
    timeout, long_timeout = (
        timedelta(minutes=m) for m in (parallel.timeout_minutes, parallel.validation_timeout_minutes)
    )
    if layout.actors > 1:
        _join_process_group(rank, layout.actors, max(timeout, timedelta(minutes=5)))
    try:
        mesh = Mesh(layout, rank, device, backend, timeout, long_timeout)
        _train(job, mesh, placement.demand["CPU"], MailChannel(mailbox))
    except RaynmtError as error:
        ray.get(mailbox.post.remote(error))
        raise
