"""Finding resources for whole replicas, and asking an autoscaler for more."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import ray
from ray.util.placement_group import PlacementGroup, placement_group, placement_group_table, remove_placement_group

from raynmt import advice
from raynmt.cluster.ray_internals import has_autoscaler
from raynmt.config.schema import ParallelConfig
from raynmt.errors import InputError, TrainingError

log = logging.getLogger(__name__)
_CPUS_PER_GPU_ACTOR = 2
_FIRST_REMINDER_SECONDS = 3
_REMINDER_SECONDS = 60

Resources = dict[str, float]
"""Amounts by Ray's names, such as `{"CPU": 2, "GPU": 0.5}`."""


def _live_nodes() -> list[Resources]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def uses_gpus(parallel: ParallelConfig) -> bool:
    if parallel.device == "auto":
        return any(node.get("GPU") for node in _live_nodes())
    return parallel.device == "cuda"


def _round_down(value: float, decimals: int) -> float:
    return math.floor(value * 10**decimals) / 10**decimals


def _cpus_for_gpu_actor(parallel: ParallelConfig, nodes: list[Resources]) -> float:
    """An equal share of the cores on the node with the fewest for each GPU, up to what a GPU actor can use."""
    cpus_per_gpu = [node.get("CPU", 0) / node["GPU"] for node in nodes if node.get("GPU")]
    if not cpus_per_gpu:
        return 1
    return min(min(cpus_per_gpu) / parallel.actors_per_gpu, _CPUS_PER_GPU_ACTOR)


def _cpus_for_cpu_actor(parallel: ParallelConfig, nodes: list[Resources]) -> float:
    """An equal share of the smallest node's cores. Where more nodes can come, that is a whole core at least."""
    cpus = [node["CPU"] for node in nodes if node.get("CPU")]
    if not cpus:
        return 1
    replicas_per_node = math.ceil(parallel.fewest_replicas / len(cpus))
    share = min(cpus) / parallel.layout(replicas_per_node).actors
    return max(share, 1) if has_autoscaler() else share


def actor_demand(parallel: ParallelConfig, gpus: bool, nodes: list[Resources]) -> Resources:
    """What one actor reserves: `parallel.cpus_per_actor` or its share of the cores, and its share of a GPU."""
    share = _cpus_for_gpu_actor(parallel, nodes) if gpus else _cpus_for_cpu_actor(parallel, nodes)
    # Ray takes fractions only below 1. Rounding down keeps the sum of the shares within the node.
    cpus = math.floor(share) if share >= 1 else _round_down(share, 2)
    demand = {"CPU": parallel.cpus_per_actor or cpus}
    if gpus:
        demand["GPU"] = _round_down(1 / parallel.actors_per_gpu, 3)
    return demand


def lone_actor_demand(parallel: ParallelConfig) -> Resources | None:
    """On a cluster of one node: what the run's only actor needs, or None if the run will have several actors."""
    if parallel.layout(parallel.fewest_replicas).actors > 1:
        return None
    gpus, nodes = uses_gpus(parallel), _live_nodes()
    if parallel.replicas == "auto" and gpus and min(nodes[0]["GPU"], parallel.max_replicas) > 1:
        return None
    return actor_demand(parallel, gpus, nodes)


def _advice_for_shortage(resource: str, available: float, actors: int) -> str:
    if resource == "CPU":
        if not available:
            return "Add a node that has CPUs."
        return "Use a smaller layout, or let the actors share the cores with parallel.cpus_per_actor=null"
    if not available:
        return "Add a node that has GPUs, or train on CPUs with parallel.device=cpu"
    sharing = advice.override("parallel.actors_per_gpu", math.ceil(actors / available))
    return f"Use a smaller layout, share the GPUs with {sharing} or train on CPUs with parallel.device=cpu"


def check_feasible(parallel: ParallelConfig) -> None:
    """Refuse a layout that a cluster of fixed size cannot hold."""
    if has_autoscaler():
        return
    layout, nodes = parallel.layout(parallel.fewest_replicas), _live_nodes()
    demand = actor_demand(parallel, uses_gpus(parallel), nodes)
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
    """Where the actors go. `demand` is what each one reserves, and `nodes[rank]` is the id of that rank's node."""

    replicas: int
    demand: Resources
    nodes: list[str]


class Reservations:
    """A placement group for each replica that is wanted.

    A pending group is demand for the autoscaler, and a granted one shows where a replica fits.
    """

    def __init__(self, parallel: ParallelConfig) -> None:
        self.max_replicas = parallel.max_replicas if parallel.replicas == "auto" else parallel.replicas
        self._parallel = parallel
        self._gpus = uses_gpus(parallel)
        self._ranks_per_replica = parallel.layout(1).ranks_per_replica
        self._groups: list[PlacementGroup] = []

    def _fits_on(self, node: Resources, demand: Resources) -> bool:
        return all(node.get(name, 0) >= amount * self._ranks_per_replica for name, amount in demand.items())

    def request(self, replicas: int, demand: Resources) -> None:
        """Have `replicas` groups in all. A replica stays on one node if any node could hold it."""
        strategy = "STRICT_PACK" if any(self._fits_on(node, demand) for node in _live_nodes()) else "PACK"
        bundle = {name: amount for name, amount in demand.items() if amount}
        while len(self._groups) < replicas:
            self._groups.append(placement_group([bundle] * self._ranks_per_replica, strategy))

    def granted(self) -> list[list[str]]:
        """For each replica that fits, the node id of each of its ranks."""
        tables = [placement_group_table(group) for group in self._groups]
        return [sorted(table["bundles_to_node_id"].values()) for table in tables if table["state"] == "CREATED"]

    def release(self) -> None:
        while self._groups:
            remove_placement_group(self._groups.pop())

    def _describe(self, demand: Resources) -> str:
        each = " and ".join(f"{amount:g} {name}" for name, amount in demand.items())
        return f"{self._parallel.fewest_replicas * self._ranks_per_replica} actors of {each} each"

    def wait(self, interrupted: Callable[[], bool]) -> Placement | None:
        """Wait until enough replicas fit, then release their resources for Ray Train. None if interrupted."""
        parallel = self._parallel
        began, next_reminder = time.monotonic(), _FIRST_REMINDER_SECONDS
        # An elastic run starts once a poll brings no further replica, so its polls leave Ray time to place one.
        poll_seconds = 0.1 if self.max_replicas == parallel.fewest_replicas else 1
        demand: Resources = {}
        previous_count = 0
        try:
            while not interrupted():
                current_demand = actor_demand(parallel, self._gpus, _live_nodes())
                if current_demand != demand:  # An actor's share changes as nodes come and go.
                    self.release()
                    demand, previous_count = current_demand, 0
                self.request(self.max_replicas, demand)
                time.sleep(poll_seconds)

                granted = self.granted()
                count = len(granted)
                settled = count == previous_count and count >= parallel.fewest_replicas
                if settled or count == self.max_replicas:
                    return Placement(count, demand, [node for replica in sorted(granted) for node in replica])
                previous_count = count

                waited = time.monotonic() - began
                if waited > 60 * parallel.wait_minutes:
                    raise TrainingError(
                        f"Gave up after {parallel.wait_minutes:g} minutes of waiting for nodes for "
                        f"{self._describe(demand)}. Check the autoscaler and its quotas, "
                        "or raise parallel.wait_minutes."
                    )
                if waited > next_reminder:
                    next_reminder += _REMINDER_SECONDS
                    placed = count * self._ranks_per_replica
                    log.info("Waiting for nodes for %s; %d have room", self._describe(demand), placed)
            return None
        finally:
            self.release()
