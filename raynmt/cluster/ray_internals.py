"""Every use of Ray's private parts, each with its reason. Look here first when Ray is upgraded.

Nothing in Ray is modified: this file only calls and subclasses. tests/cluster/test_ray_internals.py has a test for
each use. Ray Train takes seconds to import and a run of one actor does without it, so it is imported late.
"""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import psutil
import ray
import ray._private.state
import ray._private.utils
from ray._private import ray_constants
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray.actor import ActorHandle
from ray.autoscaler.v2.sdk import get_cluster_resource_state
from ray.core.generated.autoscaler_pb2 import DRAIN_NODE_REASON_PREEMPTION
from ray.exceptions import RayError
from ray.experimental.internal_kv import internal_kv_get_gcs_client

from raynmt.cluster import signals
from raynmt.devices.limits import usable_cpus, usable_memory
from raynmt.errors import TrainingError

if TYPE_CHECKING:
    from ray.train import RunConfig, ScalingConfig
    from ray.train.backend import BackendConfig
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

LOOPBACK_ALIAS = "[::ffff:127.0.0.1]"
"""127.0.0.1 as an IPv4-mapped address, which also works where IPv6 is off.

Given "127.0.0.1" or "localhost", `ray.init` connects to the machine's network address instead, where a private head
does not listen. The switch for that is read when Ray is imported, which may be before raynmt is.
"""


class NodeWithoutDashboard(Node):
    """The dashboard's process asks cloud metadata addresses where it runs, even with usage statistics off.

    `ray.init(include_dashboard=False)` still starts that process, and Ray has no switch for it.
    """

    def start_api_server(self, **options: object) -> None:
        pass

    def check_version_info(self) -> None:
        """A job's nodes all run one Python. Ray's check looks for a route to the internet, and warns without one."""


def ensure_token() -> None:
    """Make the user's token if there is none, as `ray.init` would for a head of its own. Ray then prints a notice."""
    ensure_token_if_auth_enabled(create_token_if_missing=True)


def _memory_parameters() -> dict[str, int]:
    """Where a job has less memory than Ray finds available, divide that as Ray would divide the machine's."""
    limit = usable_memory()
    if limit >= ray._private.utils.estimate_available_memory():
        return {}
    object_store = ray._private.utils.resolve_object_store_memory(limit)
    return {"object_store_memory": object_store, "memory": limit - object_store}


def _kill_node(node: Node) -> None:
    """End a node whose processes are shielded from SIGTERM. A killed raylet would not wait for its workers."""
    children = []
    for raylet in node.all_processes.get(ray_constants.PROCESS_TYPE_RAYLET, []):
        with contextlib.suppress(psutil.Error):
            children += psutil.Process(raylet.process.pid).children()
    node.kill_all_processes(check_alive=False)
    for child in children:
        with contextlib.suppress(psutil.Error):
            child.kill()


@contextlib.contextmanager
def running_node(
    host: str,
    head_address: str | None = None,
    num_cpus: int | None = None,
    temp_dir: str | None = None,
    relays_logs: bool = True,
) -> Iterator[str]:
    """Run a Ray node on the IP address `host`, and yield its head's address. Without a `head_address` it is the head.

    Unlike `ray start`, this takes free ports only, starts no dashboard, and records no address for other commands to
    find. `spawn_reaper` makes the node's processes die with this one, even on SIGKILL. If it `relays_logs`, one more
    process sends what its workers print to the driver.
    """
    parameters = RayParams(
        node_ip_address=host,
        gcs_address=head_address,
        num_cpus=num_cpus or usable_cpus(),
        temp_dir=temp_dir,
        include_dashboard=False,
        include_log_monitor=relays_logs,
        no_monitor=True,
        **_memory_parameters(),
    )
    is_head = head_address is None
    # Elsewhere, Ray's reaper process relies on SIGTERM to end the node of a driver that was killed.
    is_shielded = sys.platform == "linux" and ray._private.utils.detect_fate_sharing_support()
    with contextlib.ExitStack() as stack:
        with signals.shielding_children() if is_shielded else contextlib.nullcontext():
            try:
                node = NodeWithoutDashboard(
                    parameters, head=is_head, shutdown_at_exit=False, spawn_reaper=True, ray_init_cluster=is_head
                )
            except Exception as error:  # Ray raises a bare Exception if its processes are not up within 30 s.
                raise TrainingError(
                    f"Ray did not start. If this machine is very busy, try again later. Ray: {error}"
                ) from error
            if is_shielded:
                stack.callback(_kill_node, node)
            else:
                stack.callback(node.kill_all_processes, check_alive=False, allow_graceful=True)
            stack.callback(node.destroy_external_storage)
        yield node.gcs_address


