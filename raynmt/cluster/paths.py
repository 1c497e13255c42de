"""Refusing output folders that a cluster would lose, or could not share."""

import os
from collections.abc import Iterable

import ray

from raynmt.cluster.gpus import on_node
from raynmt.errors import InputError
from raynmt.storage.location import Location

_REMEDY = "Use a URI such as s3://bucket/name, or an absolute path on a disk that all nodes mount."


def check_lasting(place: Location) -> None:
    """Refuse a path in the copy of the working folder that a Ray job runs in, which is deleted after the job."""
    if place.is_local and "/runtime_resources/working_dir_files/" in place.path:
        raise InputError(
            f"{place.name} would be written into the job's temporary folder, and vanish with it. {_REMEDY}"
        )


def check_shared(files: Iterable[Location], nodes: Iterable[str] | None = None) -> None:
    """Refuse local `files` that exist here but not on each of `nodes`, which by default are all that are alive."""
    paths = [file.path for file in files if file.is_local]
    if not paths:
        return
    if nodes is None:
        nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
    other_nodes = set(nodes) - {ray.get_runtime_context().get_node_id()}

    def missing_paths() -> list[str]:
        return [path for path in paths if not os.path.exists(path)]

    probe = ray.remote(num_cpus=0)(missing_paths)
    replies = {node: probe.options(scheduling_strategy=on_node(node)).remote() for node in other_nodes}
    for node, reply in replies.items():
        try:
            missing = ray.get(reply)
        except ray.exceptions.RayError:
            continue  # The node has just left the cluster.
        if missing:
            raise InputError(f"The node {node[:8]} cannot see {os.path.dirname(missing[0])}. {_REMEDY}")
