"""The cores and the memory that this process may use. In a container or a batch job, those are not the machine's.

Ray and psutil see at most the root cgroup, while Slurm puts a job in a nested one, or only sets variables.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's cgroup and its ancestors, since the limits of each apply. Some of them may not exist.

    In a container, the path may be the host's while only the container's own cgroup is mounted, at the root.
    """
    with contextlib.suppress(OSError):  # Only Linux has cgroups.
        for line in _OWN_CGROUPS.read_text("utf-8", "surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            is_version_2, cgroup = not controllers, PurePosixPath(path).relative_to("/")
            if is_version_2 or controller in controllers.split(","):
                mount = _CGROUP_ROOT if is_version_2 else _CGROUP_ROOT / controller
                yield from (mount / each for each in (cgroup, *cgroup.parents))


def _read_numbers(*files: Path) -> list[int]:
    """The numbers in these files. The list is empty if a file is missing, or says "max" or -1 for no limit."""
    try:
        numbers = [int(word) for file in files for word in file.read_text("ascii").split()]
    except (OSError, ValueError):
        return []
    return [] if -1 in numbers else numbers


def _cgroup_cpus() -> Iterator[int]:
    """CPU quotas, rounded down. A cpuset needs no reading, since it shows in the affinity."""
    for folder in _cgroup_folders("cpu"):
        version_1_files = folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"
        if quota_and_period := _read_numbers(folder / "cpu.max") or _read_numbers(*version_1_files):
            quota, period = quota_and_period
            yield quota // period


def _cgroup_memory() -> Iterator[int]:
    for folder in _cgroup_folders("memory"):
        yield from _read_numbers(folder / "memory.max") or _read_numbers(folder / "memory.limit_in_bytes")


def _slurm_number(name: str) -> int:
    """0 if the variable is not set. Slurm itself gives 0 for a job that has all of a node's memory."""
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0


def _slurm_cpus() -> int:
    """A batch script has all of the job's CPUs on its node. Tasks that share a node have only their own."""
    tasks_share_nodes = _slurm_number("STEP_NUM_TASKS") > _slurm_number("STEP_NUM_NODES")
    return (tasks_share_nodes and _slurm_number("CPUS_PER_TASK")) or _slurm_number("CPUS_ON_NODE")


def _slurm_memory() -> int:
    per_cpus = _slurm_number("MEM_PER_CPU") * _slurm_cpus()
    per_gpus = _slurm_number("MEM_PER_GPU") * _slurm_number("GPUS_ON_NODE")
    return 2**20 * (_slurm_number("MEM_PER_NODE") or per_gpus or per_cpus)


def affinity_cpus() -> int:
    """The CPUs that this process may be scheduled on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_cpus() -> int:
    """The least that the CPU affinity, the cgroups' quotas and Slurm's allocation allow, and at least 1."""
    visible = affinity_cpus()
    return max(1, min(visible, _slurm_cpus() or visible, *_cgroup_cpus()))


def usable_memory() -> int:
    """In bytes, the least of the machine's memory, the cgroups' limits and Slurm's allocation."""
    import psutil  # Imported here, so that `python -m raynmt.checking` needs only torch.

    total: int = psutil.virtual_memory().total
    return min(total, _slurm_memory() or total, *_cgroup_memory())