@contextlib.contextmanager
def private_head(num_cpus: int | None, relays_logs: bool = True) -> Iterator[str]:
    """Run a head node that listens on loopback only, and yield its address for `ray.init`."""
    with running_node("127.0.0.1", num_cpus=num_cpus, relays_logs=relays_logs) as address:
        port = address.rpartition(":")[2]
        # On macOS and Windows, Ray keeps to loopback by itself.
        yield f"{LOOPBACK_ALIAS if ray_constants.ENABLE_RAY_CLUSTER else '127.0.0.1'}:{port}"


def ray_start_address() -> str | None:
    """The address that the last `ray start` on this machine recorded. Its head may have died since.

    `ray.init("auto")` finds it too, but retries a dead head for minutes.
    """
    return ray._private.utils.read_ray_address()


def head_address_of(raylet: psutil.Process) -> str | None:
    """The address of the head that a raylet has joined, from its command line."""
    flag = "--gcs-address="
    return next((word.removeprefix(flag) for word in raylet.cmdline() if word.startswith(flag)), None)


def draining_nodes() -> set[str]:
    """The ids of the nodes with a preemption notice. Ray Train's public way to ask is a barrier over all ranks."""
    return set(ray._private.state.state.get_draining_nodes())


def drain_this_node(reason: str, seconds_left: int) -> bool:
    """Announce this node's preemption, as the hidden command `ray drain-node` does. False if Ray did not take it."""
    node, deadline_ms = ray.get_runtime_context().get_node_id(), round(1000 * (time.time() + seconds_left))
    try:
        is_accepted, _ = internal_kv_get_gcs_client().drain_node(
            node, DRAIN_NODE_REASON_PREEMPTION, reason, deadline_ms
        )
    except RayError:
        return False
    return bool(is_accepted)


def has_autoscaler() -> bool:
    """Whether the cluster autoscales. No public call tells, but `ray up` and KubeRay give each node an instance id."""
    state = get_cluster_resource_state(internal_kv_get_gcs_client())
    return any(node.instance_id for node in state.node_states)


def provoke_restart_warning() -> None:
    """Have Ray print now, and so never again in this process, a false alarm that any pool of Ray Data sets off.

    Ray's C++ code reports as an error that a restartable actor has arguments in the object store, since they might be
    freed. Ray Data holds on to them. There is no switch for it: https://github.com/ray-project/ray/issues/57733
    """

    class Restartable:
        def __init__(self, argument: None) -> None:
            pass

    ray.kill(ray.remote(num_cpus=0, max_restarts=1)(Restartable).remote(ray.put(None)))


def killed_for_memory(failure: BaseException) -> bool:
    """Whether Ray's memory monitor caused this failure. Ray Train passes on only the text of the cause."""
    return "running low on memory" in str(failure)


def make_trainer(
    train: Callable[[], None],
    backend: "BackendConfig",
    scaling: "ScalingConfig",
    run: "RunConfig",
    on_controller_start: Callable[[ActorHandle], object],
) -> "DataParallelTrainer":
    """A Ray Train trainer whose `fit` can be aborted from outside, and that needs no dashboard.

    `on_controller_start` runs in the controller's process, and is given the handle that `abort_fit` takes.
    """
    from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
    from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
    from ray.train.v2._internal.execution.callback import ControllerCallback
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    class ReportController(ControllerCallback):
        def after_controller_start(self, train_run_context: object) -> None:
            on_controller_start(ray.get_runtime_context().current_actor)

    class Trainer(DataParallelTrainer):
        def _create_default_callbacks(self) -> list[object]:
            # Each of these is one more process. The cleaner needs the dashboard, and `abort_fit` frees the placement
            # group anyway. The other serves datasets that are given to the trainer, and this one has none.
            unused = (PlacementGroupCleanerCallback, DatasetsCallback)
            kept = [callback for callback in super()._create_default_callbacks() if not isinstance(callback, unused)]
            return [*kept, ReportController()]

    return Trainer(train, backend_config=backend, scaling_config=scaling, run_config=run)


def abort_fit(controller: ActorHandle) -> None:
    """Ask a running `fit` to end its workers. Ray Train's only public way to do so is SIGINT in the main thread."""
    controller.abort.remote()
