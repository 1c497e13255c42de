"""Which of a cluster's GPUs can be used.

Ray's `GPU` resource only says that a node has a card, which may be Apple's, or one that the node's torch cannot drive.
So torch is asked, on each node that has the resource.
"""

import functools
import logging
import math

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raynmt.cluster.ray_internals import has_autoscaler
from raynmt.errors import InputError

log = logging.getLogger(__name__)
_problems: dict[str, str | None] = {}  # By node id. Each node is asked once.

Resources = dict[str, float]
"""Amounts by Ray's names, such as `{"CPU": 2, "GPU": 0.5}`."""


def on_node(node: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=False)


def _ask_torch(count: int) -> str | None:
    from raynmt.devices.selection import gpus_problem  # This brings torch, which a driver can often do without.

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
            problem = None  # The node is going. An actor tries its own GPU in any case.
        _problems[node] = problem and f"Node {nodes[node]['NodeManagerAddress']}: {problem}"
    return {node: _problems[node] for node in nodes}


def unusable_nodes() -> list[str]:
    """The ids of the nodes whose GPUs torch cannot use. That is all of a node's if any is, as Ray may hand out any."""
    return sorted(node for node, problem in _gpu_nodes().items() if problem)


def avoiding(nodes: list[str]) -> dict[str, str] | None:
    """The label selector for all other nodes."""
    return {"ray.io/node-id": f"!in({','.join(nodes)})"} if nodes else None


def live_nodes(on_gpus: bool) -> list[Resources]:
    """The resources of each node that work on GPUs, or on CPUs, may go to."""
    unusable = unusable_nodes() if on_gpus else []
    return [node["Resources"] for node in ray.nodes() if node["Alive"] and node["NodeID"] not in unusable]


def total_resources(on_gpus: bool) -> Resources:
    nodes = live_nodes(on_gpus)
    return {name: sum(node.get(name, 0) for node in nodes) for name in ("CPU", "GPU", "memory")}


@functools.cache
def _say_once(level: int, message: str, session: tuple[str, str]) -> None:
    log.log(level, "%s", message)


def _say(level: int, message: str) -> None:
    """A command settles its device several times: for the corpus, for the layout, and at each restart."""
    context = ray.get_runtime_context()
    _say_once(level, message, (context.get_node_id(), context.get_job_id()))


def uses_gpus(device: str, on_cpus: str = "parallel.device=cpu") -> bool:
    """Settle `auto`, `cpu` or `cuda` for the cluster. `on_cpus` is the setting to advise if `cuda` cannot work."""
    if device == "cpu":
        return False
    nodes = _gpu_nodes()
    problems = list(dict.fromkeys(filter(None, nodes.values())))
    if None in nodes.values():
        for problem in problems:
            _say(logging.WARNING, f"A node's GPUs are left out. {problem}")
        return True
    if device == "auto":
        if problems:
            _say(logging.WARNING, f"Using CPUs, since torch cannot use the GPUs that Ray shows. {problems[0]}")
        else:
            _say(logging.INFO, "Using CPUs, since no node has a GPU")
        return False
    if problems:  # An autoscaler would only bring more such nodes.
        raise InputError(f"The device {device} cannot be used. {problems[0]} To do without GPUs, use {on_cpus}")
    return True


def why_none() -> str:
    """The cause and the cure, where Ray shows no GPU at all."""
    if len(live_nodes(on_gpus=False)) > 1:
        return "No node of the cluster has a GPU. Add one that has."
    return _ask_torch(1) or "torch sees a GPU that Ray does not. Start Ray with `ray start --head --num-gpus=1`."


def require_some(work: str, on_cpus: str) -> None:
    """Refuse `work` that is to run on GPUs, if there is none and none can come."""
    if not total_resources(on_gpus=True)["GPU"] and not has_autoscaler():
        raise InputError(f"{work} needs a GPU, and nothing autoscales. {why_none()} To do without one, use {on_cpus}")
