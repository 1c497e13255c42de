"""What one machine has: its versions and its devices."""

import contextlib
import importlib.metadata
import platform
from dataclasses import dataclass

import numpy as np
import torch

from raynmt.devices.limits import usable_cpus
from raynmt.devices.selection import expects_gpu, gpu_problem


@dataclass(frozen=True)
class Machine:
    """`gpus` are those to check. If none of them works, `problem` says why, and what to do."""

    versions: dict[str, str]
    devices: list[str]
    gpus: list[str]
    problem: str | None
    expects_gpu: bool


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "torch": str(torch.__version__), "numpy": np.__version__}
    if torch.version.cuda:
        versions["cuda"] = torch.version.cuda
        if torch.distributed.is_nccl_available():
            versions["nccl"] = ".".join(map(str, torch.cuda.nccl.version()))
    for package in ("raynmt", "ray", "mlflow"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions


def _describe_devices() -> list[str]:
    system = f"{platform.system()} on {platform.machine()}"
    devices = [f"cpu: {usable_cpus()} cores, {torch.backends.cpu.get_cpu_capability()}, {system}"]
    for index in range(torch.cuda.device_count()):
        if gpu_problem(index) is None:
            gpu = torch.cuda.get_device_properties(index)
            memory = f"{gpu.total_memory / 2**30:.0f} GiB"
            devices.append(f"cuda:{index}: {gpu.name}, {memory}, compute capability {gpu.major}.{gpu.minor}")
    return devices


def survey(device: str, offered_gpus: int | None) -> Machine:
    """`offered_gpus` is how many GPUs Ray gives this node, or None without Ray."""
    if ":" in device:
        indices = [int(device.partition(":")[2])]
    else:
        indices = list(range(max(1, torch.cuda.device_count() if offered_gpus is None else offered_gpus)))
    problem = next(filter(None, map(gpu_problem, indices)), None)
    if problem is None and offered_gpus == 0:
        problem = "torch sees a GPU that Ray does not. Give `ray start` the option --num-gpus."
    gpus = [] if problem else [f"cuda:{index}" for index in indices]
    return Machine(_versions(), _describe_devices(), gpus, problem, bool(offered_gpus) or expects_gpu())
