"""Which of a cluster's GPUs can be used.

Ray's `GPU` resource only says that a node has a card, which may be Apple's, or one that the node's torch cannot drive.
So each node that has the resource is checked with torch.
"""

import functools
import logging
import math

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raynmt.errors import InputError

log = logging.getLogger(__name__)
_problems: dict[str, str | None] = {}  # By node id. Each node is checked once.

Resources = dict[str, float]
"""Amounts by Ray's names, such as `{"CPU": 2, "GPU": 0.5}`."""


def on_node(node: str) -> NodeAffinitySchedulingStrategy:
    """The scheduling strategy that pins a task or an actor to this node."""
    return NodeAffinitySchedulingStrategy(node, soft=False)


def _ask_torch(count: int) -> str | None:
    from raynmt.devices.selection import gpus_problem  # This imports torch, which a driver can often do without.

    return gpus_problem(count)


def _gpu_nodes() -> dict[str, str | None]:
    """Each live node that Ray gives GPUs, with the reason why torch cannot use them, or None."""
    nodes = {node["NodeID"]: node for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")}
    # The task reserves nothing, so it sees all of the node's GPUs, and does not wait for busy ones.
    ask = ray.remote(num_cpus=0, max_calls=1)(_ask_torch)
    replies = {
        node: ask.options(scheduling_strategy=on_node(node)).remote(math.ceil(nodes[node]["Resources"]["GPU"]))
        for node in nodes.keys() - _problems.keys()
    }
    for node, reply in replies.items():
        try:
            problem = ray.get(reply)
        except RayTaskError as error:
            problem = f"torch fails: {error.cause!r}. Install raynmt there as it is here."
        except RayError:
            problem = None  # The node is leaving. An actor checks its own GPU in any case.
        _problems[node] = problem and f"Node {nodes[node]['NodeManagerAddress']}: {problem}"
    return {node: _problems[node] for node in nodes}


def unusable_nodes() -> list[str]:
    """The ids of the nodes with a GPU that torch cannot use. One is enough, since Ray may hand out any of them."""
    return sorted(node for node, problem in _gpu_nodes().items() if problem)


def avoiding(nodes: list[str]) -> dict[str, str] | None:
    """The label selector for all other nodes."""
    return {"ray.io/node-id": f"!in({','.join(nodes)})"} if nodes else None


def live_nodes(on_gpus: bool) -> list[Resources]:
    """The resources of each live node. For work `on_gpus`, the nodes with unusable GPUs are left out."""
    unusable = unusable_nodes() if on_gpus else []
    return [node["Resources"] for node in ray.nodes() if node["Alive"] and node["NodeID"] not in unusable]


def total_resources(on_gpus: bool) -> Resources:
    nodes = live_nodes(on_gpus)
    return {name: sum(node.get(name, 0) for node in nodes) for name in ("CPU", "GPU", "memory")}


@functools.cache
def _log_once(level: int, message: str, session: tuple[str, str]) -> None:
    log.log(level, "%s", message)


def _log_once_per_job(level: int, message: str) -> None:
    """A command resolves its device several times: for the corpus, for the layout, and at each restart."""
    context = ray.get_runtime_context()
    _log_once(level, message, (context.get_node_id(), context.get_job_id()))


def uses_gpus(device: str, on_cpus: str = "parallel.device=cpu") -> bool:
    """Resolve `auto`, `cpu` or `cuda` for the cluster. `on_cpus` is the setting to suggest if `cuda` cannot work."""
    if device == "cpu":
        return False
    nodes = _gpu_nodes()
    problems = list(dict.fromkeys(filter(None, nodes.values())))
    if None in nodes.values():
        for problem in problems:
            _log_once_per_job(logging.WARNING, f"A node's GPUs are left out. {problem}")
        return True
    if device == "auto":
        if problems:
            _log_once_per_job(
                logging.WARNING, f"Using CPUs, since torch cannot use the GPUs that Ray shows. {problems[0]}"
            )
        else:
            _log_once_per_job(logging.INFO, "Using CPUs, since no node has a GPU")
        return False
    if problems:  # An autoscaler would only bring more such nodes.
        raise InputError(f"The device {device} cannot be used. {problems[0]} To do without GPUs, use {on_cpus}")
    return True


def why_none() -> str:
    """Explain why Ray shows no GPU at all, and what to do about it."""
    if len(live_nodes(on_gpus=False)) > 1:
        return "No node of the cluster has a GPU. Add one that has."
    return _ask_torch(1) or "torch sees a GPU that Ray does not. Start Ray with `ray start --head --num-gpus=1`."
