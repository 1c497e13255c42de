"""A job's or a container's cores and memory, on a machine that is made to show 128 cores and 1 TiB."""

import os
from types import SimpleNamespace

import psutil
import pytest
import torch

from raynmt.cluster import measuring, ray_internals
from raynmt.config.schema import ParallelConfig
from raynmt.devices import limits
from raynmt.devices.selection import choose_device
from raynmt.training.planning.fitting import Devices

GIB = 2**30
UNLIMITED_V1 = "9223372036854771712"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def make(cgroups=None, files=None, cores=128, **slurm):
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(cores)), raising=False)
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=1024 * GIB))
        monkeypatch.setattr(limits, "_OWN_CGROUPS", tmp_path / "own")
        monkeypatch.setattr(limits, "_CGROUP_ROOT", tmp_path)
        for name, text in ({"own": cgroups} | (files or {}) if cgroups else {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        for name in [name for name in os.environ if name.startswith("SLURM_")]:
            monkeypatch.delenv(name)
        for name, value in slurm.items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))

    return make


def version_1(folder, quota, memory):
    files = {f"cpu/{folder}/cpu.cfs_quota_us": quota, f"cpu/{folder}/cpu.cfs_period_us": 100000}
    return files | {f"memory/{folder}/memory.limit_in_bytes": memory}


def version_2(folder, quota, memory):
    return {f"./{folder}/cpu.max": f"{quota} 100000", f"./{folder}/memory.max": memory}


V1_CGROUPS = "4:memory:/job/step\n3:cpuset:/\n2:cpu,cpuacct:/job/step\n0::/"
CASES = {
    "no cgroups": ({}, 128, 1024),
    "affinity": ({"cores": 8}, 8, 1024),
    "v1 without limits": ({"cgroups": V1_CGROUPS, "files": version_1("job/step", -1, UNLIMITED_V1)}, 128, 1024),
    "v1 on an ancestor": (
        {"cgroups": V1_CGROUPS, "files": version_1("job", 400000, 8 * GIB) | version_1("job/step", -1, UNLIMITED_V1)},
        4,
        8,
    ),
    "v1 mounted at its root": ({"cgroups": V1_CGROUPS, "files": version_1("", 250000, 2 * GIB)}, 2, 2),
    "v2 on an ancestor": (
        {"cgroups": "0::/job/step", "files": version_2("job", 600000, 4 * GIB) | version_2("job/step", "max", "max")},
        6,
        4,
    ),
    "v2 with half a core": ({"cgroups": "0::/", "files": version_2("", 50000, GIB)}, 1, 1),
    "another job's cgroup": ({"cgroups": "0::/job", "files": version_2("other", 100000, GIB)}, 128, 1024),
    "a batch script": ({"CPUS_ON_NODE": 8, "CPUS_PER_TASK": 2, "MEM_PER_NODE": 16384}, 8, 16),
    "one of four tasks": (
        {"CPUS_ON_NODE": 8, "CPUS_PER_TASK": 2, "STEP_NUM_TASKS": 4, "STEP_NUM_NODES": 1, "MEM_PER_CPU": 2048},
        2,
        4,
    ),
    "memory by the GPU": ({"CPUS_ON_NODE": 8, "GPUS_ON_NODE": 2, "MEM_PER_GPU": 10240}, 8, 20),
    "all of a node's memory": ({"CPUS_ON_NODE": 8, "MEM_PER_NODE": 0, "cores": 4}, 4, 1024),
}


@pytest.mark.parametrize(("setting", "cpus", "gib"), CASES.values(), ids=CASES)
def test_the_tightest_limit_counts(machine, setting, cpus, gib):
    machine(**setting)
    assert (limits.usable_cpus(), limits.usable_memory()) == (cpus, gib * GIB)


def test_planning_translating_and_ray_keep_to_the_job(machine, monkeypatch):
    machine(CPUS_ON_NODE=2, MEM_PER_NODE=1024)
    assert (measuring.threads_here(ParallelConfig()), Devices.here("cpu").memory_mib) == (2, 1024)

    torch.set_num_threads(5)
    choose_device("cpu")
    assert torch.get_num_threads() == 2

    monkeypatch.setattr(ray_internals.ray._private.utils, "estimate_available_memory", lambda: 1000 * GIB)
    assert sum(ray_internals._memory_parameters().values()) == GIB
