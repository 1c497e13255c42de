"""Real `torch.distributed` ranks in processes of their own, without Ray."""

import contextlib
import gc
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta

import torch
import torch.distributed as dist

from raynmt.devices.network import confine_collectives
from raynmt.engine.mesh import Mesh
from tests.support import nccl_rules
from tests.support.fake_cuda import GPU, fake_gpu

_CONTEXT = multiprocessing.get_context("forkserver")
# Ranks are forked from a server that has made the slow imports. Arrow imports pandas at its first conversion.
_CONTEXT.set_forkserver_preload(["raynmt.training.loop", "tests.support.runs", "pandas", "sacrebleu"])


def device_and_backend(layout, rank, device):
    """A rank's device and backend. With a GPU for each rank that is NCCL, which refuses two ranks on one."""
    if device == "fake":
        return GPU, "nccl"
    device = torch.device(device)
    if device.type == "cuda" and layout.actors <= torch.cuda.device_count():
        return torch.device("cuda", rank), "nccl"
    return device, "gloo"


def _rank(rank, layout, folder, device, function, arguments):
    gc.freeze()  # A collection would touch, and so copy, all the memory that this rank shares with the server.
    confine_collectives("127.0.0.1")
    is_fake = device == "fake"
    device, backend = device_and_backend(layout, rank, device)
    if device.type == "cuda" and not is_fake:
        torch.cuda.set_device(device)
    torch.set_num_threads(1)
    timeout = timedelta(seconds=90)
    dist.init_process_group("gloo", f"file://{folder}/store", timeout, layout.actors, rank)
    try:
        with fake_gpu() if is_fake else contextlib.nullcontext(), nccl_rules.recording() as calls:
            result = function(Mesh(layout, rank, device, backend, timeout, timeout), *arguments)
        dist.barrier()
        return result, calls
    finally:
        dist.destroy_process_group()


def on_ranks(layout, function, *arguments, device="cpu"):
    """Call `function(mesh, *arguments)` on every rank of the layout, and return the results.

    Their calls must follow NCCL's rules, on any backend. The `device` "fake" gives each rank `fake_cuda`'s GPU.
    """
    if layout.actors == 1:
        return [function(Mesh(layout, 0, torch.device(device)), *arguments)]
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(layout.actors, _CONTEXT) as pool:
        ranks = [pool.submit(_rank, rank, layout, folder, device, function, arguments) for rank in range(layout.actors)]
        results, calls = zip(*(rank.result() for rank in ranks), strict=True)
    nccl_rules.play(calls)
    return list(results)
