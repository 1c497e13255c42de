"""Which device this process can compute on. torch decides, since a GPU that the machine has may still be of no use."""

import logging
import os
import re
import shutil
import sys
import warnings

import torch

from raynmt.devices import limits
from raynmt.errors import InputError

log = logging.getLogger(__name__)


def check_device_name(name: str) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d?))?", name):
        raise InputError(f"There is no device {name}. Use auto, cpu, cuda or cuda:N.")


def first_line(error: BaseException) -> str:
    """An error's first line. CUDA's errors continue with several lines of general advice."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")


def _install(build: str) -> str:
    """The command that replaces torch with another build of the same version. pip needs forcing for that."""
    version = torch.__version__.partition("+")[0]
    return f"`pip install --force-reinstall torch=={version} --index-url https://download.pytorch.org/whl/{build}`"


def _cuda_problem() -> str | None:
    if sys.platform == "darwin":
        return "A Mac has no CUDA, and raynmt does not use Apple's GPU."
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is a build without CUDA. For NVIDIA's GPUs, run {_install('cu130')}."
    with warnings.catch_warnings(record=True) as caught:  # torch gives the cause only as a warning.
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return None
    cause = " ".join(str(each.message) for each in caught)
    if "too old" in cause:
        return (
            f"The NVIDIA driver is too old for this torch, which is built for CUDA {torch.version.cuda}. "
            f"Update the driver, or run {_install('cu126')}."
        )
    if cause:
        return f"CUDA did not start: {cause.partition(' (Triggered internally')[0].rstrip('.')}. See `nvidia-smi`."
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return f"torch sees no GPU with CUDA_VISIBLE_DEVICES={visible!r}. Unset it, or name a GPU in it."
    return "torch sees no GPU. See whether `nvidia-smi` does, and start a container with `--gpus all`."


def _has_kernels(capability: tuple[int, int], architectures: list[str]) -> bool:
    """Machine code (`sm_86`) runs on later cards of its major version, and PTX (`compute_86`) on all later cards."""
    for architecture in architectures:
        if not (match := re.fullmatch(r"(sm|compute)_(\d+)(\d)[a-z]?", architecture)):
            return True  # Another vendor's naming, such as ROCm's. The first kernel launch will tell.
        built_for = int(match[2]), int(match[3])
        if capability >= built_for and (match[1] == "compute" or capability[0] == built_for[0]):
            return True
    return not architectures


def gpu_problem(index: int) -> str | None:
    """Why torch cannot use this GPU and what to do, or None if it can. This allocates no GPU memory."""
    if problem := _cuda_problem():
        return problem
    if index >= (count := torch.cuda.device_count()):
        return f"There is no GPU {index}, since torch sees {count} and counts from 0. See CUDA_VISIBLE_DEVICES."
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch would warn at length of the same thing.
        try:
            name, capability = torch.cuda.get_device_name(index), torch.cuda.get_device_capability(index)
        except RuntimeError as error:
            return f"CUDA did not start: {first_line(error)}. See `nvidia-smi`."
    if _has_kernels(capability, torch.cuda.get_arch_list()):
        return None
    # Builds for CUDA 13 begin at capability 7.5, and those for CUDA 12.6 end at 9.0.
    return (
        f"torch {torch.__version__} has no kernels for GPU {index}, a {name} of compute capability "
        f"{capability[0]}.{capability[1]}. Run {_install('cu126' if capability < (7, 5) else 'cu130')}, "
        "or hide that GPU with CUDA_VISIBLE_DEVICES."
    )


def gpus_problem(count: int) -> str | None:
    """The problem of the first of `count` GPUs that has one."""
    return next(filter(None, map(gpu_problem, range(count))), None)


def _launch_problem(device: torch.device) -> str | None:
    try:
        torch.ones(1, device=device).item()
    except RuntimeError as error:
        return f"GPU {device.index} cannot run a kernel: {first_line(error)}. See what `nvidia-smi` shows on it."
    return None


def expects_gpu() -> bool:
    """Whether the user would expect a GPU: the machine has NVIDIA's driver, and the GPUs are not hidden."""
    return bool(shutil.which("nvidia-smi")) and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")


def _limit_threads() -> None:
    """torch's default number of threads follows the CPU affinity, but not a container's quota or Slurm's allocation."""
    if (cpus := limits.usable_cpus()) < min(limits.affinity_cpus(), torch.get_num_threads()):
        torch.set_num_threads(cpus)


def choose_device(name: str) -> torch.device:
    """The device of this name, once it has run a kernel. `auto` is the first GPU if that works, and else the CPU."""
    check_device_name(name)
    _limit_threads()
    if name == "cpu":
        return torch.device("cpu")
    gpu = torch.device("cuda" if name == "auto" else name)
    if gpu.index is None:
        gpu = torch.device("cuda", torch.cuda.current_device() if torch.cuda.is_initialized() else 0)
    problem = gpu_problem(gpu.index) or _launch_problem(gpu)
    if problem is None:
        return gpu
    if name != "auto":
        raise InputError(f"The device {name} cannot be used. {problem} To do without a GPU, use the device cpu.")
    if expects_gpu():
        log.warning("Using the CPU. %s", problem)
    return torch.device("cpu")
