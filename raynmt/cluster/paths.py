"""Refusing output folders that a cluster would lose, or could not share."""

import os
from collections.abc import Iterable

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raynmt.errors import InputError
from raynmt.storage import Location

_CURE = "Use a URI such as s3://bucket/name, or an absolute path on a disk that all nodes mount."


def check_lasting(place: Location) -> None:
    if place.is_local and "/runtime_resources/working_dir_files/" in place.path:
        raise InputError(f"{place.name} would be written into the job's temporary folder, and vanish with it. {_CURE}")


def check_shared(files: Iterable[Location], nodes: Iterable[str] | None = None) -> None:
    """Each local file, which exists here, must exist on these nodes too. None means all that are alive."""
    paths = [file.path for file in files if file.is_local]
    others = {node["NodeID"] for node in ray.nodes() if node["Alive"]} if nodes is None else set(nodes)
    others.discard(ray.get_runtime_context().get_node_id())
    probe = ray.remote(num_cpus=0)(lambda: [path for path in paths if not os.path.exists(path)])
    on = {node: NodeAffinitySchedulingStrategy(node, soft=False) for node in others if paths}
    for node, answer in [(node, probe.options(scheduling_strategy=where).remote()) for node, where in on.items()]:
        try:
            unseen = ray.get(answer)
        except ray.exceptions.RayError:
            continue  # The node has just gone.
        if unseen:
            raise InputError(f"The node {node[:8]} cannot see {os.path.dirname(unseen[0])}. {_CURE}")
