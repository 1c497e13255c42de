"""What each actor of a layout reserves, and whether the cluster can hold them all."""

import math
from dataclasses import dataclass

from raynmt.cluster.gpus import Resources, live_nodes, uses_gpus, why_none
from raynmt.cluster.ray_internals import has_autoscaler
from raynmt.config.schema import ParallelConfig
from raynmt.errors import InputError, shell_override

_CPUS_PER_GPU_ACTOR = 2


def _round_down(value: float, decimals: int) -> float:
    return math.floor(value * 10**decimals) / 10**decimals


def _cpus_for_gpu_actor(parallel: ParallelConfig, nodes: list[Resources]) -> float:
    """An equal part of the cores of the node with the fewest cores per GPU, up to what a GPU actor can use."""
    cpus_per_gpu = [node.get("CPU", 0) / node["GPU"] for node in nodes if node.get("GPU")]
    if not cpus_per_gpu:
        return 1
    return min(min(cpus_per_gpu) / parallel.actors_per_gpu, _CPUS_PER_GPU_ACTOR)


def _cpus_for_cpu_actor(parallel: ParallelConfig, nodes: list[Resources]) -> float:
    """An equal part of the smallest node's cores. On a cluster that autoscales, it is at least one core."""
    cpus = [node["CPU"] for node in nodes if node.get("CPU")]
    if not cpus:
        return 1
    replicas_per_node = math.ceil(parallel.fewest_replicas / len(cpus))
    per_actor = min(cpus) / parallel.layout(replicas_per_node).actors
    return max(per_actor, 1) if has_autoscaler() else per_actor


def actor_demand(parallel: ParallelConfig, gpus: bool, nodes: list[Resources]) -> Resources:
    """What one actor reserves: `parallel.cpus_per_actor` or its part of the cores, and its fraction of a GPU."""
    per_actor = _cpus_for_gpu_actor(parallel, nodes) if gpus else _cpus_for_cpu_actor(parallel, nodes)
    # Ray takes fractions only below 1. Rounding down keeps the actors' total within the node.
    cpus = math.floor(per_actor) if per_actor >= 1 else _round_down(per_actor, 2)
    demand = {"CPU": parallel.cpus_per_actor or cpus}
    if gpus:
        demand["GPU"] = _round_down(1 / parallel.actors_per_gpu, 3)
    return demand


def lone_actor_demand(parallel: ParallelConfig) -> Resources | None:
    """On a cluster of one node: what the run's only actor needs, or None if the run will have several actors."""
    if parallel.layout(parallel.fewest_replicas).actors > 1:
        return None
    gpus = uses_gpus(parallel.device)
    nodes = live_nodes(gpus)
    if parallel.replicas == "auto" and gpus and min(nodes[0]["GPU"], parallel.max_replicas) > 1:
        return None
    return actor_demand(parallel, gpus, nodes)


def _advice_for_shortage(resource: str, available: float, actors: int) -> str:
    if resource == "CPU":
        if not available:
            return "Add a node that has CPUs."
        return "Use a smaller layout, or let the actors share the cores with parallel.cpus_per_actor=null"
    if not available:
        return f"{why_none()} To do without GPUs, use parallel.device=cpu"
    sharing = shell_override("parallel.actors_per_gpu", math.ceil(actors / available))
    return f"Use a smaller layout, share the GPUs with {sharing} or train on CPUs with parallel.device=cpu"


def check_feasible(parallel: ParallelConfig) -> None:
    """Refuse a device that cannot work, and a layout that a cluster of fixed size cannot hold."""
    gpus = uses_gpus(parallel.device)
    if has_autoscaler():
        return
    layout, nodes = parallel.layout(parallel.fewest_replicas), live_nodes(gpus)
    demand = actor_demand(parallel, gpus, nodes)
    for resource in ("GPU", "CPU"):
        available = sum(node.get(resource, 0) for node in nodes)
        needed = math.ceil(round(demand.get(resource, 0) * layout.actors, 6))
        if needed > available:
            raise InputError(
                f"The layout {layout} needs {needed} {resource}s, but there are {available:.0f}, and nothing "
                f"autoscales. {_advice_for_shortage(resource, available, layout.actors)}"
            )


@dataclass(frozen=True)
class Placement:
    """Where the actors go. `demand` is reserved for each one, and `nodes[rank]` is the id of that rank's node."""

    replicas: int
    demand: Resources
    nodes: list[str]
    gpu_ids: list[str]
    """Each rank's GPU, by its name in CUDA_VISIBLE_DEVICES on its node. Empty on CPUs."""
