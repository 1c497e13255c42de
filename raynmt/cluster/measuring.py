"""The devices that a run would get, for `train.auto` and `finetune`: a cluster's, or else this machine's."""

import contextlib
import functools
import logging
import tempfile
from collections.abc import Callable, Iterator
from typing import TypeVar

import ray
import torch
from ray.exceptions import RayError

from raynmt.cluster import gpus, placement, ray_internals, runtime
from raynmt.config.schema import ParallelConfig
from raynmt.devices.limits import usable_cpus
from raynmt.devices.selection import gpus_problem
from raynmt.errors import InputError, TrainingError
from raynmt.storage.location import Location
from raynmt.training.planning import speed
from raynmt.training.planning.fitting import Devices
from raynmt.training.planning.speed import Hardware

log = logging.getLogger(__name__)
T = TypeVar("T")


def threads_here(parallel: ParallelConfig) -> int:
    """The number of threads that all the run's actors together would get on this machine."""
    actors, cpus = parallel.layout(parallel.fewest_replicas).actors, usable_cpus()
    return min(cpus, (parallel.cpus_per_actor or cpus) * actors)


def _devices_here(device: str) -> Devices:
    devices = Devices.here(device)
    if devices is None:
        problem = gpus_problem(max(1, torch.cuda.device_count()))
        raise InputError(f"The device cuda cannot be used. {problem} To do without GPUs, use parallel.device=cpu")
    return devices


def _on_cluster(parallel: ParallelConfig) -> Hardware:
    """Measure one device, in a task that reserves what an actor would. An autoscaler may first add a node."""
    placement.check_feasible(parallel)
    on_gpus = gpus.uses_gpus(parallel.device)
    demand = placement.actor_demand(parallel, on_gpus, gpus.live_nodes(on_gpus))
    avoiding = gpus.avoiding(gpus.unusable_nodes()) if on_gpus else None
    remote = ray.remote(num_cpus=demand["CPU"], num_gpus=demand.get("GPU", 0), label_selector=avoiding, max_calls=1)

    def on_a_device(function: Callable[..., T], *arguments: object) -> T:
        answer = remote(function).remote(*arguments)
        try:
            return ray.get(answer, timeout=60 * parallel.wait_minutes)
        except RayError as error:
            ray.cancel(answer)
            raise TrainingError(
                "No device of the cluster could be measured, to choose the settings. See whether it has a free one, "
                f"or raise parallel.wait_minutes. Ray: {error}"
            ) from error

    log.info("Measuring a device of the cluster")
    one = on_a_device(_devices_here, "cuda" if on_gpus else "cpu")
    count = int(gpus.total_resources(True)["GPU"]) if on_gpus else sum("CPU" in node for node in gpus.live_nodes(False))
    if on_gpus and ray_internals.has_autoscaler():
        count = max(count, parallel.max_replicas * parallel.layout(1).ranks_per_replica)
    threads = max(1, int(demand["CPU"]))
    per_node = max((int(node.get("GPU", 0)) for node in gpus.live_nodes(on_gpus)), default=0)
    devices = Devices(one.kind, count, one.memory_mib, per_node or one.gpus_per_node)
    return Hardware(devices, lambda work: on_a_device(speed.measure, work, threads))


@contextlib.contextmanager
def hardware(parallel: ParallelConfig) -> Iterator[Hardware]:
    """The devices, with a way to time work on one of them that lasts until the block ends."""
    if not runtime.has_cluster():
        yield Hardware(_devices_here(parallel.device), functools.partial(speed.measure, threads=threads_here(parallel)))
        return
    with (
        tempfile.TemporaryDirectory() as scratch,
        runtime.redirect_library_output(Location.of(scratch) / "log") as output,
        runtime.connected(output),
    ):
        yield _on_cluster(parallel)
