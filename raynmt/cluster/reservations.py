"""Reserving resources for whole replicas, and asking an autoscaler for more.

A run keeps its placement groups for as long as its actors live. Ray Train cannot take over an existing group, and
another run could take resources that were released for it. So Ray Train's workers reserve almost nothing themselves,
and are pinned to the nodes and the GPUs that are reserved here.
"""

import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

import ray
from ray.exceptions import RayError
from ray.util.placement_group import PlacementGroup, placement_group, placement_group_table, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from raynmt.cluster import gpus
from raynmt.cluster.gpus import Resources
from raynmt.cluster.placement import Placement, actor_demand
from raynmt.config.schema import ParallelConfig
from raynmt.errors import TrainingError

log = logging.getLogger(__name__)
_FIRST_REMINDER_SECONDS = 3
_REMINDER_SECONDS = 60
_GPU_ID_SECONDS = 60


@dataclass(frozen=True)
class _Bundle:
    """The resources that are reserved for one actor."""

    node: str
    group: PlacementGroup
    index: int


def _own_gpu() -> str:
    return str(ray.get_runtime_context().get_accelerator_ids()["GPU"][0])


def _gpu_ids(bundles: list[_Bundle], gpu_fraction: float) -> list[str]:
    """Each bundle's GPU, by its name in CUDA_VISIBLE_DEVICES. Ray tells only a task that runs in the bundle."""
    ask = ray.remote(num_cpus=0, num_gpus=gpu_fraction)(_own_gpu)
    places = [PlacementGroupSchedulingStrategy(bundle.group, bundle.index) for bundle in bundles]
    return list(ray.get([ask.options(scheduling_strategy=place).remote() for place in places], timeout=_GPU_ID_SECONDS))


class Reservations:
    """A placement group for each replica that is wanted.

    A pending group is demand for the autoscaler, and a granted one shows where a replica fits.
    """

    def __init__(self, parallel: ParallelConfig) -> None:
        self.max_replicas = parallel.max_replicas if parallel.replicas == "auto" else parallel.replicas
        self._parallel = parallel
        self._on_gpus = gpus.uses_gpus(parallel.device)
        self._ranks_per_replica = parallel.layout(1).ranks_per_replica
        self._requested: list[PlacementGroup] = []
        self._in_use: list[PlacementGroup] = []

    def _fits_on(self, node: Resources, demand: Resources) -> bool:
        return all(node.get(name, 0) >= amount * self._ranks_per_replica for name, amount in demand.items())

    def _unusable_nodes(self) -> list[str]:
        """The nodes to avoid. Raises if no node's GPUs work, as when an autoscaler's image has too old a driver."""
        return gpus.unusable_nodes() if self._on_gpus and gpus.uses_gpus("cuda") else []

    def request(self, replicas: int, demand: Resources) -> None:
        """Request `replicas` groups in addition to those in use. A replica stays on one node if any could hold it."""
        if len(self._requested) >= replicas:
            return
        fits = any(self._fits_on(node, demand) for node in gpus.live_nodes(self._on_gpus))
        bundles = [{name: amount for name, amount in demand.items() if amount}] * self._ranks_per_replica
        selector = gpus.avoiding(self._unusable_nodes())
        selectors = [selector] * len(bundles) if selector else None
        while len(self._requested) < replicas:
            group = placement_group(bundles, "STRICT_PACK" if fits else "PACK", bundle_label_selector=selectors)
            self._requested.append(group)

    def granted(self) -> list[list[_Bundle]]:
        """The bundles of each requested replica that has been placed, by rank. Ranks on one node are adjacent."""
        replicas = []
        for group in self._requested:
            table = placement_group_table(group)
            if table["state"] == "CREATED":
                places = sorted((node, index) for index, node in table["bundles_to_node_id"].items())
                replicas.append([_Bundle(node, group, index) for node, index in places])
        return sorted(replicas, key=lambda replica: [bundle.node for bundle in replica])

    def _release_requested(self) -> None:
        while self._requested:
            remove_placement_group(self._requested.pop())

    def release(self) -> None:
        self._requested += self._in_use
        self._in_use = []
        self._release_requested()

    def _take(self, granted: list[list[_Bundle]], demand: Resources) -> Placement:
        bundles = [bundle for replica in granted for bundle in replica]
        gpu_ids = _gpu_ids(bundles, demand["GPU"]) if self._on_gpus else []
        self._in_use = [replica[0].group for replica in granted]
        self._requested = [group for group in self._requested if group not in self._in_use]
        return Placement(len(granted), demand, [bundle.node for bundle in bundles], gpu_ids)

    def _describe(self, demand: Resources) -> str:
        each = " and ".join(f"{amount:g} {name}" for name, amount in demand.items())
        return f"{self._parallel.fewest_replicas * self._ranks_per_replica} actors of {each} each"

    def wait(self, interrupted: Callable[[], bool]) -> Placement | None:
        """Wait until enough replicas fit. They stay reserved until `release`. Returns None if interrupted."""
        parallel = self._parallel
        began, next_reminder = time.monotonic(), _FIRST_REMINDER_SECONDS
        # An elastic run starts once a poll brings no further replica, so its polls leave Ray time to place one.
        poll_seconds = 0.1 if self.max_replicas == parallel.fewest_replicas else 1
        demand: Resources = {}
        avoided: list[str] = []
        previous_count = 0
        try:
            while not interrupted():
                current = actor_demand(parallel, self._on_gpus, gpus.live_nodes(self._on_gpus)), self._unusable_nodes()
                if current != (demand, avoided):  # Both change as nodes come and go.
                    self.release()
                    (demand, avoided), previous_count = current, 0
                self.request(self.max_replicas, demand)
                time.sleep(poll_seconds)

                granted = self.granted()
                count = len(granted)
                settled = count == previous_count and count >= parallel.fewest_replicas
                # A node that has just joined may have been granted before its GPUs were checked.
                if (settled or count == self.max_replicas) and self._unusable_nodes() == avoided:
                    with contextlib.suppress(RayError):  # One of the nodes has just left the cluster.
                        return self._take(granted, demand)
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
            self._release_requested()
