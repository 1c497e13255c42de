"""Finding room for whole replicas, and asking an autoscaler for more."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
import ray._private.state
from ray.autoscaler.v2.sdk import get_cluster_resource_state
from ray.experimental.internal_kv import internal_kv_get_gcs_client
from ray.util.placement_group import placement_group, placement_group_table, remove_placement_group

from raynmt.config.schema import ParallelConfig
from raynmt.errors import InputError, TrainingError

log = logging.getLogger(__name__)
_CPUS_PER_GPU_ACTOR = 2
_REMINDER_SECONDS = 60


def _nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def draining_nodes() -> set[str]:
    """Nodes with a preemption notice."""
    return set(ray._private.state.state.get_draining_nodes())


def _may_autoscale() -> bool:
    """`ray up` and KubeRay give each node its cloud instance's id. Ray does not say how far they would scale."""
    state = get_cluster_resource_state(internal_kv_get_gcs_client())
    return any(node.instance_id for node in state.node_states)


def uses_gpus(parallel: ParallelConfig) -> bool:
    return parallel.device == "cuda" or (parallel.device == "auto" and any(node.get("GPU") for node in _nodes()))


def actor_demand(parallel: ParallelConfig, gpus: bool, nodes: list[dict[str, float]]) -> dict[str, float]:
    """What one actor reserves. Unless the config says otherwise, or more can come, actors share the cores."""
    if gpus:
        shares = [node.get("CPU", 0) / node["GPU"] / parallel.actors_per_gpu for node in nodes if node.get("GPU")]
        share = min([*shares, _CPUS_PER_GPU_ACTOR]) if shares else 1
    else:
        cpus = [node["CPU"] for node in nodes if node.get("CPU")]
        per_node = math.ceil(parallel.fewest_replicas / max(1, len(cpus))) * parallel.layout(1).ranks_per_replica
        share = min(cpus) / per_node if cpus else 1
        share = max(share, 1) if _may_autoscale() else share
    demand = {"CPU": parallel.cpus_per_actor or (math.floor(share) or math.floor(share * 100) / 100)}
    return demand | ({"GPU": math.floor(1000 / parallel.actors_per_gpu) / 1000} if gpus else {})


def lone_actor_demand(parallel: ParallelConfig) -> dict[str, float] | None:
    """On a cluster of one node: what the layout's actor needs, if it has only one."""
    gpus = uses_gpus(parallel)
    growing = parallel.replicas == "auto" and gpus and min(_nodes()[0]["GPU"], parallel.max_replicas) > 1
    alone = parallel.layout(parallel.fewest_replicas).actors == 1 and not growing
    return actor_demand(parallel, gpus, _nodes()) if alone else None


def check_feasible(parallel: ParallelConfig) -> None:
    """Refuse a layout that a cluster of fixed size cannot hold."""
    if _may_autoscale():
        return
    layout = parallel.layout(parallel.fewest_replicas)
    cures = {
        "GPU": "Use a smaller layout, share GPUs with parallel.actors_per_gpu, or set parallel.device=cpu.",
        "CPU": "Lower parallel.cpus_per_actor, or leave it null.",
    }
    for resource, each in sorted(actor_demand(parallel, uses_gpus(parallel), _nodes()).items(), reverse=True):
        most = sum(node.get(resource, 0) for node in _nodes())
        if (needed := math.ceil(each * layout.actors - 1e-6)) > most:
            raise InputError(
                f"The layout {layout} needs {needed} {resource}s, but there are {most:.0f}, and nothing autoscales. "
                f"{cures[resource]}"
            )


@dataclass(frozen=True)
class Placement:
    """`nodes` has each rank's node."""

    replicas: int
    demand: dict[str, float]
    nodes: list[str]


class Reservations:
    """A placement group for each replica that is wanted.

    One that is pending is demand for the autoscaler, and one that is granted shows where a replica fits.
    """

    def __init__(self, parallel: ParallelConfig) -> None:
        self._parallel, self._gpus, self._ranks_per_replica = (
            parallel,
            uses_gpus(parallel),
            parallel.layout(1).ranks_per_replica,
        )
        self.most = parallel.max_replicas if parallel.replicas == "auto" else parallel.replicas
        self._groups: list[Any] = []

    def ask(self, replicas: int, demand: dict[str, float]) -> None:
        fits = any(all(node.get(k, 0) >= x * self._ranks_per_replica for k, x in demand.items()) for node in _nodes())
        bundles = [{key: amount for key, amount in demand.items() if amount}] * self._ranks_per_replica
        while len(self._groups) < replicas:
            self._groups.append(placement_group(bundles, "STRICT_PACK" if fits else "PACK"))

    def granted(self) -> list[list[str]]:
        tables = [placement_group_table(group) for group in self._groups]
        return [sorted(table["bundles_to_node_id"].values()) for table in tables if table["state"] == "CREATED"]

    def release(self) -> None:
        while self._groups:
            remove_placement_group(self._groups.pop())

    def wait(self, interrupted: Callable[[], object]) -> Placement | None:
        """Wait until the fewest replicas fit, and give back the room for Ray Train to take. None if interrupted."""
        parallel, began, said = self._parallel, time.monotonic(), 0
        demand = actor_demand(parallel, self._gpus, _nodes())
        try:
            granted: list[list[str]] = []
            while not interrupted():
                if (now := actor_demand(parallel, self._gpus, _nodes())) != demand:  # Nodes have come or gone.
                    self.release()
                    demand, granted = now, []
                self.ask(self.most, demand)
                time.sleep(0.1 if self.most == parallel.fewest_replicas else 1)
                before, granted = granted, self.granted()
                if len(granted) == self.most or len(before) == len(granted) >= parallel.fewest_replicas:
                    return Placement(len(granted), demand, [node for replica in sorted(granted) for node in replica])
                waited = time.monotonic() - began
                each = " and ".join(f"{amount:g} {resource}" for resource, amount in demand.items())
                wanted = f"{parallel.fewest_replicas * self._ranks_per_replica} actors of {each} each"
                if waited > 60 * parallel.wait_minutes:
                    raise TrainingError(
                        f"Gave up after {parallel.wait_minutes:g} minutes of waiting for nodes for {wanted}. "
                        "Check the autoscaler and its quotas, or raise parallel.wait_minutes."
                    )
                if waited > 3 + said * _REMINDER_SECONDS:
                    said += 1
                    log.info("Waiting for nodes for %s; %d have room", wanted, len(granted) * self._ranks_per_replica)
            return None
        finally:
            self.release()
